package hub

import (
	"context"
	"log/slog"
	"net/http"
	"time"

	"github.com/hashicorp/go-retryablehttp"
)

// requestLog writes the debug records for the attempts of one request. It logs
// the host instead of the URL, because a signed URL is a credential.
type requestLog struct {
	logger      *slog.Logger
	redactError func(error) error
	// subject identifies the requested file or API resource.
	subject slog.Attr

	attempt   int
	host      string
	byteRange string
	startTime time.Time
}

func (l *requestLog) beginAttempt(_ retryablehttp.Logger, request *http.Request, retryCount int) {
	l.attempt, l.startTime = retryCount+1, time.Now()
	l.host, l.byteRange = request.URL.Host, request.Header.Get("Range")
}

// logAttempt logs the result of the current attempt. response is nil after a transport error.
func (l *requestLog) logAttempt(ctx context.Context, response *http.Response, err error) {
	if !l.logger.Enabled(ctx, slog.LevelDebug) {
		return
	}
	attributes := l.getAttributes()
	if response != nil {
		// After a redirect, this is the storage host.
		attributes = append(attributes, slog.String("host", response.Request.URL.Host), slog.Int("status", response.StatusCode))
	} else {
		attributes = append(attributes, slog.String("host", l.host))
	}
	attributes = append(attributes, slog.Duration("duration", time.Since(l.startTime)))
	if err != nil {
		attributes = append(attributes, slog.String("error", l.redactError(err).Error()))
	}
	l.logger.LogAttrs(ctx, slog.LevelDebug, "hub request", attributes...)
}

func (l *requestLog) logRetry(ctx context.Context, backoff time.Duration) {
	l.logger.LogAttrs(ctx, slog.LevelDebug, "hub retry", append(l.getAttributes(), slog.Duration("backoff", backoff))...)
}

func (l *requestLog) getAttributes() []slog.Attr {
	attributes := []slog.Attr{l.subject}
	if l.byteRange != "" {
		attributes = append(attributes, slog.String("range", l.byteRange))
	}
	return append(attributes, slog.Int("attempt", l.attempt))
}
