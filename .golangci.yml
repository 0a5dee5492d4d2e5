version: "2"

run:
  allow-parallel-runners: true

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - intrange
    - misspell
    - nolintlint
    - unconvert
    - usetesting
    - wastedassign
  settings:
    # Each rule lists the packages of this project that a layer may import. A new
    # package matches the rule "unlisted" until it is given a layer.
    depguard:
      rules:
        leaves:
          list-mode: lax
          files: ["**/cache/*.go", "**/gguf/*.go", "**/quant/*.go", "**/internal/family/*.go", "**/internal/daemon/*.go", "**/internal/filenames/*.go", "**/internal/jsonedit/*.go", "**/internal/lazyregexp/*.go", "**/internal/logging/*.go", "**/internal/namerange/*.go", "**/internal/paths/*.go", "**/internal/progress/*.go", "**/internal/termsafe/*.go", "**/internal/units/*.go", "**/internal/modelcard/*.go", "!$test"]
          allow: [qfs/internal/lazyregexp, qfs/internal/termsafe]
          deny: &project [{ pkg: qfs/, desc: "imports point one way; see docs/architecture.md" }]
        codecs:
          list-mode: lax
          files: ["**/source/*.go", "**/tensorcodec/*.go", "!$test"]
          allow: [qfs/internal/filenames, qfs/internal/jsonedit, qfs/internal/paths]
          deny: *project
        format:
          list-mode: lax
          files: ["**/internal/format/*.go", "!$test"]
          allow: [qfs/cache, qfs/quant, qfs/source, qfs/tensorcodec, qfs/internal/family, qfs/internal/filenames, qfs/internal/jsonedit]
          deny: *project
        checkpoint:
          list-mode: lax
          files: ["**/internal/checkpoint/*.go", "!$test"]
          allow: [qfs/cache, qfs/quant, qfs/source, qfs/tensorcodec, qfs/internal/family, qfs/internal/filenames, qfs/internal/jsonedit, qfs/internal/format, qfs/internal/lazyregexp]
          deny: *project
        transform:
          list-mode: lax
          files: ["**/internal/transform/*.go", "!$test"]
          allow: [qfs/cache, qfs/quant, qfs/internal/checkpoint]
          deny: *project
        lora:
          list-mode: lax
          files: ["**/internal/lora/*.go", "!$test"]
          allow: [qfs/cache, qfs/quant, qfs/source, qfs/internal/family, qfs/internal/filenames, qfs/internal/jsonedit, qfs/internal/format, qfs/internal/checkpoint]
          deny: *project
        gguf-mix:
          list-mode: lax
          files: ["**/internal/ggufmix/*.go", "!$test"]
          allow: [qfs/quant]
          deny: *project
        gguf-vocabulary:
          list-mode: lax
          files: ["**/internal/ggufvocab/*.go", "!$test"]
          allow: [qfs/gguf, qfs/internal/filenames, qfs/internal/jsonedit, qfs/internal/lazyregexp]
          deny: *project
        gguf-model:
          list-mode: lax
          files: ["**/internal/ggufmodel/*.go", "!$test"]
          allow: [qfs/cache, qfs/quant, qfs/source, qfs/tensorcodec, qfs/internal/family, qfs/internal/filenames, qfs/internal/jsonedit, qfs/internal/format, qfs/internal/checkpoint, qfs/internal/transform, qfs/gguf, qfs/internal/ggufvocab]
          deny: *project
        importance:
          list-mode: lax
          files: ["**/internal/imatrix/*.go", "**/imatrixtest/*.go", "**/internal/fold/*.go", "!$test"]
          allow: [qfs/cache, qfs/gguf, qfs/quant, qfs/internal/family, qfs/internal/checkpoint, qfs/internal/transform, qfs/internal/ggufmodel, qfs/internal/imatrix]
          deny: *project
        below-plan:
          list-mode: lax
          files: ["**/views/recipe/*.go", "**/views/internal/compat/*.go", "**/views/internal/tile/*.go", "!$test"]
          allow: [qfs/internal/namerange, qfs/cache, qfs/quant, qfs/source, qfs/tensorcodec, qfs/internal/family, qfs/internal/filenames, qfs/internal/jsonedit, qfs/internal/format, qfs/internal/checkpoint, qfs/internal/logging, qfs/internal/termsafe, qfs/internal/units, qfs/internal/ggufmix]
          deny: *project
        plan:
          list-mode: lax
          files: ["**/views/internal/plan/*.go", "!$test"]
          allow: [qfs/cache, qfs/quant, qfs/source, qfs/tensorcodec, qfs/internal/family, qfs/internal/filenames, qfs/internal/jsonedit, qfs/internal/format, qfs/internal/checkpoint, qfs/internal/logging, qfs/internal/termsafe, qfs/internal/units, qfs/internal/namerange, qfs/views/recipe, qfs/views/internal/compat, qfs/internal/imatrix, qfs/internal/fold, qfs/internal/ggufmix, qfs/internal/ggufmodel]
          deny: *project
        budget:
          list-mode: lax
          files: ["**/views/internal/budget/*.go", "!$test"]
          allow: [qfs/quant, qfs/internal/checkpoint, qfs/internal/family, qfs/internal/namerange, qfs/views/internal/plan, qfs/views/internal/tile]
          deny: *project
        layout:
          list-mode: lax
          files: ["**/views/internal/layout/*.go", "!$test"]
          allow: [qfs/cache, qfs/quant, qfs/source, qfs/tensorcodec, qfs/internal/family, qfs/internal/filenames, qfs/internal/jsonedit, qfs/internal/format, qfs/internal/checkpoint, qfs/internal/logging, qfs/internal/termsafe, qfs/internal/units, qfs/views/recipe, qfs/views/internal/compat, qfs/views/internal/plan, qfs/views/internal/tile, qfs/gguf, qfs/internal/modelcard]
          deny: *project
        views:
          list-mode: lax
          files: ["**/views/*.go", "!$test"]
          allow: [qfs/cache, qfs/gguf, qfs/quant, qfs/source, qfs/tensorcodec, qfs/internal/family, qfs/internal/filenames, qfs/internal/jsonedit, qfs/internal/format, qfs/internal/checkpoint, qfs/internal/logging, qfs/internal/termsafe, qfs/internal/units, qfs/internal/namerange, qfs/internal/lora, qfs/views/, qfs/internal/imatrix, qfs/internal/ggufmodel]
          deny: *project
        tree-consumers:
          list-mode: lax
          files: ["**/fs/*.go", "**/internal/export/*.go", "**/internal/hub/*.go", "!$test"]
          allow: [qfs/cache, qfs/gguf, qfs/quant, qfs/source, qfs/tensorcodec, qfs/internal/filenames, qfs/internal/jsonedit, qfs/internal/logging, qfs/internal/namerange, qfs/internal/paths, qfs/internal/progress, qfs/internal/termsafe, qfs/internal/units]
          deny: *project
        access:
          list-mode: lax
          files: ["**/internal/access/*.go", "!$test"]
          allow: [qfs/fs, qfs/source, qfs/internal/paths]
          deny: *project
        diff:
          list-mode: lax
          files: ["**/internal/compare/*.go", "**/internal/report/*.go", "!$test"]
          allow: [qfs/cache, qfs/quant, qfs/source, qfs/tensorcodec, qfs/internal/family, qfs/internal/filenames, qfs/internal/jsonedit, qfs/internal/format, qfs/internal/checkpoint, qfs/internal/logging, qfs/internal/termsafe, qfs/internal/units, qfs/internal/compare, qfs/internal/namerange, qfs/internal/progress]
          deny: *project
        app:
          list-mode: lax
          files: ["**/internal/app/*.go", "!$test"]
          allow: [qfs/cache, qfs/quant, qfs/source, qfs/tensorcodec, qfs/fs, qfs/internal/, qfs/views$]
          deny: *project
        unlisted:
          list-mode: lax
          files:
            - "!$test"
            - "!**/tests/**"
            - "!**/{cmd/qfs,fs,source,tensorcodec,views,views/recipe}/*.go"
            - "!**/internal/{ggufmix,ggufmodel,ggufvocab,transform}/*.go"
            - "!**/internal/{fold,imatrix,imatrix/imatrixtest,lora}/*.go"
            - "!**/views/internal/{budget,compat,layout,plan,tile}/*.go"
            - "!**/internal/{access,app,checkpoint,compare,export,format,hub,report}/*.go"
          allow: [qfs/internal/filenames, qfs/internal/lazyregexp, qfs/internal/termsafe, qfs/internal/units, qfs/tensorcodec]
          deny: *project
        commands:
          list-mode: lax
          files: ["**/cmd/qfs/*.go", "!$test"]
          allow: [qfs/fs, qfs/internal/app, qfs/internal/daemon, qfs/internal/export, qfs/internal/filenames, qfs/internal/logging, qfs/internal/report, qfs/internal/termsafe, qfs/internal/units, qfs/views$]
          deny: *project
    errcheck:
      # A failed print to a terminal or a buffer has nowhere to be reported.
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      # Deferred closes are for files that were only read; writers check Close.
      - linters: [errcheck]
        source: '^\s*defer .*\.Close\(\)$'

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes: [qfs]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
