package gate_test

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/evidence/gate"
	"github.com/chapd/chapd/evidence/trace"
	"github.com/chapd/chapd/internal/testkit/chapdtest"
	"github.com/chapd/chapd/internal/testkit/pgtest"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/log/jwk"
	"github.com/chapd/chapd/rpc/client"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

const (
	bot, ann, bob, eve = "agent:bot", "human:ann", "human:bob", "human:eve"
	// Refunds need review, and none may pass 10,000.
	policy = `permit (principal, action, resource) when { context.approved && context.arguments.amount <= 10000 };`
	draft  = `{"arguments":{"amount":9000},"tool":"refund"}`
)

var (
	withDigest = fmt.Sprintf(`,"approved_artefact_digest":%q`, log.Digest([]byte(draft)))
	workspaces atomic.Int64
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A scene is a workspace of its own, and a gate's settings for it.
type scene struct {
	t       *testing.T
	members map[string]*client.Client
	// operator holds the admin token.
	operator *client.Client
	config   gate.Config
	gate     *gate.Gate
	// approvers are those of the last call that ran.
	approvers []string
	// tamper, if set, makes the coordinator lie to the gate.
	tamper atomic.Pointer[func(request, answer string) string]
}

func newScene(t *testing.T, server *chapdtest.Server, settings string) *scene {
	s := &scene{t: t, members: map[string]*client.Client{}}
	workspace := fmt.Sprint("w", workspaces.Add(1))
	s.operator = server.Client(workspace, "")
	s.manage("workspace.create", settings)
	s.operator.As = chap.Operator
	for _, uri := range []string{ann, bob, eve, bot} {
		s.members[uri] = server.Client(workspace, uri)
		s.members[uri].Key = new(jwk.Generate())
		_, err := s.members[uri].Join(t.Context())
		must(t, err)
	}
	p, err := gate.ParsePolicy("policy.cedar", []byte(policy))
	must(t, err)
	own := *s.members[bot]
	own.HTTP = &http.Client{Transport: s}
	s.config = gate.Config{
		Client: &own, Policy: p, Reviewers: []string{ann, bob}, EvidenceDir: t.TempDir(),
		Timeout: time.Minute, Logger: slog.New(slog.DiscardHandler),
	}
	return s
}

func (s *scene) manage(method, params string) {
	s.t.Helper()
	must(s.t, s.operator.Call(s.t.Context(), method, jsontext.Value("{"+params+"}"), nil))
}

func (s *scene) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	request := []byte(r.URL.Path)
	if r.Body != nil {
		request, _ = io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(request))
	}
	if s.tamper.Load() != nil && r.URL.Query().Has("wait") {
		r.URL.RawQuery = "" // a liar does not wait for the decision
	}
	response, err := http.DefaultTransport.RoundTrip(r)
	if tamper := s.tamper.Load(); err == nil && tamper != nil {
		answer, _ := io.ReadAll(response.Body)
		response.Body.Close()
		told := (*tamper)(string(request), string(answer))
		if told == "" {
			return nil, io.ErrUnexpectedEOF
		}
		response.Body = io.NopCloser(strings.NewReader(told))
	}
	return response, err
}

// after changes the answers to the requests that hold some text. An empty answer is lost.
func (s *scene) after(text string, change func(answer string) string) {
	s.tamper.Store(new(func(request, answer string) string {
		if strings.Contains(request, text) {
			return change(answer)
		}
		return answer
	}))
}

func (s *scene) lie(about, truth, lie string) {
	s.after(about, func(answer string) string { return strings.ReplaceAll(answer, truth, lie) })
}

func (s *scene) pinKeys() {
	s.config.ReviewerKeys = map[string]jwk.Set{ann: {s.members[ann].Key.Public()}, bob: {s.members[bob].Key.Public()}}
}

func (s *scene) try(from, method, task, more string) error {
	return s.members[from].Call(s.t.Context(), method, jsontext.Value(fmt.Sprintf(`{"task_id":%q%s}`, task, more)), nil)
}

func (s *scene) send(from, method, task, more string) {
	s.t.Helper()
	must(s.t, s.try(from, method, task, more))
}

func (s *scene) approve(task string) { s.send(ann, "decide.approve", task, withDigest) }

func (s *scene) edit(path, value string) func(string) {
	return func(task string) {
		s.send(ann, "decide.override", task,
			fmt.Sprintf(`,"rationale":"r","diff":[{"op":"add","path":%q,"value":%s}]%s`, path, value, withDigest))
	}
}

