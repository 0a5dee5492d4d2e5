// Package progress defines how long-running jobs report to the user interface.
package progress

// Reporter receives a job's progress. Advance is called from any goroutine.
type Reporter interface {
	// Begin starts a stage that will process totalBytes.
	Begin(stage string, totalBytes int64)
	Advance(byteCount int64)
}

// WithSubject returns a reporter that appends subject to the name of each stage. It
// returns nil if reporter is nil.
func WithSubject(reporter Reporter, subject string) Reporter {
	if reporter == nil {
		return nil
	}
	return subjectReporter{reporter, subject}
}

type subjectReporter struct {
	Reporter
	subject string
}

func (r subjectReporter) Begin(stage string, totalBytes int64) {
	r.Reporter.Begin(stage+" "+r.subject, totalBytes)
}
