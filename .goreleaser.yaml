# goreleaser release --snapshot --clean builds everything into dist/.
version: 2
project_name: qfs

before:
  hooks:
    - mkdir -p completions
    - sh -c 'for shell in bash zsh fish; do go run ./cmd/qfs completion $shell > completions/qfs.$shell || exit; done'

builds:
  - main: ./cmd/qfs
    env: [CGO_ENABLED=0]
    goos: [linux, darwin]
    goarch: [amd64, arm64]
    flags: [-trimpath]
    ldflags: ["-s -w -X main.version={{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"

archives:
  - formats: [tar.gz]
    wrap_in_directory: true
    files: [README.md, docs, deploy, examples, completions]

nfpms:
  - formats: [deb]
    file_name_template: "{{ .ConventionalFileName }}"
    # Debian requires the field; it names whoever builds the package.
    maintainer: "{{ .Env.DEBFULLNAME }} <{{ .Env.DEBEMAIL }}>"
    description: |-
      Expose an LLM checkpoint in other precisions
      qfs mounts a safetensors checkpoint and converts its weights as they are
      read. It can also export the same bytes and compare two checkpoints.
    section: utils
    priority: optional
    # Only mounting needs it.
    recommends: [fuse3]
    contents:
      - src: completions/qfs.bash
        dst: /usr/share/bash-completion/completions/qfs
      - src: completions/qfs.zsh
        dst: /usr/share/zsh/vendor-completions/_qfs
      - src: completions/qfs.fish
        dst: /usr/share/fish/vendor_completions.d/qfs.fish
      - src: deploy/qfs@.service
        dst: /usr/lib/systemd/system/qfs@.service
      - src: README.md
        dst: /usr/share/doc/qfs/README.md
      - src: docs
        dst: /usr/share/doc/qfs/docs
        type: tree
      - src: deploy
        dst: /usr/share/doc/qfs/deploy
        type: tree

changelog:
  disable: true

# The project has no release host; artifacts are written to dist/.
release:
  disable: true
