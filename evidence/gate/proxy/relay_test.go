package proxy_test

import (
	"bufio"
	"bytes"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/chapd/chapd/evidence/gate"
	"github.com/chapd/chapd/evidence/gate/proxy"
	"github.com/chapd/chapd/log/jwk"
	"github.com/chapd/chapd/rpc/client"
)

// A wire is a relay whose two ends the test plays, line by line.
type wire struct {
	t              *testing.T
	client, server *end
	evidence       string
	ended          chan error
}

type end struct {
	t   *testing.T
	in  *bufio.Reader
	out *os.File
}

func newEnd(t *testing.T) (*end, proxy.Peer) {
	from, out, err := os.Pipe()
	must(t, err)
	in, to, err := os.Pipe()
	must(t, err)
	must(t, in.SetReadDeadline(deadline()))
	t.Cleanup(func() { from.Close(); out.Close(); in.Close(); to.Close() })
	return &end{t, bufio.NewReader(in), out}, proxy.Peer{From: from, To: to}
}

func (e *end) say(line string) {
	e.t.Helper()
	_, err := io.WriteString(e.out, line+"\n")
	must(e.t, err)
}

// hears reads a line, which must hold each of the parts.
func (e *end) hears(parts ...string) string {
	e.t.Helper()
	line, err := e.in.ReadString('\n')
	must(e.t, err)
	for _, part := range parts {
		if !strings.Contains(line, part) {
			e.t.Fatalf("heard %swant %s", line, part)
		}
	}
	return strings.TrimSuffix(line, "\n")
}

func (e *end) hearsExactly(want string) {
	e.t.Helper()
	if got := e.hears(); got != want {
		e.t.Fatalf("heard %s\nwant  %s", got, want)
	}
}

