// Package termsafe escapes untrusted strings, such as tensor names, for terminal
// output.
package termsafe

import (
	"strconv"
	"strings"
	"unicode"
)

// Escape returns text unchanged, or quoted if it contains a control character,
// another non-printable character or invalid UTF-8.
func Escape(text string) string {
	if strings.ContainsFunc(text, needsEscaping) {
		return strconv.Quote(text)
	}
	return text
}

func needsEscaping(r rune) bool { return !unicode.IsPrint(r) || r == unicode.ReplacementChar }
