package hub

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
)

const maxRedirects = 10

// getLocation returns the URL that serves the file's bytes. Concurrent calls share
// one request, because the Hub limits the rate of requests to /resolve/.
func (d *download) getLocation(ctx context.Context) (*url.URL, error) {
	location, err, _ := d.resolutions.Do("", func() (any, error) {
		if cached := d.location.Load(); cached != nil {
			return cached, nil
		}
		resolved, err := d.resolveLocation(ctx)
		if err == nil {
			d.location.Store(resolved)
		}
		return resolved, err
	})
	resolved, _ := location.(*url.URL)
	return resolved, err
}

// resolveLocation sends HEAD without Range, as huggingface_hub does. A URL that is
// signed for a request with Range may be valid only for that range.
func (d *download) resolveLocation(ctx context.Context) (location *url.URL, err error) {
	resolveURL := *d.client.endpoint
	resolveURL.Path, resolveURL.RawPath = resolveURL.Path+"/"+d.client.repo.id+"/resolve/"+d.commit+"/"+d.Path, ""
	header := http.Header{"Accept-Encoding": {"identity"}}
	err = d.client.sendWithRetry(ctx, http.MethodHead, resolveURL.String(), header, slog.String("file", d.Path), func(response *http.Response) (err error) {
		switch {
		case !d.isSameFile(response):
			return errChanged
		case isRedirect(response):
			location, err = response.Location()
		default:
			location = response.Request.URL
		}
		return err
	})
	return location, err
}

// checkRedirect lets HEAD follow only a redirect to another resolver, as for a
// renamed repository or a mirror. A storage host may have signed only GET.
func checkRedirect(next *http.Request, previous []*http.Request) error {
	switch {
	case len(previous) >= maxRedirects:
		return permanentError{fmt.Errorf("stopped after %d redirects; check HF_ENDPOINT", maxRedirects)}
	case next.Method == http.MethodHead && !isResolverURL(next.URL):
		return http.ErrUseLastResponse
	}
	return nil
}

func isResolverURL(address *url.URL) bool {
	return address.RawQuery == "" && strings.Contains(address.Path, "/resolve/")
}

func isRedirect(response *http.Response) bool {
	return response.StatusCode/100 == 3 && response.Header.Get("Location") != ""
}
