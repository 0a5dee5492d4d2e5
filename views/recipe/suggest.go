package recipe

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/dustin/go-humanize/english"
)

var patternWordPattern = regexp.MustCompile(`^re:|\\.|[A-Za-z]\w*`)

// SuggestCorrection replaces each word of the pattern with the nearest component
// of any of names. It returns "" if no such pattern matches one of names.
func (p *Pattern) SuggestCorrection(names []string) string {
	components := map[string]bool{}
	for _, name := range names {
		for component := range strings.SplitSeq(name, ".") {
			components[component] = true
		}
	}
	choices, lastWord := slices.Sorted(maps.Keys(components)), ""
	corrected := patternWordPattern.ReplaceAllStringFunc(strings.TrimSuffix(p.Text, ".weight"), func(word string) string {
		if word != "re:" && word[0] != '\\' {
			word = findNearest(word, choices)
			lastWord = word
		}
		return word
	})
	for _, text := range []string{corrected, "*." + corrected, "*" + lastWord + "*"} {
		if candidate, err := compilePattern(text, ""); err == nil && lastWord != "" && slices.ContainsFunc(names, candidate.Matches) {
			return text
		}
	}
	return ""
}

// findNearest returns the choice with the smallest edit distance from word.
func findNearest(word string, choices []string) string {
	word = word[:min(len(word), 64)]
	nearest, minDistance := "", -1
	for _, choice := range choices {
		if distance := levenshtein.ComputeDistance(word, choice[:min(len(choice), 64)]); minDistance < 0 || distance < minDistance {
			nearest, minDistance = choice, distance
		}
	}
	return nearest
}

// checkChoice returns an error with a suggestion if value is not among choices.
func checkChoice[Value ~string](kind string, value Value, choices []Value) error {
	if slices.Contains(choices, value) {
		return nil
	}
	var names []string
	for _, choice := range choices {
		names = append(names, string(choice))
	}
	return newUnknownChoiceError(kind, string(value), suggestChoices(string(value), names), names)
}

func newUnknownChoiceError(kind, value, hint string, choices []string) error {
	if hint != "" {
		hint = "; " + hint
	}
	return fmt.Errorf("unknown %s %.100q%s (known: %s)", kind, value, hint, strings.Join(choices, ", "))
}

// suggestChoices returns a question that names the choices that start with value
// or, failing that, the one that value misspells. It returns "" if there is none.
func suggestChoices(value string, choices []string) string {
	value = strings.ToLower(value[:min(len(value), 64)])
	var suggestions []string
	for _, choice := range choices {
		if len(value) > 1 && strings.HasPrefix(choice, value) && !slices.Contains(choices, value) {
			suggestions = append(suggestions, strconv.Quote(choice))
		}
	}
	if suggestions == nil {
		nearest := findNearest(value, choices)
		if levenshtein.ComputeDistance(value, nearest) > (len(value)+1)/2 {
			return ""
		}
		suggestions = []string{strconv.Quote(nearest)}
	}
	return "did you mean " + english.OxfordWordSeries(suggestions, "or") + "?"
}

// viewHints cover the names that other tools give to encodings. The first match applies.
var viewHints = []struct {
	pattern *regexp.Regexp
	hint    string
}{
	{regexp.MustCompile(`awq|gptq|bnb|bitsandbytes|^nf4|^exl\d`), `qfs does not write this format; its 4-bit integer view is "int4"`},
	{regexp.MustCompile(`^(w4a16|4-?bit)$`), `did you mean "int4"?`},
	{regexp.MustCompile(`^(w8a(8|16)|8-?bit)$`), `did you mean "int8" or "fp8-dynamic"?`},
	{regexp.MustCompile(`^fp4$`), `did you mean "nvfp4", "mxfp4" or "fp4-moe"?`},
	{regexp.MustCompile(`^(fp?|float)(16|32)$|^bfloat16$|^half$`), `the unquantized view is "bf16"`},
}

var ggufNamePattern = regexp.MustCompile(`(?i)gguf|ggml|^i?q\d`)

// suggestGGUFViews names the views of the mixes that start as name does, or else all GGUF views.
func suggestGGUFViews(name string) string {
	_, mix, _ := strings.Cut(strings.ToLower(name), "q")
	names := slices.DeleteFunc(ListGGUF(), func(view string) bool { return !strings.Contains(view, "q"+strings.ReplaceAll(mix, "-", "_")) })
	if mix == "" || len(names) == 0 {
		names = ListGGUF()
	}
	for i := range names {
		names[i] = strconv.Quote(names[i])
	}
	return "did you mean " + english.OxfordWordSeries(names, "or") + "?"
}

func newUnknownViewError(kind, name string) error {
	if ggufNamePattern.MatchString(name) {
		return newUnknownChoiceError(kind, name, suggestGGUFViews(name), ListBuiltins())
	}
	for _, entry := range viewHints {
		if entry.pattern.MatchString(strings.ToLower(name)) {
			return newUnknownChoiceError(kind, name, entry.hint, ListBuiltins())
		}
	}
	return checkChoice(kind, name, ListBuiltins())
}