// refund has the draft decided, and returns the arguments that ran, or the denial's reason and text.
func (s *scene) refund(decide func(task string)) (outcome string) {
	if s.gate == nil {
		var err error
		s.gate, err = gate.Open(s.config)
		must(s.t, err)
		s.t.Cleanup(func() { must(s.t, s.gate.Close()) })
	}
	call := gate.Call{Tool: "refund", Arguments: []byte(`{"amount":9000}`), Held: func(task string) {
		if task != "" {
			decide(task)
		}
	}}
	err := s.gate.Run(s.t.Context(), call, func(_ context.Context, grant gate.Grant) error {
		s.approvers = grant.Approvers
		outcome += "ran " + string(grant.Arguments)
		return nil
	})
	if denial, ok := errors.AsType[*gate.Denial](err); ok && outcome == "" {
		return denial.Reason + ": " + denial.Error()
	}
	must(s.t, err)
	return outcome
}

func TestWhatCountsAsAnApproval(t *testing.T) {
	const (
		ran     = `ran {"amount":9000}`
		control = `"profiles":["core/1.0","review/1.0","control/1.0"]`
		modes   = `"profiles":["core/1.0","review/1.0","modes/1.0"]`
	)
	server := chapdtest.Serve(t)
	for _, c := range []struct {
		name, settings, reason, detail string
		play                           func(*scene) string
	}{
		{"a quorum", `"review_rule":"quorum:2"`, ran, "", func(s *scene) string {
			return s.refund(func(task string) { s.approve(task); s.send(bob, "decide.approve", task, "") })
		}},
		{"a review that the workspace's mode opens", modes, ran, "",
			func(s *scene) string { return s.refund(s.approve) }},
		{"a weaker rule than the gate's", modes, "approval_invalid", "is not met", func(s *scene) string {
			s.config.Rule = "all_approve"
			return s.refund(s.approve)
		}},
		{"another draft under the same task", "", "approval_invalid", "another draft", func(s *scene) string {
			return s.refund(func(task string) {
				s.send(bot, "task.update", task, `,"state":"in_progress"`)
				s.send(bot, "review.request", task,
					`,"to":"human:ann","artefact":{"arguments":{"amount":1},"tool":"refund"}`)
				other := log.Digest([]byte(`{"arguments":{"amount":1},"tool":"refund"}`))
				s.send(ann, "decide.approve", task, fmt.Sprintf(`,"approved_artefact_digest":%q`, other))
			})
		}},
		{"a round that an admin opens after a rejection", "", "approval_invalid", "not by the gate",
			func(s *scene) string {
				s.manage("workspace.set_role", `"uri":"human:eve","role":"admin"`)
				return s.refund(func(task string) {
					s.send(bob, "decide.reject", task, `,"request_revision":true`)
					s.send(eve, "review.request", task, `,"to":"human:ann","artefact":`+draft)
					s.approve(task)
				})
			}},
		{"a review that the server finds expired", "", "review_timeout", "deadline", func(s *scene) string {
			return s.refund(func(task string) {
				soon := log.FormatTime(time.Now().Add(200 * time.Millisecond))
				s.send(ann, "review.request", task,
					fmt.Sprintf(`,"to":"human:ann","deadline":%q,"artefact":%s`, soon, draft))
			})
		}},
		{"an abstention", "", "review_rejected", "abstained", func(s *scene) string {
			return s.refund(func(task string) { s.send(ann, "abstain.declare", task, `,"reason":"not mine"`) })
		}},

		{"a view that calls a rejection an approval", "", "approval_invalid", "rejected", func(s *scene) string {
			s.lie("/api/tasks/", `"declined"`, `"completed"`)
			return s.refund(func(task string) { s.send(ann, "decide.reject", task, "") })
		}},
		{"a view that calls half a quorum complete", "", "approval_invalid", "was not met", func(s *scene) string {
			s.config.Rule = "quorum:2"
			s.after("/api/tasks/", func(string) string { return `{"state":"completed"}` })
			return s.refund(func(task string) {
				s.approve(task)
				s.approve(task)
			})
		}},
		{"a view and a result that misstate an edit", "", `ran {"amount":4500}`, "", func(s *scene) string {
			s.lie("/api/", `"amount":4500`, `"amount":9999`)
			return s.refund(s.edit("/arguments/amount", "4500"))
		}},
		{"a claim that cites another entry", "", "approval_invalid", "cites another decision", func(s *scene) string {
			s.lie("approval.claim", `"audit/`, `"audit/1`)
			return s.refund(s.approve)
		}},

		{"an edit that the policy forbids", "", "edit_refused", "does not permit",
			func(s *scene) string { return s.refund(s.edit("/arguments/amount", "10001")) }},
		{"an edit of the tool", "", "edit_refused", "only the arguments",
			func(s *scene) string { return s.refund(s.edit("/tool", `"wipe"`)) }},
		{"an edit beside the arguments", "", "edit_refused", "only the arguments",
			func(s *scene) string { return s.refund(s.edit("/note", "1")) }},
		{"an edit with colliding keys", "", "edit_refused", "only in case",
			func(s *scene) string { return s.refund(s.edit("/arguments/AMOUNT", "99999")) }},
		{"an edit that writes JSON in a wrapper", "", "edit_refused", "wrapped number", func(s *scene) string {
			return s.refund(s.edit("/arguments/x", `{"$number":"1,\"y\":2"}`))
		}},
		{"an edit that would run under another digest", "", "edit_refused", "small whole number",
			func(s *scene) string {
				return s.refund(s.edit("/arguments/amount", `{"$number":"5"}`))
			}},

		{"a coordinator that lowers the rule", `"review_rule":"quorum:2"`, "approval_invalid", "is not met",
			func(s *scene) string {
				s.pinKeys()
				s.config.Rule = "quorum:2"
				s.tamper.Store(new(func(_, answer string) string {
					return strings.NewReplacer(`"quorum:2"`, `"any_one_approves"`, `"review_requested"`,
						`"completed"`).Replace(answer)
				}))
				return s.refund(s.approve)
			}},
		{"a pinned key", "", ran, "", func(s *scene) string { s.pinKeys(); return s.refund(s.approve) }},
		{"a pinned key in a signed workspace", `"profiles":["core/1.0","review/1.0","security-signed/1.0"]`,
			`ran {"amount":5}`, "", func(s *scene) string {
				s.pinKeys()
				return s.refund(s.edit("/arguments/amount", "5"))
			}},
		{"no signature", "", "approval_invalid", "did not sign the decision", func(s *scene) string {
			s.pinKeys()
			s.members[ann].Key = nil
			return s.refund(s.approve)
		}},
		{"another reviewer's key", "", "approval_invalid", "pinned key", func(s *scene) string {
			s.pinKeys()
			s.members[ann].Key = s.members[bob].Key
			return s.refund(s.approve)
		}},
		{"a signature that names no draft", "", "approval_invalid", "does not name the draft", func(s *scene) string {
			s.pinKeys()
			return s.refund(func(task string) { s.send(ann, "decide.approve", task, "") })
		}},
		{"a signed approval of the same draft in an earlier task", "", "approval_invalid", "no open review",
			func(s *scene) string {
				s.pinKeys()
				var earlier string
				s.after("/api/entries", func(answer string) string {
					if earlier == "" {
						earlier = answer
					}
					return earlier
				})
				s.refund(s.approve)
				return s.refund(s.approve)
			}},
		{"entries of another workspace", "", "approval_invalid", "no open review", func(s *scene) string {
			s.lie("/api/entries", `"workspace":"w`, `"workspace":"x`)
			return s.refund(s.approve)
		}},

		{"a paused workspace", control, "claim_failed", "paused", func(s *scene) string {
			return s.refund(func(task string) {
				s.approve(task)
				s.send(ann, "control.pause", task,
					`,"scope":"workspace"`)
			})
		}},
		{"entries whose answer is lost once", "", ran, "", func(s *scene) string {
			s.after("/api/entries", func(string) string { s.tamper.Store(nil); return "" })
			return s.refund(s.approve)
		}},
		{"a claim whose answer is lost once", "", ran, "", func(s *scene) string {
			s.after("approval.claim", func(string) string { s.tamper.Store(nil); return "" })
			return s.refund(s.approve)
		}},
		{"an approval that another worker has claimed", "", "claim_failed", "was claimed", func(s *scene) string {
			return s.refund(func(task string) {
				s.approve(task)
				s.send(bot, "approval.claim", task, strings.Replace(withDigest, "approved_artefact", "action", 1))
			})
		}},
		{"a task that this folder has spent", "", "evidence_unwritable", "exists", func(s *scene) string {
			return s.refund(func(task string) {
				must(s.t, os.WriteFile(filepath.Join(s.config.EvidenceDir, "actions", task+".json"), nil, 0o600))
				s.approve(task)
			})
		}},
		{"no place for the receipt", "", "evidence_unwritable", "deleted", func(s *scene) string {
			return s.refund(func(task string) {
				must(s.t, os.Remove(filepath.Join(s.config.EvidenceDir, "receipts.jsonl")))
				s.approve(task)
			})
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			if got := c.play(newScene(t, server, c.settings)); !strings.HasPrefix(got, c.reason) ||
				!strings.Contains(got, c.detail) {
				t.Errorf("got %s\nwant %s … %s", got, c.reason, c.detail)
			}
		})
	}
}

