package hubtest

import (
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
)

// Fault is a fault injection handler. It replaces defaultHandler, which it may call.
type Fault func(w http.ResponseWriter, r *http.Request, defaultHandler http.HandlerFunc)

// RespondWithStatus responds with status and headers, given as alternating names and values.
func RespondWithStatus(status int, headers ...string) Fault {
	return func(w http.ResponseWriter, _ *http.Request, _ http.HandlerFunc) {
		for i := 0; i < len(headers); i += 2 {
			w.Header().Set(headers[i], headers[i+1])
		}
		w.WriteHeader(status)
	}
}

// ResetConnection resets the connection without a response.
func ResetConnection(w http.ResponseWriter, _ *http.Request, _ http.HandlerFunc) {
	conn, _, err := http.NewResponseController(w).Hijack()
	if tcp, ok := conn.(*net.TCPConn); err == nil && ok {
		_ = tcp.SetLinger(0)
		_ = tcp.Close()
	}
}

// Stall sends no response until the request is canceled.
func Stall(_ http.ResponseWriter, r *http.Request, _ http.HandlerFunc) { <-r.Context().Done() }

// ResetInBody resets the connection after half of the body.
func ResetInBody(w http.ResponseWriter, r *http.Request, defaultHandler http.HandlerFunc) {
	TruncateBody(w, r, defaultHandler)
	ResetConnection(w, r, defaultHandler)
}

// StallInBody stops sending after half of the body.
func StallInBody(w http.ResponseWriter, r *http.Request, defaultHandler http.HandlerFunc) {
	TruncateBody(w, r, defaultHandler)
	Stall(w, r, defaultHandler)
}

// TruncateBody sends half of the bytes declared in Content-Length.
func TruncateBody(w http.ResponseWriter, r *http.Request, defaultHandler http.HandlerFunc) {
	EditResponse(func(header http.Header, body []byte) []byte {
		header.Set("Content-Length", strconv.Itoa(len(body)))
		return body[:len(body)/2]
	})(w, r, defaultHandler)
}

// TruncateChunkedBody sends half of the body, followed by a valid final chunk.
func TruncateChunkedBody(w http.ResponseWriter, r *http.Request, defaultHandler http.HandlerFunc) {
	EditResponse(func(header http.Header, body []byte) []byte {
		header.Del("Content-Length")
		return body[:len(body)/2]
	})(w, r, defaultHandler)
}

// IgnoreRange sends the whole file.
func IgnoreRange(w http.ResponseWriter, r *http.Request, defaultHandler http.HandlerFunc) {
	r.Header.Del("Range")
	defaultHandler(w, r)
}

// SendWrongRange responds with the range "bytes=1-", regardless of the requested range.
func SendWrongRange(w http.ResponseWriter, r *http.Request, defaultHandler http.HandlerFunc) {
	r.Header.Set("Range", "bytes=1-")
	defaultHandler(w, r)
}

// EditResponse lets edit modify the default response's headers and replace its body.
func EditResponse(edit func(header http.Header, body []byte) []byte) Fault {
	return func(w http.ResponseWriter, r *http.Request, defaultHandler http.HandlerFunc) {
		recorder := httptest.NewRecorder()
		defaultHandler(recorder, r)
		body := edit(recorder.Header(), recorder.Body.Bytes())
		maps.Copy(w.Header(), recorder.Header())
		w.WriteHeader(recorder.Code)
		_, _ = w.Write(body)
		_ = http.NewResponseController(w).Flush()
	}
}
