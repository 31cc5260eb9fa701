package rpc

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/chapd/chapd/coordinator/store"
)

const (
	// eventGap gathers a busy log's entries into fewer queries.
	eventGap = 20 * time.Millisecond
	// A reader more than eventBacklog entries behind takes one of a few places to catch up.
	eventBacklog = 32
	eventChunk   = 2000

	lastEventID = "Last-Event-ID"
	typeEvents  = "text/event-stream"
	retryField  = "retry: 1000\n"
)

func isEventSource(r *http.Request) bool {
	return r.Pattern == eventsRoute && strings.Contains(r.Header.Get("Accept"), typeEvents)
}

// events streams the log. It ends at any fault: the client resumes from the last id that it saw.
func (s *Server) events(r *request) (any, error) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(s.draining, cancel)()
	grown, unwatch := s.reader.Watch(r.workspace)
	defer unwatch()
	readSize := inTurn(r, func() (int64, error) { return s.reader.Size(r.Context(), r.workspace) })
	size, err := readSize()
	if err != nil {
		return nil, err
	}
	q, name := &r.query, "after"
	if last := r.Header.Get(lastEventID); last != "" {
		name = lastEventID
		q.Set(name, last)
	}
	last := q.number(name, size-1, -1)
	q.check(last < size,
		"the log ends at seq %d, before the last event seen: it may have been restored from a backup", size-1)
	if q.err != nil {
		return nil, q.err
	}
	w := r.w
	setHeaders(w, typeEvents).Set("X-Accel-Buffering", "no")
	control, heartbeat := http.NewResponseController(w), time.NewTicker(store.TokenFreshness)
	defer heartbeat.Stop()
	if _, err = io.WriteString(w, retryField); err == nil {
		err = writePosition(w, last)
	}
	for next := last + 1; err == nil && control.Flush() == nil; {
		if next < size {
			to := min(size, next+eventChunk)
			next, err = to, s.writeEvents(ctx, w, r, next, to)
		} else {
			select {
			case <-grown:
				time.Sleep(eventGap)
				size, err = readSize()
			case <-heartbeat.C:
				_, err = io.WriteString(w, ":\n\n")
			case <-ctx.Done():
				return nil, nil
			}
		}
		if err == nil {
			_, err = s.auth.Check(ctx, r.credential)
		}
	}
	return nil, nil
}

// writePosition sends an id with no data. That is no event, but a client resumes from it.
func writePosition(w io.Writer, seq int64) error {
	_, err := fmt.Fprintf(w, "id: %d\n\n", seq)
	return err
}

// writeEvents relies on canonical JSON holding no line break.
func (s *Server) writeEvents(ctx context.Context, w io.Writer, r *request, from, to int64) error {
	if to-from > eventBacklog {
		if err := s.budgets.catchUps.Take(ctx, r.holder(), 1); err != nil {
			return err
		}
		defer s.budgets.catchUps.Give(r.holder(), 1)
	}
	var event []byte
	last := from - 1
	for e, err := range s.reader.Events(ctx, r.scope(), from, to) {
		if err != nil {
			return err
		}
		event = append(e.AppendJSON(fmt.Appendf(event[:0], "id: %d\ndata: ", e.Seq)), "\n\n"...)
		if _, err := w.Write(event); err != nil {
			return err
		}
		last = e.Seq
	}
	if last < to-1 { // so that a client does not resume before entries that are not its own
		return writePosition(w, to-1)
	}
	return nil
}
