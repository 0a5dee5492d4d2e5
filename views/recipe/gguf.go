package recipe

import (
	"fmt"
	"math"

	"github.com/dustin/go-humanize"

	"qfs/internal/format"
	"qfs/internal/ggufmix"
)

// IsGGUF reports whether the view is stored as GGUF instead of safetensors.
func (r *Recipe) IsGGUF() bool { return r.GGUF != "" }

// listSchemeNames returns the valid values of [Rule.Scheme] in the recipe's file format.
func (r *Recipe) listSchemeNames() []string {
	if r.IsGGUF() {
		return append([]string{SchemeKeep}, ggufmix.ListTypeNames()...)
	}
	return append([]string{SchemeKeep, SchemeBF16, SchemeSource}, format.ListSchemeNames()...)
}

// safetensorsKeys are the recipe keys, and flags, that have no meaning for GGUF.
var safetensorsKeys = []string{"like", "only", "include", "exclude", "cast", "block", "scale", "search", "symmetric", "tp", "config"}

func newSafetensorsOptionError(option, viewName string) error {
	return fmt.Errorf("%s applies only to safetensors views, not to %s; remove it, and use keep or rules to change tensor types", option, viewName)
}

// findSafetensorsFlag returns the first flag that is set and has no meaning for GGUF, or "".
func (a Adjustments) findSafetensorsFlag() string {
	for _, flag := range []struct {
		name  string
		isSet bool
	}{
		{"--only", len(a.Only) > 0}, {"--include", len(a.Include) > 0}, {"--exclude", len(a.Exclude) > 0},
		{"--block", a.Block != ""}, {"--scale", a.Scale != ""}, {"--search", a.Search != nil}, {"symmetric", a.Symmetric != nil}, {"--tp", a.TP != 0},
	} {
		if flag.isSet {
			return flag.name
		}
	}
	return ""
}

// minSizeBytes rejects a size whose unit was omitted.
const minSizeBytes = 1000

// parseSize returns 0 for an empty text. description names the option in an error.
func parseSize(text, description string) (int64, error) {
	if text == "" {
		return 0, nil
	}
	size, err := humanize.ParseBytes(text)
	if err != nil || size < minSizeBytes || size > math.MaxInt64 {
		return 0, fmt.Errorf("invalid %s %.100q; use a value such as 500MB or 48GB", description, text)
	}
	return int64(size), nil
}
