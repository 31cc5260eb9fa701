package client_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/sourcegraph/jsonrpc2"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/internal/testkit/chapdtest"
	"github.com/chapd/chapd/internal/testkit/pgtest"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/log/jwk"
	"github.com/chapd/chapd/rpc/client"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

type object = map[string]any

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// shop starts a server whose workspace has a reviewer and an agent.
func shop(t *testing.T) (server *chapdtest.Server, bot, ann *client.Client) {
	t.Parallel()
	server = chapdtest.Serve(t)
	return server, joined(t, server.Client("shop", "agent:bot")), joined(t, server.Client("shop", "human:ann"))
}

func joined(t testing.TB, c *client.Client) *client.Client {
	t.Helper()
	_, err := c.Join(t.Context())
	check(t, err)
	return c
}

func all[T any](t *testing.T, items iter.Seq2[T, error]) (list []T) {
	t.Helper()
	for item, err := range items {
		check(t, err)
		list = append(list, item)
	}
	return list
}

func newTask(input any) object {
	return object{"kind": "note", "assignee": "agent:bot", "input": input}
}

func wantStatus(t *testing.T, err error, status int) {
	t.Helper()
	if failure, ok := errors.AsType[*client.HTTPError](err); !ok || failure.Status != status {
		t.Errorf("want HTTP %d, got %v", status, err)
	}
}

func TestCallAndStream(t *testing.T) {
	_, bot, _ := shop(t)
	ctx := t.Context()
	var whole struct {
		Entries []log.Entry `json:"entries"`
	}
	var called jsontext.Value
	var streamed bytes.Buffer
	check(t, bot.Call(ctx, "task.create", newTask(object{"error": "<é>", "result": 1}), nil))
	check(t, bot.Call(ctx, "audit.read", nil, &called))
	check(t, bot.Stream(ctx, "audit.read", nil, jsontext.NewEncoder(&streamed)))
	check(t, json.Unmarshal(streamed.Bytes(), &whole))
	if check(t, called.Compact()); len(whole.Entries) != 3 || streamed.String() != string(called)+"\n" {
		t.Errorf("streamed %s, called %s", &streamed, called)
	}
	for code, err := range map[int64][]error{
		jsonrpc2.CodeMethodNotFound: {bot.Call(ctx, "no.such", nil, nil), bot.Stream(ctx, "no.such", nil, jsontext.NewEncoder(io.Discard))},
		jsonrpc2.CodeInvalidParams:  {bot.Call(ctx, "task.create", newTask(0.5), nil), bot.Call(ctx, "task.create", []int{1}, nil)},
	} {
		if !client.Refused(err[0], code) || !client.Refused(err[1], code) {
			t.Errorf("want code %d, got %v", code, err)
		}
	}
	_, err := bot.Task(ctx, "tsk_none")
	wantStatus(t, err, http.StatusNotFound)
}

func TestSocket(t *testing.T) {
	for _, profiles := range [][]string{{"core/1.0"}, {"core/1.0", "security-signed/1.0"}} {
		t.Run(profiles[len(profiles)-1], func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			server := chapdtest.Serve(t)
			bot, signed := server.Client("shop", "agent:bot"), len(profiles) > 1
			check(t, server.Client("shop", "").Call(ctx, "workspace.create", object{"profiles": profiles}, nil))
			if signed {
				bot.Key = new(jwk.Generate())
			}
			conn, err := joined(t, bot).Dial(ctx)
			check(t, err)
			defer conn.Close()

			// Escaped as the first version of package json does, this would pass the size limit.
			inputs := []string{strings.Repeat("<", 300_000), "\u2028&é", "a", "b"}
			var calls sync.WaitGroup
			for _, input := range inputs {
				calls.Go(func() {
					var created struct {
						ID string `json:"task_id"`
					}
					err := conn.Call(ctx, "task.create", newTask(input), &created)
					if task, failure := bot.Task(ctx, created.ID); err != nil || failure != nil ||
						string(task.Input) != `"`+input+`"` {
						t.Errorf("%.10q: %v, %v", input, err, failure)
					}
				})
			}
			calls.Wait()
			if err := conn.Call(ctx, "task.create", newTask(strings.Repeat("x", chap.MaxCallBytes)),
				nil); !errors.As(err, new(*client.Refusal)) {
				t.Errorf("a call past the limit: %v", err)
			}
			if err := conn.Call(ctx, "no.such", nil, nil); !client.Refused(err, jsonrpc2.CodeMethodNotFound) {
				t.Errorf("an unknown method: %v", err)
			}
			if err := server.Client("shop", "agent:bot").Call(ctx, "task.create", newTask(1),
				nil); signed != client.Refused(err, chap.CodeBadSignature) {
				t.Errorf("an unsigned call: %v", err)
			}
		})
	}
}

