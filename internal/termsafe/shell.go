package termsafe

import (
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"
)

var literalShellWord = regexp.MustCompile(`^[\w@%+:,./-][\w@%+:,./=-]*$`)

// QuoteForShell returns text as one word of a POSIX shell. The result contains no
// non-printable character other than a newline, so it can be displayed and copied.
func QuoteForShell(text string) string {
	if literalShellWord.MatchString(text) {
		return text
	}
	var word strings.Builder
	for len(text) > 0 {
		r, length := utf8.DecodeRuneInString(text)
		switch {
		case r == '\'':
			word.WriteString(`'\''`)
		case r != '\n' && needsEscaping(r):
			// Not $'...', which dash lacks. Command substitution would strip a newline.
			for _, b := range []byte(text[:length]) {
				fmt.Fprintf(&word, `'"$(printf '\%03o')"'`, b)
			}
		default:
			word.WriteRune(r)
		}
		text = text[length:]
	}
	return "'" + word.String() + "'"
}
