package recipe

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
)

const maxPatternBytes = 4096

// Pattern is a glob or a re: expression that matches module names.
type Pattern struct {
	Text string
	// Origin is the flag, or the file and line, that defined the pattern.
	Origin string
	// expression is nil for a literal name.
	expression *regexp.Regexp
}

// Patterns match a name if any of them does.
type Patterns []*Pattern

var globTokenPattern = regexp.MustCompile(`\[!?[^\]]+\]|[^\w]`)

func compilePattern(text, origin string) (*Pattern, error) {
	if len(text) > maxPatternBytes {
		return nil, fmt.Errorf("%s: a pattern exceeds the limit of %d bytes", origin, maxPatternBytes)
	}
	pattern := &Pattern{Text: text, Origin: origin}
	expression, isRegexp := strings.CutPrefix(text, "re:")
	if !isRegexp {
		if !strings.ContainsAny(text, "*?[") {
			return pattern, nil
		}
		expression = "^" + globTokenPattern.ReplaceAllStringFunc(text, translateGlobToken) + "$"
		// An unanchored suffix matches much faster than one after "^.*".
		expression = strings.TrimPrefix(expression, "^.*")
	}
	var err error
	if pattern.expression, err = regexp.Compile(expression); err != nil {
		return nil, fmt.Errorf("%s: pattern %q: %w", origin, text, err)
	}
	return pattern, nil
}

func translateGlobToken(token string) string {
	switch {
	case token == "*":
		return ".*"
	case token == "?":
		return "."
	case len(token) > 1 && token[0] == '[':
		return strings.Replace(token, "[!", "[^", 1)
	}
	return regexp.QuoteMeta(token)
}

func appendPatterns(patterns Patterns, texts []string, origin string) (Patterns, error) {
	for _, text := range texts {
		pattern, err := compilePattern(text, origin)
		if err != nil {
			return nil, err
		}
		patterns = append(patterns, pattern)
	}
	return patterns, nil
}

// MarshalJSON omits the origin, which differs between machines.
func (p *Pattern) MarshalJSON() ([]byte, error) { return json.Marshal(p.Text) }

// Matches reports whether the pattern matches a name.
func (p *Pattern) Matches(name string) bool {
	if p.expression == nil {
		return name == p.Text
	}
	return p.expression.MatchString(name)
}
