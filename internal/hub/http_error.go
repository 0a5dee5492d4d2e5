package hub

import (
	"fmt"
	"net/http"
	"strings"
	"time"
)

const loginHint = "set HF_TOKEN or run `hf auth login`"

// signatureError means that a storage host rejected a URL, so the file must be resolved again.
type signatureError struct{ error }

// classifyHTTPError converts an error response to an error, which is a
// permanentError if a retry cannot succeed.
func (c *client) classifyHTTPError(response *http.Response) error {
	status, requestURL := response.StatusCode, response.Request.URL
	message := response.Header.Get("X-Error-Message")
	statusErr := fmt.Errorf("%s returned %d %s", requestURL.Host, status, http.StatusText(status))
	if message != "" {
		statusErr = fmt.Errorf("%w: %q", statusErr, message)
	}
	if delay := parseRetryAfter(response); delay > maxRetryAfter {
		return permanentError{fmt.Errorf("%w, and requested a retry delay of %s; try again after that", statusErr, delay.Round(time.Second))}
	}
	if status >= 500 || status == http.StatusTooManyRequests || status == http.StatusRequestTimeout {
		return statusErr
	}
	code := response.Header.Get("X-Error-Code")
	// Storage hosts use different status codes for an expired signature.
	if code == "" && response.Request.Header.Get("Range") != "" && (!isSameOrigin(requestURL, c.endpoint) || isSigned(response)) {
		return permanentError{signatureError{statusErr}}
	}
	if hubErr := c.translateHubError(status, code, message); hubErr != nil {
		return permanentError{hubErr}
	}
	return permanentError{fmt.Errorf("%w; check the repository's name, HF_ENDPOINT and your token's permissions", statusErr)}
}

// isSigned reports whether a range request went to a signed URL instead of /resolve/.
func isSigned(response *http.Response) bool {
	request := response.Request
	return request.Header.Get("Range") != "" && !isResolverURL(request.URL)
}

// translateHubError mirrors hf_raise_for_status of huggingface_hub. It returns nil
// for an unknown error.
func (c *client) translateHubError(status int, code, message string) error {
	repoURL := c.endpoint.Scheme + "://" + c.endpoint.Host + c.endpoint.Path + "/" + c.repo.id
	switch {
	case code == "GatedRepo" && c.token == "":
		return fmt.Errorf("the repository is gated; request access at %s, then %s", repoURL, loginHint)
	case code == "GatedRepo":
		return fmt.Errorf("the repository is gated, and your token has no access; request access at %s, "+
			"and check that the token may read gated repositories", repoURL)
	case code == "RevisionNotFound":
		return fmt.Errorf("the repository has no revision %q; see its branches and tags at %s", c.repo.revision, repoURL)
	case code == "EntryNotFound":
		return fmt.Errorf("the file is listed at %s but was not found; try again", repoURL)
	case message == "Access to this resource is disabled.":
		return fmt.Errorf("the repository has been disabled; see %s", repoURL)
	case status == http.StatusUnauthorized && c.token == "":
		// The Hub returns the same status to anonymous clients in both cases.
		return fmt.Errorf("the repository is private or does not exist, and no token was sent; check %s, or %s", repoURL, loginHint)
	case status == http.StatusUnauthorized && (code != "RepoNotFound" || strings.HasPrefix(message, "Invalid credentials")):
		return fmt.Errorf("the token is invalid or has expired; create a new token, then %s", loginHint)
	case code == "RepoNotFound" || status == http.StatusNotFound:
		return fmt.Errorf("the repository was not found: it does not exist, or is private to another account; check %s", repoURL)
	}
	return nil
}
