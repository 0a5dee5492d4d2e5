package hub

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// maxConnectionsPerHost limits concurrency; additional requests are queued.
const maxConnectionsPerHost = 96

// newTransport uses only HTTP/1.1: storage hosts limit bandwidth per connection,
// and HTTP/2 would multiplex all range requests over one connection.
func newTransport(s settings) *http.Transport {
	dialer := net.Dialer{Timeout: s.idleTimeout}
	return &http.Transport{
		Proxy: func(request *http.Request) (*url.URL, error) { return s.proxy(request.URL) },
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dialer.DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return idleTimeoutConn{Conn: conn, timeout: s.idleTimeout}, nil
		},
		MaxConnsPerHost:     maxConnectionsPerHost,
		MaxIdleConnsPerHost: maxConnectionsPerHost,
	}
}

// idleTimeoutConn fails an operation if no data is transferred within timeout. It
// does not limit the total transfer time.
type idleTimeoutConn struct {
	net.Conn
	timeout time.Duration
}

func (c idleTimeoutConn) Read(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(c.timeout))
	return c.Conn.Read(p)
}

// Write also extends the deadline of the read that is pending on an idle connection.
func (c idleTimeoutConn) Write(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(c.timeout))
	return c.Conn.Write(p)
}

// tokenTransport is the only code that sends the token. It runs below redirect and
// pagination handling, so the origin of every request is checked.
type tokenTransport struct {
	next     http.RoundTripper
	endpoint *url.URL
	token    string
}

func (t tokenTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if t.endpoint.Scheme == "https" && request.URL.Scheme != "https" {
		return nil, permanentError{errors.New("the HTTPS endpoint redirected to an unencrypted URL; check HF_ENDPOINT")}
	}
	if t.token != "" && isSameOrigin(request.URL, t.endpoint) {
		request = request.Clone(request.Context())
		request.Header.Set("Authorization", "Bearer "+t.token)
	}
	return t.next.RoundTrip(request)
}

func isSameOrigin(a, b *url.URL) bool {
	return a.Scheme == b.Scheme && strings.EqualFold(a.Hostname(), b.Hostname()) && getPort(a) == getPort(b)
}

func getPort(address *url.URL) string {
	switch {
	case address.Port() != "":
		return address.Port()
	case address.Scheme == "https":
		return "443"
	}
	return "80"
}
