// Package lazyregexp defers the compilation of regular expressions, which would
// otherwise delay the start of every command and helper process.
package lazyregexp

import (
	"regexp"
	"sync"
)

// New returns a function that compiles expression on its first call, and panics if it is invalid.
func New(expression string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}
