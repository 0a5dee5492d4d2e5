package termsafe

import (
	"os/exec"
	"strings"
	"testing"
)

func FuzzQuoteForShell(f *testing.F) {
	for _, text := range []string{"", "int4", "hf://a/b@c", "*.0.?", "it's $(a) `b` \\ \"!\"", "~", "=a", "#", "a\n", "\x1b[2J\r\t", "\xff\u202e\ufffdé"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "\x00") {
			t.Skip("an argument cannot contain NUL")
		}
		word := QuoteForShell(text)
		if printed := strings.ReplaceAll(word, "\n", ""); Escape(printed) != printed {
			t.Errorf("%q has a non-printable character", word)
		}
		output, err := exec.CommandContext(t.Context(), "sh", "-c", "set -- "+word+`; printf %s "$#:$1"`).Output()
		if err != nil || string(output) != "1:"+text {
			t.Errorf("sh expands %s to %q, expected the one word %q: %v", word, output, text, err)
		}
	})
}