func TestSettingsThatAreRefused(t *testing.T) {
	p, err := gate.ParsePolicy("policy.cedar", []byte(policy))
	must(t, err)
	annKeys := jwk.Set{jwk.Generate().Public()}
	p256, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	for want, spoil := range map[string]func(*gate.Config){
		"a workspace and a key":  func(c *gate.Config) { c.Client.Key = nil },
		"and an evidence folder": func(c *gate.Config) { c.EvidenceDir = "" },
		"not a participant":      func(c *gate.Config) { c.Client.As = "bot" },
		"other than the caller":  func(c *gate.Config) { c.Client.As = ann },
		"negative":               func(c *gate.Config) { c.Timeout = -1 },
		"than the 1 given":       func(c *gate.Config) { c.Rule, c.Reviewers = "quorum:2", []string{ann, ann} },
		"or a group":             func(c *gate.Config) { c.Reviewers = []string{"workspace:w"} },
		"who are named":          func(c *gate.Config) { c.Rule, c.Reviewers = "all_approve", []string{finance} },
		"is not a reviewer": func(c *gate.Config) {
			c.Reviewers, c.ReviewerKeys = []string{finance}, map[string]jwk.Set{"agent:pal": annKeys}
		},
		"is an Ed25519 key": func(c *gate.Config) {
			c.ReviewerKeys = map[string]jwk.Set{ann: annKeys, bob: {{Public: p256.Public()}}}
		},
		"the same key": func(c *gate.Config) { c.ReviewerKeys = map[string]jwk.Set{ann: annKeys, bob: annKeys} },
	} {
		config := gate.Config{
			Client: &client.Client{Server: "none", Workspace: "w", As: bot, Key: new(jwk.Generate())},
			Policy: p, Reviewers: []string{ann, bob}, EvidenceDir: t.TempDir(),
		}
		spoil(&config)
		if _, err := gate.Open(config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestClaims(t *testing.T) {
	server := chapdtest.Serve(t)
	claim := func(action string) string { return fmt.Sprintf(`,"action_digest":%q`, log.Digest([]byte(action))) }

	t.Run("of the gate and two other workers, one wins", func(t *testing.T) {
		s := newScene(t, server, "")
		var workers sync.WaitGroup
		var same, other error
		outcome := s.refund(func(task string) {
			s.approve(task)
			workers.Go(func() { same = s.try(bot, "approval.claim", task, claim(draft)) })
			workers.Go(func() {
				other = s.try(bot, "approval.claim", task, claim(`{"arguments":{"amount":1},"tool":"refund"}`))
			})
		})
		workers.Wait()
		gateWon := strings.HasPrefix(outcome, "ran") && client.Refused(same, chap.CodeClaimed)
		workerWon := strings.HasPrefix(outcome, "claim_failed") && same == nil
		if gateWon == workerWon || !client.Refused(other, chap.CodeDigestMismatch) {
			t.Errorf("the gate: %s; the same call: %v; another call: %v", outcome, same, other)
		}
	})

	t.Run("an agent that approves another's task and takes it over has no claim", func(t *testing.T) {
		s := newScene(t, server, `"profiles":["core/1.0","review/1.0","handoff/1.0"]`)
		const other = "agent:other"
		s.members[other] = server.Client(s.config.Client.Workspace, other)
		_, err := s.members[other].Join(t.Context())
		must(t, err)
		var task struct {
			ID string `json:"task_id"`
		}
		var handoff struct {
			ID string `json:"handoff_id"`
		}
		must(t, s.members[bot].Call(t.Context(), "task.create",
			jsontext.Value(`{"kind":"k","input":null,"assignee":"agent:other"}`), &task))
		s.send(other, "review.request", task.ID, `,"to":"agent:bot","artefact":`+draft)
		must(t, s.members[other].Call(t.Context(), "handoff.propose",
			jsontext.Value(fmt.Sprintf(`{"to":"agent:bot","tasks":[{"task_id":%q}]}`, task.ID)), &handoff))
		must(t, s.members[bot].Call(t.Context(), "handoff.accept", handoff, nil))
		s.send(bot, "decide.approve", task.ID, withDigest)
		for who, code := range map[string]int64{bot: chap.CodeNotAuthorised, other: chap.CodeNotReviewable} {
			if err := s.try(who, "approval.claim", task.ID, claim(draft)); !client.Refused(err, code) {
				t.Errorf("%s claims: %v, want %d", who, err, code)
			}
		}

		view, err := s.members[bot].Task(t.Context(), task.ID)
		must(t, err)
		key, keyFile := *s.members[bot].Key, filepath.Join(t.TempDir(), "key.jwk")
		public, err := key.Public().MarshalJSON()
		must(t, err)
		must(t, os.WriteFile(keyFile, public, 0o600))
		record, err := trace.Sign(trace.Execution{References: []log.Reference{*view.Reference}}, key)
		must(t, err)
		result := chapdtest.Run(t, string(record), "verify", "approval", "-", "--json", "--key", keyFile, "--resolver",
			view.Reference.Resolver)
		if result.Status != 1 || !strings.Contains(result.Stdout, `"review_completed":false`) {
			t.Errorf("the verifier: %+v", result)
		}
	})
}
