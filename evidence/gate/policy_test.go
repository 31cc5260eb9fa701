package gate

import (
	"strings"
	"testing"
)

// judge says what a policy makes of a call: run, review, deny, error or malformed.
func judge(t *testing.T, policy, tool, arguments string) string {
	t.Helper()
	p, err := ParsePolicy("policy.cedar", []byte(policy))
	if err != nil {
		t.Fatal(err)
	}
	switch judgement, err := p.Judge("agent:bot", tool, []byte(arguments)); {
	case err != nil && judgement.Draft == nil:
		return "malformed"
	case err != nil:
		return "error"
	case judgement.Verdict == Permit:
		return "run"
	default:
		return string(judgement.Verdict)
	}
}

func TestArgumentsInAPolicy(t *testing.T) {
	const all = "permit (principal, action, resource);"
	when := func(condition string) string {
		return "permit (principal, action, resource) when { " + condition + " };"
	}
	unless := func(condition string) string {
		return all + "forbid (principal, action, resource) when { " + condition + " };"
	}
	for policy, cases := range map[string]map[string]string{
		when("context.arguments.n <= 2000 || context.approved"): {
			`{"n":2000}`: "run", `{"n":2e3}`: "run", `{"n":2000.0}`: "run", `{"n":2001}`: "review",
			`{"n":9223372036854775807}`: "review", `{"n":18446744073709551617}`: "error",
			`{"n":2000.00000000000000000001}`: "error", `{"n":19.5}`: "error", `{"n":"1"}`: "error",
			`{"n":null}`: "error", `{}`: "error", ``: "error", `null`: "error", `{"N":1}`: "error",
			`{"n":1e999999999}`: "error", `{"n":1e-999999}`: "error",
		},
		when("context.arguments.id == 9007199254740993"):   {`{"id":9007199254740993}`: "run", `{"id":9007199254740992}`: "deny"},
		when(`context.arguments.rate == decimal("0.175")`): {`{"rate":0.175}`: "run", `{"rate":1750e-4}`: "run", `{"rate":0.17500001}`: "deny"},
		when(`context.rounded_up.n.lessThanOrEqual(decimal("0.2"))`): {
			`{"n":0.2}`: "run", `{"n":0.1999999}`: "run", `{"n":0}`: "run", `{"n":-3}`: "run", `{"n":1}`: "deny",
			`{"n":0.2000000000000000000001}`: "deny", `{"n":1e15}`: "error", `{"n":1844674407370955.1617}`: "error",
		},
		when(`context.rounded_down.n.greaterThanOrEqual(decimal("-1.5"))`): {
			`{"n":-1.5}`: "run", `{"n":-1.49999}`: "run", `{"n":-1.50001}`: "deny", `{"n":922337203685477.5807}`: "run",
		},
		when(`context.arguments.note == JSON::"null"`): {`{"note":null}`: "run", `{"note":"null"}`: "deny"},
		when(`context.arguments.who == principal`):     {`{"who":{"__entity":{"type":"Agent","id":"agent:bot"}}}`: "deny"},
		when(`context.arguments.ip.isLoopback()`):      {`{"ip":{"__extn":{"fn":"ip","arg":"127.0.0.1"}}}`: "error"},
		when(`context.approved`):                       {`{"approved":true}`: "review"},
		when(`context.arguments.to.tags.contains("a") && context.arguments.ok`): {
			`{"ok":true,"to":{"tags":["b","a",null,0.5]}}`: "run", `{"ok":true,"to":{"tags":[]}}`: "deny",
		},
		unless(`context.arguments.ids.contains(1)`): {
			`{"ids":[` + strings.Repeat("2,", 255) + `2]}`:           "run",
			`{"ids":[` + strings.Repeat("2,", 256) + `1]}`:           "error",
			`{"ids":[` + strings.Repeat(`"a",`, 999) + `1]}`:         "deny",
			`{"ids":[],"more":[` + strings.Repeat("2,", 999) + `1]}`: "run",
		},
		// Cedar itself would skip the forbid that fails, and allow.
		unless("context.arguments.n > 10"): {`{"n":1}`: "run", `{"n":11}`: "deny", `{"n":"11"}`: "error", `{}`: "error"},
		// A tool that reads doubles, or ignores case, would do what is forbidden.
		unless("context.arguments.n == 13"): {`{"n":14}`: "run", `{"n":13.000000000000000000001}`: "deny"},
		unless("context.arguments has skip"): {
			`{"other":1}`: "run", `{"skip":1}`: "deny", `{"SKIP":1}`: "deny", `{"ſKip":1}`: "deny",
			`{"skip":null}`: "deny",
		},
		unless(`context.arguments.mode == {"all": true}`): {`{"mode":{"ALL":true}}`: "deny", `{"mode":{"all":false}}`: "run"},
		all: {
			`{"a":1,"a":2}`: "malformed", `{"a":1,"A":2}`: "malformed", `{"x":[{"task":1,"taſK":2}]}`: "malformed",
			`{"n":{"$number":"1"}}`: "malformed", `[1]`: "malformed", `0.5`: "malformed", `{"a":"\ud800"}`: "malformed",
			`{} {}`: "malformed", strings.Repeat(`{"a":`, 70) + "1" + strings.Repeat("}", 70): "malformed",
			`{"a":{"b":1},"c":{"B":1}}`: "run", "{}" + strings.Repeat(" ", maxArgumentBytes): "malformed",
		},
	} {
		for arguments, want := range cases {
			if got := judge(t, policy, "tool", arguments); got != want {
				t.Errorf("%s\nwith %.80s: %s, want %s", policy, arguments, got, want)
			}
		}
	}
}

func TestToolNames(t *testing.T) {
	const policy = `permit (principal == Agent::"agent:bot", action == Action::"call", resource);
		forbid (principal, action, resource == Tool::"wipe");
		forbid (principal, action, resource) when { [Tool::"drop"].contains(resource) };`
	for tool, want := range map[string]string{
		"read": "run", "wipe": "deny", "WIPE": "deny", "Drop": "deny",
		"": "malformed", "wipe\u00a0": "malformed", "wipe\x00": "malformed", "\xff": "malformed",
		strings.Repeat("x", 257): "malformed",
	} {
		if got := judge(t, policy, tool, "{}"); got != want {
			t.Errorf("%.20q: %s, want %s", tool, got, want)
		}
	}
}

func TestPolicyFiles(t *testing.T) {
	const policy = "// lookups\r\npermit (principal, action, resource);\r\n"
	utf16 := "\xff\xfe" + strings.Join(strings.Split(policy, ""), "\x00") + "\x00"
	for _, saved := range []string{policy, "\ufeff" + policy, utf16} {
		if got := judge(t, saved, "tool", "{}"); got != "run" {
			t.Errorf("%q: %s", saved, got)
		}
	}
	const oldMac = "permit (principal, action, resource);\r// but\rforbid (principal, action, resource);\r"
	if got := judge(t, oldMac, "tool", "{}"); got != "deny" {
		t.Errorf("with carriage returns alone: %s", got)
	}
	for content, want := range map[string]string{
		"// nothing\n": "holds no policy", "\npermit (principal, action, resource)": "not a Cedar policy",
		strings.Repeat(" ", maxPolicyBytes+1): "larger than the limit",
	} {
		if _, err := ParsePolicy("p.cedar", []byte(content)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: %v, want %q", content, err, want)
		}
	}
}
