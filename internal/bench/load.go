package main

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/sync/errgroup"

	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/log/jwk"
)

const (
	agent    = "agent:refund-bot"
	reviewer = "human:reviewer@example.org"
)

var note = strings.Repeat("Parcel arrived damaged; photos attached. ", 8)

// A load is a run of review cycles. A cycle is three logged calls: task.create,
// review.request with a draft of about 400 bytes, and decide.approve with its digest.
type load struct {
	// servers are host:port; the clients are spread over them.
	servers    []string
	workspaces []string
	clients    int
	// The run ends after duration or after cycles, whichever is set.
	duration time.Duration
	cycles   int64
	// leaveOpen leaves the decision out.
	leaveOpen bool
	// key, if set, signs every call.
	key *jwk.PrivateKey
}

type figures struct {
	calls    int
	rate     float64 // calls a second
	p50, p99 time.Duration
}

// serial makes the id of every call, and the draft of every cycle, differ.
var serial atomic.Int64

// open creates the load's workspaces, each with an agent and a reviewer.
func (l load) open() error {
	c := &caller{server: l.servers[0]}
	defer c.hangUp()
	profiles, keys := `"core/1.0","review/1.0","audit-scitt/1.0"`, ""
	if l.key != nil {
		public, err := json.Marshal(l.key.Public())
		if err != nil {
			return err
		}
		profiles, keys = profiles+`,"security-signed/1.0"`, fmt.Sprintf(`,"jwks":{"keys":[%s]}`, public)
	}
	for _, workspace := range l.workspaces {
		_, created := c.call("workspace.create", `"workspace":%q,"profiles":[%s]`, workspace, profiles)
		_, agentJoined := c.call("participant.join", `"workspace":%q,"from":%q,"type":"agent","role":"drafter"%s`, workspace, agent, keys)
		_, humanJoined := c.call("participant.join", `"workspace":%q,"from":%q,"type":"human","role":"reviewer"%s`, workspace, reviewer, keys)
		if err := errors.Join(created, agentJoined, humanJoined); err != nil {
			return err
		}
	}
	return nil
}

func (l load) run(ctx context.Context) (figures, error) {
	var begun atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	callers, start := make([]*caller, l.clients), time.Now()
	for i := range callers {
		c := &caller{server: l.servers[i%len(l.servers)], key: l.key}
		callers[i] = c
		group.Go(func() error {
			defer c.hangUp()
			for n := begun.Add(1); n <= l.cycles || time.Since(start) < l.duration; n = begun.Add(1) {
				if err := cmp.Or(ctx.Err(), c.cycle(l.workspaces[int(n)%len(l.workspaces)], l.leaveOpen)); err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return figures{}, err
	}
	elapsed := time.Since(start)
	var all []time.Duration
	for _, c := range callers {
		all = append(all, c.latencies...)
	}
	slices.Sort(all)
	return figures{len(all), float64(len(all)) / elapsed.Seconds(), all[len(all)/2], all[len(all)*99/100]}, nil
}

// A caller is one keep-alive connection. It writes requests by hand, because it
// shares the processors with the server that it measures.
type caller struct {
	server    string
	key       *jwk.PrivateKey
	conn      net.Conn
	in        *bufio.Reader
	latencies []time.Duration
}

func (c *caller) cycle(workspace string, leaveOpen bool) error {
	n := serial.Add(1)
	task, err := c.call("task.create", `"workspace":%q,"from":%q,"assignee":%q,"kind":"refund","input":{"order":"%d"}`, workspace, agent, agent, n)
	if err != nil {
		return err
	}
	// The draft's keys are out of order, so the server has to canonicalise it.
	_, err = c.call("review.request", `"workspace":%q,"from":%q,"to":[%q],"task_id":%q,"artefact":{"order":"%d","note":"%s","action":"refund","amount_minor":%d}`,
		workspace, agent, reviewer, task.TaskID, n, note, n%100_000)
	if err != nil || leaveOpen {
		return err
	}
	digest := sha256.Sum256(fmt.Appendf(nil, `{"action":"refund","amount_minor":%d,"note":"%s","order":"%d"}`, n%100_000, note, n))
	decision, err := c.call("decide.approve", `"workspace":%q,"from":%q,"task_id":%q,"comment":"Within policy.","approved_artefact_digest":"sha256:%x"`,
		workspace, reviewer, task.TaskID, digest)
	if err == nil && decision.State != "completed" {
		return fmt.Errorf("decide.approve left the task %q", decision.State)
	}
	return err
}

type result struct {
	TaskID string `json:"task_id"`
	State  string `json:"state"`
}

func (c *caller) call(method, params string, args ...any) (_ *result, err error) {
	body := fmt.Appendf(nil, `{"jsonrpc":"2.0","id":"call-%d","method":%q,"params":{%s}}`, serial.Add(1), method, fmt.Sprintf(params, args...))
	if c.key != nil {
		if body, err = log.Canonical(body); err == nil {
			body, err = log.Sign(body, c.key.ID, c.key.Key)
		}
		if err != nil {
			return nil, err
		}
	}
	start := time.Now()
	raw, err := c.post(body)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", method, err)
	}
	var reply struct {
		Result *result `json:"result"`
	}
	if json.Unmarshal(raw, &reply) != nil || reply.Result == nil {
		return nil, fmt.Errorf("%s: %.300s", method, raw)
	}
	c.latencies = append(c.latencies, time.Since(start))
	return reply.Result, nil
}

func (c *caller) post(body []byte) (_ []byte, err error) {
	if c.conn == nil {
		if c.conn, err = net.DialTimeout("tcp", c.server, 5*time.Second); err != nil {
			return nil, err
		}
		c.in = bufio.NewReader(c.conn)
	}
	if err := c.conn.SetDeadline(time.Now().Add(20 * time.Second)); err != nil {
		return nil, err
	}
	if _, err := fmt.Fprintf(c.conn, "POST /chap HTTP/1.1\r\nHost: %s\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s",
		c.server, len(body), body); err != nil {
		return nil, err
	}
	response, err := http.ReadResponse(c.in, nil)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return io.ReadAll(response.Body)
}

func (c *caller) hangUp() {
	if c.conn != nil {
		c.conn.Close()
	}
}