// openGate opens the shop's gate. With no coordinator, c is nil.
func openGate(t testing.TB, c *client.Client, evidence string) *gate.Gate {
	if c == nil {
		c = &client.Client{Server: "none", Workspace: workspace, As: bot}
	}
	c.Key = new(jwk.Generate())
	policy, err := gate.ParsePolicy("policy.cedar", []byte(shopPolicy))
	must(t, err)
	g, err := gate.Open(gate.Config{Client: c, Policy: policy, Reviewers: []string{ann}, EvidenceDir: evidence,
		Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	t.Cleanup(func() { must(t, g.Close()) })
	return g
}

func newWire(t *testing.T, c *client.Client) *wire {
	w := &wire{t: t, evidence: t.TempDir(), ended: make(chan error, 1)}
	g := openGate(t, c, w.evidence)
	var client, server proxy.Peer
	w.client, client = newEnd(t)
	w.server, server = newEnd(t)
	go func() {
		w.ended <- proxy.Relay(t.Context(), g, client, server)
		close(w.ended)
	}()
	t.Cleanup(func() {
		w.server.out.Close()
		t.Log("the relay ended:", <-w.ended)
	})
	return w
}

// serverHeardNothing shows that the server's next line is one that is sent now.
func (w *wire) serverHeardNothing() {
	w.t.Helper()
	const marker = `{"jsonrpc":"2.0","method":"notifications/marker"}`
	w.client.say(marker)
	w.server.hearsExactly(marker)
}

func callLine(id, params string) string {
	return `{"jsonrpc":"2.0","id":` + id + `,"method":"tools/call","params":` + params + `}`
}

func TestAllElsePassesBothWays(t *testing.T) {
	w := newWire(t, nil)
	for _, step := range []struct {
		from, to *end
		line     string
	}{
		{w.client, w.server, `{"jsonrpc":"2.0","id":9007199254740993,"method":"initialize","params":{"protocolVersion":"2099-01-01","x":1.50}}`},
		{w.server, w.client, `{"result": {"new": "<é>"}, "id": 9007199254740993, "jsonrpc": "2.0"}`},
		{w.client, w.server, `{"jsonrpc":"2.0","method":"notifications/initialized"}`},
		{w.server, w.client, `{"jsonrpc":"2.0","id":"s1","method":"sampling/createMessage","params":{}}`},
		{w.client, w.server, `{"jsonrpc":"2.0","id":"s1","error":{"code":-1,"message":"no","data":[0.10]}}`},
		{w.client, w.server, `{"jsonrpc":"2.0","id":"s2","result":null}`},
		{w.server, w.client, `{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"?"}}`},
		{w.client, w.server, `{"jsonrpc":"2.0","id":2,"method":"resources/read","params":{"uri":"a"}}`},
		{w.client, w.server, `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":2}}`},
	} {
		step.from.say(step.line)
		step.to.hearsExactly(step.line)
	}
	w.server.say("Listening on stdio…\r\n{\"level\":\"info\"}\n\n" +
		`{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}` + "\r")
	w.client.hearsExactly(`{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}`)
}

func TestNoCallSlipsBy(t *testing.T) {
	w := newWire(t, nil)
	denials := 0
	for line, want := range map[string]string{
		callLine("1", `{"name":"close_account"}`):                                                            "does not permit",
		callLine("1", `{"name":"close_account","name":"lookup_order"}`):                                      "duplicate",
		callLine("1", `{"name":"lookup_order","Name":"close_account"}`):                                      "lower case",
		callLine("1", `{"name":"lookup_order","ARGUMENTſ":{}}`):                                              "lower case",
		callLine("1", `{"name":"refund","arguments":{"amount_minor":1,"amount_minor":9000}}`):                "duplicate",
		callLine("1", `{"name":"refund","arguments":{"amount_minor":1,"Amount_Minor":9000}}`):                "only in case",
		callLine("1", `{"name":"refund","arguments":"{\"amount_minor\":9000}"}`):                             "must be a JSON object",
		callLine("1", `{"name":"lookup_order","arguments":{"a":"`+"\xff"+`"}}`):                              "UTF-8",
		callLine("1", `["close_account"]`):                                                                   "must be an object",
		`{"jsonrpc":"2.0","id":1,"method":"tools/call"}`:                                                     "must be an object",
		`{"jsonrpc":"2.0","id":1,"method":"Tools/Call","params":{"name":"lookup_order"}}`:                    "exactly the method",
		`{"jsonrpc":"2.0","id":1,"method":"tools\/c\u0061ll","params":{"name":"close_account"}}`:             "does not permit",
		`{"jsonrpc":"2.0","id":1,"method":"ping","method":"tools/call","params":{"name":"close_account"}}`:   "does not permit",
		"[" + callLine("1", `{"name":"close_account"}`) + "]":                                                "does not permit",
		`{"jsonrpc":"2.0","method":"tools/call","params":{"name":"lookup_order"}}`:                           "",
		`{"jsonrpc":"2.0","id":null,"method":"tools/call","params":{"name":"lookup_order"}}`:                 "",
		`[{"jsonrpc":"2.0","method":"tools/call","params":{"name":"close_account"}}]`:                        "",
		`{"jsonrpc":"2.0","id":1,"method":"tools/call\u0000","params":{"name":"close_account"},"result":{}}`: "exactly the method",
	} {
		w.client.say(line)
		if denials++; want != "" {
			w.client.hears(`"isError":true`, want)
		}
		w.serverHeardNothing()
	}
	if got := receipts(t, w.evidence); len(got) != denials || strings.Contains(strings.Join(got, " "), "allow") {
		t.Errorf("receipts: %v, want %d denials", got, denials)
	}

	for line, code := range map[string]string{
		`{"jsonrpc":"2.0","method":"x"} ` + callLine("1", `{"name":"close_account"}`):                             "-32700",
		`{"id":1,"method":"tools/call","params":{"name":"close_account"}}`:                                        "-32600",
		`{"jsonrpc":"2.0","id":1,"method":["tools/call"]}`:                                                        "-32600",
		`{"method":"tools/call","params":{"name":"close_account"},"error":{}}`:                                    "-32600",
		"[[" + callLine("1", `{"name":"close_account"}`) + "]]":                                                   "-32600",
		`{"jsonrpc":"2.0","error":{},"id":1,"method":"tools/call","params":{"name":"close_account"},"jsonrpc":2}`: "-32600",
		"[]":                                    "-32600",
		"[" + strings.Repeat("1,", 1000) + "1]": "at most 1000",
	} {
		w.client.say(line)
		w.client.hears(code)
		w.serverHeardNothing()
	}

	for line, rebuilt := range map[string]string{
		`{"jsonrpc":"2.0","id":1,"method":"ping","Method":"tools/call"}`:                 `{"jsonrpc":"2.0","id":1,"method":"ping"}`,
		`{"jsonrpc":"2.0","id":2,"method":"tools/call","method":"ping"}`:                 `{"jsonrpc":"2.0","id":2,"method":"ping"}`,
		`{"jsonrpc":"2.0","id":3,"result":{},"METHOD":"tools/call","params":{"a":1}}`:    `{"jsonrpc":"2.0","id":3,"result":{}}`,
		`{"jsonrpc":"2.0","method":"x","params":[` + "\r" + callLine("4", "{}") + "\r]}": `{"jsonrpc":"2.0","method":"x","params":[` + callLine("4", "{}") + "]}",
	} {
		w.client.say(line)
		w.server.hearsExactly(rebuilt)
	}
}

func TestACallIsRebuiltAndItsReceiptComesFirst(t *testing.T) {
	w := newWire(t, nil)
	w.client.say(callLine(`"a"`, `{"_meta":{"k":1},"args":{"hidden":1}, "arguments": {"rate":0.1750, "id":18446744073709551617,"e":1E400,"note":null},"name":"lookup_order"}`))
	w.server.hearsExactly(callLine(`"a"`, `{"name":"lookup_order","arguments":{"e":1E400,"id":18446744073709551617,"note":null,"rate":0.1750},"_meta":{"k":1}}`))
	wantReceipts(t, w.evidence, "allow policy_permit")
	if text, _ := os.ReadFile(filepath.Join(w.evidence, "receipts.jsonl")); bytes.Contains(text, []byte("0.1750")) {
		t.Error("a receipt holds an argument")
	}
	w.client.say(`{"jsonrpc":"2.0","id":"a","method":"ping"}`)
	w.client.hears("still in progress")
	w.server.say(`{"jsonrpc":"2.0","id":"a","result":{"content":[],"n":1.10}}`)
	w.client.hearsExactly(`{"jsonrpc":"2.0","id":"a","result":{"content":[],"n":1.10}}`)
}

func TestABatchIsAnsweredAsOne(t *testing.T) {
	w := newWire(t, nil)
	w.client.say("[" + callLine("1", `{"name":"close_account"}`) + `,{"jsonrpc":"2.0","method":"x"},` +
		callLine("2", `{"name":"lookup_order"}`) + `,{"jsonrpc":"2.0","id":3,"method":"ping"}]`)
	w.server.hears(`"x"`)
	w.server.hears("lookup_order")
	w.server.hears("ping")
	w.server.say(`[{"jsonrpc":"2.0","id":3,"result":{}},{"jsonrpc":"2.0","id":2,"result":{"content":[]}}]`)
	w.client.hears(`[{"jsonrpc":"2.0","id":1,`, `"id":2,`, `"id":3,`)
}

func TestCallsKeepTheirOrderAndAreAnsweredAfterTheClientsLastLine(t *testing.T) {
	w := newWire(t, nil)
	const count = 20
	for i := range count {
		w.client.say(callLine(strconv.Itoa(i), `{"name":"lookup_order"}`))
	}
	w.client.out.Close()
	for i := range count {
		w.server.hears(`"id":` + strconv.Itoa(i) + ",")
	}
	if _, err := w.server.in.ReadByte(); err != io.EOF {
		t.Fatalf("the server's input was not closed: %v", err)
	}
	w.server.say(`{"jsonrpc":"2.0","id":7,"result":{}}`)
	w.client.hearsExactly(`{"jsonrpc":"2.0","id":7,"result":{}}`)
	w.server.out.Close()
	w.client.hears("did not answer")
	must(t, <-w.ended)
}

func TestAToolThatAsksForInputGoesOnUnderItsApproval(t *testing.T) {
	s := newShop(t)
	w := newWire(t, s.Client(workspace, bot))
	const refund = `"name":"refund","arguments":{"amount_minor":9000}`
	w.client.say(callLine("1", "{"+refund+`,"_meta":{"progressToken":7}}`))
	task := s.held()
	w.client.hearsExactly(`{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":7,"progress":0.000001,"message":"waiting for a person to review task ` + task + `"}}`)
	s.decide("decide.override", task,
		`"rationale":"half","diff":[{"op":"replace","path":"/arguments/amount_minor","value":4500}]`)
	w.server.hears("4500")
	w.server.say(`{"jsonrpc":"2.0","id":1,"result":{"resultType":"input_required","requestState":"s","inputRequests":{}}}`)
	for !strings.Contains(w.client.hears(), "input_required") {
		t.Log("more progress")
	}

	w.client.say(callLine("2", `{"name":"refund","arguments":{"amount_minor":9001},"requestState":"s"}`))
	s.decide("decide.reject", s.held(), `"comment":"other arguments"`)
	w.client.hears(`"id":2`, "other arguments")

	w.client.say(callLine("3", "{"+refund+`,"requestState":"s","inputResponses":{"q":{}}}`))
	w.server.hears(`"id":3`, "4500", `"inputResponses":{"q":{}}`)
	w.server.say(`{"jsonrpc":"2.0","id":3,"result":{"resultType":"complete","content":[]}}`)
	w.client.hears(`"id":3`, "edited this call")
	s.wantOutcome(task, "succeeded")

	w.client.say(callLine("4", "{"+refund+`,"requestState":"s"}`))
	s.held()
	w.serverHeardNothing()
}

func TestOnlyAKnownOutcomeIsReported(t *testing.T) {
	s := newShop(t)
	w := newWire(t, s.Client(workspace, bot))
	approved := func() string {
		w.client.say(callLine("1", `{"name":"refund","arguments":{"amount_minor":9000}}`))
		task := s.held()
		s.decide("decide.approve", task, "")
		w.server.hears("9000")
		return task
	}
	for answer, outcome := range map[string]string{
		`"result":{"content":[],"isError":true}`:      "failed",
		`"error":{"code":-32602,"message":"no"}`:      "failed",
		`"result":{"task":{"taskId":"t"}}`:            "unknown",
		`"result":{"resultType":"task","taskId":"t"}`: "unknown",
	} {
		task := approved()
		w.server.say(`{"jsonrpc":"2.0","id":1,` + answer + "}")
		w.client.hears(answer)
		s.wantOutcome(task, outcome)
	}

	cancelled := approved()
	w.client.say(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`)
	w.server.hears("notifications/cancelled")
	lost := approved()
	w.server.out.Close()
	w.client.hears("outcome is unknown")
	if err := <-w.ended; err == nil {
		t.Error("the server ended first, and that was no error")
	}
	for _, task := range []string{cancelled, lost} {
		s.wantOutcome(task, "unknown")
		_, err := os.Stat(filepath.Join(w.evidence, "records", task+".json"))
		must(t, err)
	}
}
