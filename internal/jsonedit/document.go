package jsonedit

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"unsafe"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"
)

// Object is a JSON object built in Go. Its keys are written in sorted order.
type Object map[string]any

// Document is a JSON object that is edited as text, so that unchanged values
// keep their spelling. Its methods take a path of literal keys and return a copy.
// Its bytes must never be modified, because the values that Get returns alias them.
type Document []byte

// Marshal encodes value without escaping HTML. It panics if value is not plain data.
func Marshal(value any) Document {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		panic(err)
	}
	return bytes.TrimSpace(text.Bytes())
}

// ToDocument returns value if it is an object, and an empty object otherwise.
func ToDocument(value gjson.Result) Document {
	if value.IsObject() {
		return Document(value.Raw)
	}
	return Document("{}")
}

// ToStrings returns the elements of a JSON array as strings.
func ToStrings(array gjson.Result) (elements []string) {
	for _, element := range array.Array() {
		elements = append(elements, element.String())
	}
	return elements
}

// parse does not copy the document, as gjson.ParseBytes would. The result aliases it.
func (d Document) parse() gjson.Result {
	return gjson.Parse(unsafe.String(unsafe.SliceData(d), len(d)))
}

// Get returns the value at a path.
func (d Document) Get(keys ...string) gjson.Result {
	return GetMember(d.parse(), keys...)
}

// Set is SetRaw for a value that still needs encoding.
func (d Document) Set(value any, keys ...string) Document {
	return d.SetRaw(string(Marshal(value)), keys...)
}

// SetRaw replaces or appends the member at a path, creating parent objects as needed.
func (d Document) SetRaw(raw string, keys ...string) Document {
	if len(keys) > 1 {
		raw = string(ToDocument(d.Get(keys[0])).SetRaw(raw, keys[1:]...))
	}
	edited, err := sjson.SetRawBytes(d.deleteDuplicates(keys[0]), escapeKey(keys[0]), []byte(raw))
	if err != nil {
		panic(err) // sjson accepts every escaped key of an object
	}
	return edited
}

// Delete removes the member at a path, if it exists.
func (d Document) Delete(keys ...string) Document {
	if !d.Get(keys...).Exists() {
		return d
	}
	if len(keys) > 1 {
		return d.SetRaw(string(Document(d.Get(keys[0]).Raw).Delete(keys[1:]...)), keys[0])
	}
	return d.deleteDuplicates(keys[0]).deleteFirst(keys[0])
}

// deleteDuplicates keeps only the last occurrence of key, which Python reads.
func (d Document) deleteDuplicates(key string) Document {
	occurrenceCount := 0
	for name := range d.parse().ForEach {
		if name.Str == key {
			occurrenceCount++
		}
	}
	for ; occurrenceCount > 1; occurrenceCount-- {
		d = d.deleteFirst(key)
	}
	return d
}

func (d Document) deleteFirst(key string) Document {
	edited, err := sjson.DeleteBytes(d, escapeKey(key))
	if err != nil {
		panic(err) // as in SetRaw
	}
	return edited
}

// escapeKey adds a leading colon, so that sjson does not read digits as an array index.
func escapeKey(key string) string { return ":" + strings.ReplaceAll(gjson.Escape(key), ":", `\:`) }

// ApplyPatch merges objects, replaces other values, and deletes keys set to nil.
func (d Document) ApplyPatch(patch Object) Document {
	for _, key := range slices.Sorted(maps.Keys(patch)) {
		switch value := patch[key].(type) {
		case nil:
			d = d.Delete(key)
		case Object:
			d = d.SetRaw(string(ToDocument(d.Get(key)).ApplyPatch(value)), key)
		default:
			d = d.Set(value, key)
		}
	}
	return d
}

// SetMembers sets many members in one pass, and deletes those whose raw value is empty.
func (d Document) SetMembers(rawValues map[string]string) Document {
	var members []string
	for key, value := range d.parse().ForEach {
		if _, isReplaced := rawValues[key.Str]; !isReplaced && key.Raw != "" {
			members = append(members, key.Raw+":"+value.Raw)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(rawValues)) {
		if rawValues[key] != "" {
			members = append(members, string(Marshal(key))+":"+rawValues[key])
		}
	}
	return Document("{" + strings.Join(members, ",") + "}")
}
