package checkpoint

import (
	"strings"

	"qfs/internal/lazyregexp"
)

// A training run leaves data, evaluations and snapshots under names that resemble
// those of auxiliary weights, configs and components. A model can also need a file
// with such a name, so these patterns do not apply to one that a selected file names.
var (
	runArtifactFilePattern = lazyregexp.New(`(?i)^(?:` + strings.Join([]string{
		`(.*[-_.])?(data|datasets?|train|calib|calibration|cache|optimizers?|adamw?|ema|checkpoint|ckpt|backup|epoch\d*)([-_.].*)?\.(bin|pt|pth|safetensors)`,
		`(final[-_]model|model[-_](best|final|last|latest|(step|iter)[-_]?\d+))([-_.].*)?\.(bin|pt|pth|safetensors)`,
		`(.*[-_.])?(val|valid|validation|test|eval|results|predictions|preds)([-_.].*)?\.(bin|pt|pth|safetensors|json|py)`,
		`(.*[-_.])?(corpus|data|datasets?|train(ing)?|input)([-_.].*)?\.(txt|csv|tsv)`,
		`.*[-_.](old|backup|local|orig)\.json`,
		`(run|job|experiment|finetune|sft|dpo|grpo|axolotl|fsdp|aws|s3|gcp|azure|api|auth)[-_]config([-_.].*)?\.json`,
	}, "|") + `)$`)
	runArtifactDirectoryPattern = lazyregexp.New(
		`(?i)^(data|datasets?|evals?|evaluation|outputs?|results|experiments|checkpoints?|backups?|tmp|cache|final|best|last|latest)([-_.].*)?$`)
	// credentialPattern matches a JSON member such as "api_key": "x".
	credentialPattern = lazyregexp.New(`(?i)"[\w-]*(secret|passw(or)?d|credentials?|(api|access|auth|hf|hub|private|secret)[-_]?(key|token))"\s*:\s*"[^"]`)
)

// isRunArtifactFile reports whether baseName is that of an input or output of a training run.
func isRunArtifactFile(baseName string) bool { return runArtifactFilePattern().MatchString(baseName) }

// isRunArtifactDirectory reports whether baseName is that of a directory of such files.
func isRunArtifactDirectory(baseName string) bool {
	return runArtifactDirectoryPattern().MatchString(baseName)
}
