package layout

import (
	"strings"

	"github.com/tidwall/gjson"

	"qfs/internal/jsonedit"
	"qfs/views/internal/plan"
)

// A guard stops transformers from loading a view that it would misread. It expects
// a file name under guardKey, and quotes any other value in an error before it reads
// a weight. Other loaders ignore the key.
const (
	guardKey    = "transformers_weights"
	guardPrefix = "qfs: "
)

// chooseGuard returns "" if the view needs none. An overlay keeps the guard of its
// source, because the modules that it copies have no target to check.
func chooseGuard(defect string, p *plan.Plan) string {
	if defect != "" {
		return guardPrefix + "transformers " + defect + ". Use another engine or view; `qfs plan` lists them, and the bf16 view of this checkpoint loads."
	}
	if !p.IsOverlay() {
		return ""
	}
	// GetSetting falls back to text_config, whose guard is not about the whole model.
	if guard := getGuard(p.Checkpoint().GetSetting(guardKey)); guard != partGuard {
		return guard
	}
	return ""
}

// getGuard returns "" if value is absent or names a file.
func getGuard(value gjson.Result) string {
	if strings.HasPrefix(value.Str, guardPrefix) {
		return value.Str
	}
	return ""
}

func replaceGuard(config jsonedit.Document, guard string) jsonedit.Document {
	switch {
	case guard != "":
		return config.Set(guard, guardKey)
	case getGuard(config.Get(guardKey)) != "":
		return config.Delete(guardKey)
	}
	return config
}