func TestTokens(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), chapdtest.Serve(t, "--auth", "token")
	admin := server.Client("shop", "")
	check(t, admin.Call(ctx, "workspace.create", nil, nil))
	token, err := admin.CreateToken(ctx, chap.Token{Participant: "agent:bot"})
	check(t, err)
	bot := joined(t, &client.Client{Server: server.URL, Workspace: "shop", As: "agent:bot",
		Token: token.Secret + "\r\n"})
	if who, err := bot.WhoAmI(ctx); err != nil ||
		who != (client.Identity{Role: "participant", Workspace: "shop", Participant: "agent:bot"}) {
		t.Errorf("WhoAmI: %+v, %v", who, err)
	}
	conn, err := bot.Dial(ctx)
	check(t, err)
	defer conn.Close()
	check(t, conn.Call(ctx, "task.create", newTask(1), nil))
	_, err = admin.RevokeToken(ctx, token.ID)
	check(t, err)
	if tokens, err := admin.Tokens(ctx); err != nil || len(tokens) != 1 || tokens[0].Revoked.IsZero() ||
		tokens[0].Secret != "" {
		t.Errorf("Tokens: %+v, %v", tokens, err)
	}
	bot.Token = "wrong"
	_, err = bot.Dial(ctx)
	wantStatus(t, err, http.StatusUnauthorized)
	_, err = bot.Wait(ctx, "tsk_any")
	wantStatus(t, err, http.StatusUnauthorized)
}

type transport func(*http.Request) (*http.Response, error)

func (f transport) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestWriteTakesEffectOnce(t *testing.T) {
	_, bot, ann := shop(t)
	attempts := 0
	bot.HTTP = &http.Client{Transport: transport(func(r *http.Request) (*http.Response, error) {
		answer := httptest.NewRecorder()
		switch attempts++; attempts {
		case 1:
			answer.WriteHeader(http.StatusServiceUnavailable)
		case 2:
			fmt.Fprint(answer, `{"error":{"code":-32603,"message":"store"}}`)
		case 3: // the call takes effect, and its answer is lost
			response, err := http.DefaultTransport.RoundTrip(r)
			check(t, err)
			return nil, errors.Join(io.ErrUnexpectedEOF, response.Body.Close())
		default:
			return http.DefaultTransport.RoundTrip(r)
		}
		return answer.Result(), nil
	})}
	var result struct {
		Replayed bool `json:"replayed"`
	}
	check(t, bot.Write(t.Context(), "task.create", newTask(1), &result))
	if tasks := all(t, ann.Tasks(t.Context(), client.TaskFilter{})); len(tasks) != 1 || attempts != 4 ||
		!result.Replayed {
		t.Errorf("%d tasks after %d attempts, replayed: %v", len(tasks), attempts, result.Replayed)
	}
	if err := bot.Write(t.Context(), "task.create", nil, nil); !client.Refused(err, jsonrpc2.CodeInvalidParams) ||
		attempts != 5 {
		t.Errorf("a refusal was tried %d times: %v", attempts-4, err)
	}
}

func TestListsArePagedThrough(t *testing.T) {
	_, bot, _ := shop(t)
	const count = 260 // more than a page of tasks, and of entries
	var ids []string
	for i := range count {
		id, err := bot.Submit(t.Context(), client.Draft{Content: i})
		check(t, err)
		ids = append(ids, id)
	}
	var tasks, reviews []string
	for _, task := range slices.Backward(all(t,
		bot.Tasks(t.Context(), client.TaskFilter{Assignee: bot.As, State: "review_requested,paused"}))) {
		tasks = append(tasks, task.TaskID)
	}
	for _, review := range all(t, bot.Reviews(t.Context(), "human:ann", "")) {
		reviews = append(reviews, review.TaskID)
	}
	if !slices.Equal(tasks, ids) || !slices.Equal(reviews, ids) {
		t.Errorf("of %d, listed %d tasks and %d reviews, or out of order", count, len(tasks), len(reviews))
	}
	newest := all(t, bot.Entries(t.Context(), client.EntryFilter{NewestFirst: true}))
	slices.Reverse(newest)
	for _, entries := range [][]log.Entry{all(t, bot.Entries(t.Context(), client.EntryFilter{})), newest} {
		var chain log.Chain
		for _, entry := range entries {
			check(t, chain.Add(entry))
		}
		if chain.Size() != 2+2*count {
			t.Errorf("listed %d entries", chain.Size())
		}
	}
}

func TestFollowAcrossARestart(t *testing.T) {
	server, bot, _ := shop(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var chain log.Chain
	for entry, err := range bot.Follow(ctx, 0) {
		if err != nil {
			if !errors.Is(err, context.Canceled) || chain.Size() != 6 {
				t.Errorf("ended after %d entries: %v", chain.Size(), err)
			}
			return
		}
		check(t, chain.Add(entry))
		switch entry.Seq {
		case 2:
			server.Kill()
			server.Start()
			fallthrough
		case 0, 3, 4:
			check(t, bot.Write(ctx, "task.create", newTask("two\n\ndata: lines"), nil))
		case 5:
			cancel()
		}
	}
	t.Error("Follow ended without saying why")
}

func TestARotationCanBeSentAgain(t *testing.T) {
	t.Parallel()
	ann := chapdtest.Serve(t).Client("shop", "human:ann")
	check(t, ann.Call(t.Context(), "workspace.create", object{"profiles": []string{"core/1.0", "security-signed/1.0"}},
		nil))
	ann.Key = new(jwk.Generate())
	rotation := object{"old_kid": ann.Key.ID, "new_jwk": jwk.Generate().Public()}
	check(t, joined(t, ann).Write(t.Context(), "participant.rotate_key", rotation, nil))
	var again struct {
		Replayed bool `json:"replayed"`
	}
	if err := ann.Write(t.Context(), "participant.rotate_key", rotation, &again); err != nil || !again.Replayed {
		t.Errorf("the same rotation again: %+v, %v", again, err)
	}
}
