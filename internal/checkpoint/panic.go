package checkpoint

import (
	"path/filepath"
	"runtime"
	"strings"
)

// RecoverPanic converts a panic into an error from errorf, with the panic's source
// location. Defer it in every goroutine that reads or converts weights, so that a
// bug fails one read instead of the process.
func RecoverPanic(err *error, errorf func(template string, args ...any) error) {
	value := recover()
	if value == nil {
		return
	}
	var callers [16]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(2, callers[:])])
	frame, hasMore := frames.Next()
	for hasMore && strings.HasPrefix(frame.Function, "runtime.") {
		frame, hasMore = frames.Next()
	}
	*err = errorf("internal error: panic at %s:%d: %v; report this as a bug in qfs", filepath.Base(frame.File), frame.Line, value)
}
