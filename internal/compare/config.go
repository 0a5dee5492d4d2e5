package compare

import (
	"maps"
	"slices"

	"github.com/tidwall/gjson"

	"qfs/internal/checkpoint"
	"qfs/internal/jsonedit"
)

// ConfigChange is a key whose value differs between two configs.
type ConfigChange struct {
	File string
	// Key is a dotted path, or empty if File is missing on one side.
	Key string
	// A and B are the values as compact JSON text, or empty where absent.
	A, B string
}

func compareConfigs(a, b *checkpoint.Checkpoint) []ConfigChange {
	var changes []ConfigChange
	left, right := parseConfigs(a), parseConfigs(b)
	for _, file := range mergeKeys(left, right) {
		changes = appendChanges(changes, ConfigChange{File: file}, left[file], right[file])
	}
	return changes
}

func parseConfigs(c *checkpoint.Checkpoint) map[string]gjson.Result {
	configs := map[string]gjson.Result{}
	for _, config := range append(slices.Clone(c.Configs), c.ModelOptConfig) {
		if config != nil {
			configs[config.Name] = gjson.ParseBytes(config.Text)
		}
	}
	return configs
}

func formatCompactJSON(value gjson.Result) string {
	return string(jsonedit.Unmask([]byte(value.Get("@ugly").Raw)))
}

func appendChanges(changes []ConfigChange, change ConfigChange, a, b gjson.Result) []ConfigChange {
	if !a.IsObject() || !b.IsObject() {
		if isEqualJSON(a, b) {
			return changes
		}
		change.A, change.B = formatCompactJSON(a), formatCompactJSON(b)
		return append(changes, change)
	}
	if change.Key != "" {
		change.Key += "."
	}
	left, right := parseMembers(a), parseMembers(b)
	for _, key := range mergeKeys(left, right) {
		changes = appendChanges(changes, ConfigChange{File: change.File, Key: change.Key + key}, left[key], right[key])
	}
	return changes
}

// parseMembers keeps the last of duplicate keys, as Python's json module does.
func parseMembers(object gjson.Result) map[string]gjson.Result {
	members := map[string]gjson.Result{}
	for key, value := range object.ForEach {
		members[key.Str] = value
	}
	return members
}

func mergeKeys(a, b map[string]gjson.Result) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.Compact(keys)
}

// isEqualJSON ignores formatting and key order.
func isEqualJSON(a, b gjson.Result) bool {
	switch {
	case a.IsObject() && b.IsObject():
		return maps.EqualFunc(parseMembers(a), parseMembers(b), isEqualJSON)
	case a.IsArray() && b.IsArray():
		return slices.EqualFunc(a.Array(), b.Array(), isEqualJSON)
	case a.Type == gjson.Number && b.Type == gjson.Number:
		return a.Num == b.Num
	case a.Type == gjson.String && b.Type == gjson.String:
		return a.Str == b.Str
	}
	return a.Raw == b.Raw
}
