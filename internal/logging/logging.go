// Package logging passes the debug logger of a command through its context.
package logging

import (
	"context"
	"log/slog"
)

type contextKey struct{}

// NewContext returns a context that carries logger.
func NewContext(ctx context.Context, logger *slog.Logger) context.Context {
	return context.WithValue(ctx, contextKey{}, logger)
}

// FromContext returns the logger of ctx, or one that discards every record.
func FromContext(ctx context.Context) *slog.Logger {
	logger, _ := ctx.Value(contextKey{}).(*slog.Logger)
	return OrDiscard(logger)
}

// OrDiscard returns logger or, if it is nil, one that discards every record.
func OrDiscard(logger *slog.Logger) *slog.Logger {
	if logger == nil {
		return slog.New(slog.DiscardHandler)
	}
	return logger
}
