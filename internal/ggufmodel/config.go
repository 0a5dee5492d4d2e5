package ggufmodel

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"qfs/internal/filenames"
	"qfs/internal/jsonedit"
)

// firstError keeps the first error, so that a family's description needs no checks.
// After an error, getters return valid placeholders and nothing more is added.
type firstError struct{ err error }

func (f *firstError) fail(err error) {
	if f.err == nil {
		f.err = err
	}
}

// config is one object of config.json.
type config struct {
	*firstError
	// path is "" or the object's keys, each followed by a dot.
	path string
	// defaults has transformers' values for absent keys. An explicit null has no default.
	object, defaults gjson.Result
}

// get returns the value of a setting. keys are its alternative spellings.
func (c config) get(keys ...string) gjson.Result {
	for _, object := range []gjson.Result{c.object, c.defaults} {
		for _, key := range keys {
			if value := jsonedit.GetMember(object, key); value.Exists() {
				return value
			}
		}
	}
	return gjson.Result{}
}

func (c config) has(keys ...string) bool { return c.get(keys...).Type != gjson.Null }

func (c config) getObject(key string) config {
	value := c.get(key)
	if value.Type != gjson.Null && !value.IsObject() {
		c.reject(key, "expected an object")
	}
	return config{firstError: c.firstError, path: c.path + key + ".", object: value}
}

// reject records an error that names a setting and its value.
func (c config) reject(key, template string, args ...any) {
	const maxValueLength = 80
	value := "absent"
	if raw := c.get(key).Raw; raw != "" {
		value = strings.Join(strings.Fields(raw), " ")
	}
	if len(value) > maxValueLength {
		value = strings.ToValidUTF8(value[:maxValueLength], "") + "..."
	}
	c.fail(fmt.Errorf("%s: %s%s is %s; %s", filenames.Config, c.path, key, value, fmt.Sprintf(template, args...)))
}

// getIntInRange returns minimum after an error.
func (c config) getIntInRange(minimum, maximum int, keys ...string) int {
	value := c.get(keys...)
	if value.Type != gjson.Number || value.Num != math.Trunc(value.Num) || value.Num < float64(minimum) || value.Num > float64(maximum) {
		index := slices.IndexFunc(keys, func(key string) bool { return jsonedit.GetMember(c.object, key).Exists() })
		c.reject(keys[max(index, 0)], "expected an integer from %d to %d", minimum, maximum)
		return minimum
	}
	return int(value.Num)
}

// getInt returns a positive integer.
func (c config) getInt(keys ...string) int { return c.getIntInRange(1, math.MaxInt32, keys...) }

// getCount returns an integer that may be 0, which is also the result for null.
func (c config) getCount(keys ...string) int {
	if !c.has(keys...) {
		return 0
	}
	return c.getIntInRange(0, math.MaxInt32, keys...)
}

// getFloat returns a number that is positive and finite as a float32.
func (c config) getFloat(key string) float64 {
	value := c.get(key)
	if value.Type != gjson.Number || value.Num < math.SmallestNonzeroFloat32 || value.Num > math.MaxFloat32 {
		c.reject(key, "expected a positive number")
		return 1
	}
	return value.Num
}

// getFloatOr returns fallback for null and 0, as Python's "or" does.
func (c config) getFloatOr(key string, fallback float64) float64 {
	if value := c.get(key); value.Type == gjson.Null || value.Type == gjson.Number && value.Num == 0 {
		return fallback
	}
	return c.getFloat(key)
}

func (c config) getBool(key string) bool {
	value := c.get(key)
	if value.Type != gjson.Null && !value.IsBool() {
		c.reject(key, "expected true or false")
	}
	return value.Type == gjson.True
}

// require rejects a setting unless it is null or one of supported, each of which is
// a bool, a float64 or a string.
func (c config) require(key string, supported ...any) {
	if c.has(key) && !slices.Contains(supported, c.get(key).Value()) {
		c.reject(key, "llama.cpp computes this model type only with %v", supported[0])
	}
}

// requireNull rejects a setting that llama.cpp would ignore.
func (c config) requireNull(key string) {
	if c.has(key) {
		c.reject(key, "llama.cpp does not implement this setting for this model type")
	}
}
