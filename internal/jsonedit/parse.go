// Package jsonedit validates JSON for gjson, which does not validate its input, and edits
// JSON objects as text.
package jsonedit

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/tidwall/gjson"
)

// MaxNesting is the maximum nesting depth of arrays and objects.
const MaxNesting = 64

// nonFiniteLiterals are written unquoted by Python, and misread by gjson.
var nonFiniteLiterals = []string{"NaN", "-Infinity", "Infinity"}

// maskLiteral returns the JSON string that replaces a non-finite literal.
func maskLiteral(literal string) []byte { return []byte(`"\u0000qfs ` + literal + `"`) }

// CheckObject returns an error unless text is exactly one strict JSON object.
func CheckObject(text []byte) error {
	if _, err := scanText(text); err != nil {
		return err
	}
	return checkSyntax(text)
}

// ParseLenient parses a JSON object and also accepts a byte-order mark
// and unquoted NaN or Infinity. It returns strict JSON, in which each
// such literal is a string until [Unmask] restores it.
func ParseLenient(text []byte) ([]byte, error) {
	text = bytes.TrimPrefix(text, []byte("\ufeff"))
	nonFiniteRanges, err := scanText(text)
	if err != nil {
		return nil, err
	}
	if len(nonFiniteRanges) > 0 {
		var strict []byte
		end := 0
		for _, literal := range nonFiniteRanges {
			strict = append(append(strict, text[end:literal[0]]...), maskLiteral(string(text[literal[0]:literal[1]]))...)
			end = literal[1]
		}
		text = append(strict, text[end:]...)
	}
	return text, checkSyntax(text)
}

// Unmask returns text with its non-finite literals restored, or text itself if it has none.
func Unmask(text []byte) []byte {
	for _, literal := range nonFiniteLiterals {
		if mask := maskLiteral(literal); bytes.Contains(text, mask) {
			text = bytes.ReplaceAll(text, mask, []byte(literal))
		}
	}
	return text
}

// GetMember returns the nested member at the literal path keys. For duplicate
// keys it returns the last value, as Python does.
func GetMember(value gjson.Result, keys ...string) gjson.Result {
	for _, key := range keys {
		if !value.IsObject() {
			return gjson.Result{}
		}
		var found gjson.Result
		for name, member := range value.ForEach {
			if name.Str == key {
				found = member
			}
		}
		value = found
	}
	return value
}

// scanText limits the nesting depth and locates the literals NaN and Infinity.
func scanText(text []byte) (nonFiniteRanges [][2]int, err error) {
	if !utf8.Valid(text) {
		return nil, errors.New("not UTF-8 text; save it as UTF-8")
	}
	depth := 0
	for offset := 0; offset < len(text); offset++ {
		switch text[offset] {
		case '"':
			offset = findClosingQuote(text, offset)
		case '{', '[':
			if depth++; depth > MaxNesting {
				return nil, fmt.Errorf("JSON nested deeper than the limit of %d", MaxNesting)
			}
		case '}', ']':
			depth--
		case 'N', 'I', '-':
			for _, literal := range nonFiniteLiterals {
				if bytes.HasPrefix(text[offset:], []byte(literal)) {
					nonFiniteRanges = append(nonFiniteRanges, [2]int{offset, offset + len(literal)})
					offset += len(literal) - 1
				}
			}
		}
	}
	return nonFiniteRanges, nil
}

// findClosingQuote returns the end of the string whose opening quote is at offset.
func findClosingQuote(text []byte, offset int) int {
	for offset++; offset < len(text) && text[offset] != '"'; offset++ {
		if text[offset] == '\\' {
			offset++
		}
	}
	return offset
}

func checkSyntax(text []byte) error {
	if !gjson.ValidBytes(text) {
		// Only encoding/json reports the offset of the error.
		var syntaxError *json.SyntaxError
		if errors.As(json.Unmarshal(text, &struct{}{}), &syntaxError) {
			line := 1 + bytes.Count(text[:min(int(syntaxError.Offset), len(text))], []byte("\n"))
			return fmt.Errorf("line %d: not valid JSON: %w", line, syntaxError)
		}
		return errors.New("not valid JSON")
	}
	if bytes.TrimSpace(text)[0] != '{' {
		return errors.New("not a JSON object")
	}
	return nil
}

// AppendString appends text as a JSON string.
func AppendString(dst []byte, text string) []byte {
	for i := range len(text) {
		if needsEscape[text[i]] {
			quoted, _ := json.Marshal(text)
			return append(dst, quoted...)
		}
	}
	return append(append(append(dst, '"'), text...), '"')
}

// needsEscape is a table, because planning a large model quotes millions of names.
var needsEscape = func() (table [256]bool) {
	for c := range table {
		table[c] = c < ' ' || c == '"' || c == '\\'
	}
	return table
}()
