package layout

import (
	"qfs/internal/checkpoint"
	"qfs/internal/jsonedit"
	"qfs/views/internal/plan"
	"qfs/views/recipe"
)

const (
	// provenanceFormat is the version of qfs.json itself.
	provenanceFormat = 1
	// encoderVersion must increase whenever the same recipe and source give other bytes.
	encoderVersion = 5
)

// renderProvenance returns qfs.json. It contains no path, time or view name, so
// that it is the same on every machine. reference may be nil.
func renderProvenance(c *checkpoint.Checkpoint, r *recipe.Recipe, reference *plan.Reference, importance *plan.Importance) []byte {
	record := jsonedit.Object{"format": provenanceFormat, "encoder": encoderVersion, "source_headers": c.HeaderDigest()}
	if c.Repository != "" {
		record["source"] = jsonedit.Object{"repository": c.Repository, "commit": c.Commit}
	}
	recordedRecipe := struct {
		Like    string   `json:"like,omitempty"`
		Imatrix string   `json:"imatrix,omitempty"`
		LoRA    []string `json:"lora,omitempty"`
		recipe.Settings
	}{Imatrix: importance.Digest, LoRA: c.Adapters, Settings: r.Settings}
	if reference != nil {
		recordedRecipe.Like = reference.ComputeDigest()
		record["reference"] = recordedRecipe.Like
	}
	if importance.Digest != "" {
		record["imatrix"], record["folds"] = importance.Digest, len(importance.Folds)
	}
	record["recipe"] = recordedRecipe
	return jsonedit.Marshal(record).Indent()
}
