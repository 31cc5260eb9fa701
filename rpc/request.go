package rpc

import (
	"io"
	"mime"
	"net/http"

	"github.com/go-json-experiment/json"

	"github.com/chapd/chapd/coordinator/query"
	"github.com/chapd/chapd/rpc/auth"
)

// A request has passed the checks of its [route].
type request struct {
	*http.Request
	w          turnWriter
	query      urlQuery
	credential auth.Credential
	// caller is set on routes that need a token.
	caller auth.Caller
	// workspace is the one in the path, if there is one. The caller's token is for it.
	workspace string
	// seq is the entry in the path, if there is one. The caller may read it.
	seq int64
}

func (r *request) scope() query.Scope { return r.caller.Scope(r.workspace) }

// saveAs has a browser save the answer as a file.
func (r *request) saveAs(name string) {
	r.w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": name}))
}

// A handler returns an error, if it has written nothing, or else the answer: one of
// the types below, nil if it has written the answer itself, or a value to send as JSON.
type handler func(*request) (any, error)

type (
	text        string
	redirection string
	created     struct{ value any }
	download    struct {
		contentType string
		stream      query.Stream
	}
)

func (s *Server) respond(r *request, answer any) error {
	switch answer := answer.(type) {
	case nil:
	case text:
		send(r.w, http.StatusOK, "text/plain; charset=utf-8", []byte(answer))
	case redirection:
		r.w.Header().Set("Cache-Control", "no-store")
		r.w.Header().Set("Referrer-Policy", "no-referrer")
		http.Redirect(r.w, r.Request, string(answer), http.StatusSeeOther)
	case created: // the change is made, so its answer does not wait for room
		body, err := json.Marshal(answer.value)
		if err != nil {
			return err
		}
		send(r.w, http.StatusCreated, typeJSON, append(body, '\n'))
	case download:
		return sendStream(r.w, answer.contentType, s.whileAllowed(r, answer.stream))
	default:
		body, err := json.Marshal(answer)
		if err != nil {
			return err
		}
		return sendStream(r.w, typeJSON, func(out io.Writer) error {
			_, err := out.Write(append(body, '\n'))
			return err
		})
	}
	return nil
}
