package hub

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/hashicorp/go-retryablehttp"

	"qfs/internal/logging"
)

const (
	maxRetries = 6
	// maxRetryAfter is slightly longer than the Hub's rate limit window.
	maxRetryAfter = 310 * time.Second
)

// client makes the requests for one repository.
type client struct {
	settings
	repo      repoName
	transport *http.Transport
	http      *http.Client
	// reportedBackoffEnd is the end of the last backoff reported to the user, in Unix seconds.
	reportedBackoffEnd atomic.Int64
}

func newClient(s settings, repo repoName) *client {
	transport := newTransport(s)
	return &client{settings: s, repo: repo, transport: transport, http: &http.Client{
		Transport: tokenTransport{next: transport, endpoint: s.endpoint, token: s.token}, CheckRedirect: checkRedirect,
	}}
}

func (c *client) close() { c.transport.CloseIdleConnections() }

// permanentError is an error that must not be retried.
type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

// sendWithRetry passes a successful response to handleResponse; a redirect is a
// successful response to HEAD. It retries every error except a permanentError,
// including those of handleResponse. subject identifies the request in debug records.
func (c *client) sendWithRetry(ctx context.Context, method, requestURL string, header http.Header, subject slog.Attr,
	handleResponse func(*http.Response) error,
) error {
	request, err := retryablehttp.NewRequestWithContext(ctx, method, requestURL, nil)
	if err != nil {
		return c.redactError(err)
	}
	maps.Copy(request.Header, header)
	request.Header.Set("User-Agent", "qfs")
	debugLog := &requestLog{logger: logging.FromContext(ctx), redactError: c.redactError, subject: subject}
	request.SetResponseHandler(func(response *http.Response) (err error) {
		defer response.Body.Close()
		defer func() { debugLog.logAttempt(ctx, response, err) }()
		isResolved := method == http.MethodHead && isRedirect(response)
		if !isResolved && response.StatusCode != http.StatusOK && response.StatusCode != http.StatusPartialContent {
			return c.classifyHTTPError(response)
		}
		return handleResponse(response)
	})
	retryClient := retryablehttp.Client{
		HTTPClient: c.http, RetryMax: maxRetries, RetryWaitMin: c.initialBackoff, RetryWaitMax: 32 * c.initialBackoff,
		RequestLogHook: debugLog.beginAttempt, ErrorHandler: c.wrapLastError,
	}
	retryClient.CheckRetry = func(ctx context.Context, response *http.Response, err error) (bool, error) {
		if response == nil { // A transport error does not reach the response handler.
			debugLog.logAttempt(ctx, nil, err)
		}
		return shouldRetry(ctx, err)
	}
	retryClient.Backoff = func(minBackoff, maxBackoff time.Duration, attempt int, response *http.Response) time.Duration {
		delay := c.computeBackoff(minBackoff, maxBackoff, attempt, response)
		debugLog.logRetry(ctx, delay)
		return delay
	}
	_, err = retryClient.Do(request) //nolint:bodyclose // The handler has closed it.
	return err
}

// shouldRetry classifies the error of the transport or of the response handler.
func shouldRetry(ctx context.Context, err error) (bool, error) {
	if _, permanent := errors.AsType[permanentError](err); permanent || err == nil {
		return false, nil
	}
	return retryablehttp.DefaultRetryPolicy(ctx, nil, err)
}

func (c *client) computeBackoff(minBackoff, maxBackoff time.Duration, attempt int, response *http.Response) time.Duration {
	delay := max(retryablehttp.DefaultBackoff(minBackoff, maxBackoff, attempt, nil), parseRetryAfter(response))
	if now := time.Now(); delay > maxBackoff && c.reportedBackoffEnd.Swap(now.Add(delay).Unix()) < now.Unix() {
		log.Printf("%s requested a retry delay of %s", response.Request.URL.Host, delay.Round(time.Second))
	}
	// Add jitter, so that requests that failed simultaneously do not retry simultaneously.
	return delay + rand.N(minBackoff)
}

var rateLimitPattern = regexp.MustCompile(`;\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d{1,9})`)

// parseRetryAfter parses Retry-After, or the RateLimit header that the Hub sends instead.
func parseRetryAfter(response *http.Response) time.Duration {
	if response != nil && response.StatusCode == http.StatusTooManyRequests {
		if match := rateLimitPattern.FindStringSubmatch(response.Header.Get("RateLimit")); match != nil {
			seconds, _ := strconv.Atoi(match[1])
			return time.Duration(seconds) * time.Second
		}
	}
	return retryablehttp.DefaultBackoff(0, 0, 0, response)
}

func (c *client) wrapLastError(_ *http.Response, err error, attempts int) (*http.Response, error) {
	if permanent, ok := errors.AsType[permanentError](err); ok {
		if _, rejected := errors.AsType[signatureError](permanent); rejected {
			return nil, signatureError{c.redactError(permanent)}
		}
		return nil, c.redactError(permanent)
	}
	return nil, c.newRetriesExhaustedError(err, attempts)
}

func (c *client) newRetriesExhaustedError(err error, attempts int) error {
	return fmt.Errorf("request failed after %s: %w; check the network and try again, "+
		"or set HF_HUB_OFFLINE=1 to use a downloaded copy", english.Plural(attempts, "attempt", ""), c.redactError(err))
}

var urlQueryPattern = regexp.MustCompile(`\?[\w-]+=[^\s"]*`)

// redactError removes the token, which a server may echo, and URL queries, which
// contain signatures.
func (c *client) redactError(err error) error {
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		err = urlErr.Err
		if requestURL, parseErr := url.Parse(urlErr.URL); parseErr == nil {
			err = fmt.Errorf("%s: %w", requestURL.Host, err)
		}
	}
	text := urlQueryPattern.ReplaceAllString(err.Error(), "")
	if c.token != "" {
		text = strings.ReplaceAll(text, c.token, "<token>")
	}
	if text != err.Error() {
		return errors.New(text)
	}
	return err
}
