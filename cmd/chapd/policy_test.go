package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestThePolicyPage(t *testing.T) {
	output := newOperator(t).script(shellBlocks(t, "docs/policy.md", "## An example")...)
	wantInOrder(t, output,
		"large refunds: 2 from finance; after 30m also from leads; expires after 4h", "would change 0 of the latest 0",
		"Rules: 2", "Needs      refunds: 0 of 1 from support or finance",
		"Needs      large refunds: 0 of 2 from finance")
}

func TestTheErasurePage(t *testing.T) {
	output := newOperator(t).script(shellBlocks(t, "docs/erasure.md", "# Erasing personal data")...)
	wantInOrder(t, output, "the content of 2 entries", `"configured"`)
}

const twoRules = `rules:
  - name: all
    reviewers: [group:reviewers]

  - name: large
    when: context.draft.amount > 500
    reviewers: [human:ann]
`

func TestPolicyFilesAndTheirFaults(t *testing.T) {
	_, bot, ann := closedShop(t)
	for fault, file := range map[string]string{
		`line 8: rule "large": aprovals is not a key`:     twoRules + "    aprovals: 2\n",
		`line 8: rule "large": approvals is 2`:            twoRules + "    approvals: 2\n",
		`line 6: rule "large": when is not a Cedar`:       strings.Replace(twoRules, "> 500", ">", 1),
		`line 3: rule "all": reviewers.0 is group:x`:      strings.Replace(twoRules, "group:reviewers", "group:x", 1),
		`line 6: YAML gives a leading !`:                  strings.Replace(twoRules, "context.draft.amount > 500", "! context.draft.safe", 1),
		`"reviewers" already defined`:                     twoRules + "    reviewers: [human:bob]\n",
		`more than one document`:                          twoRules + "---\n" + twoRules,
		`indent with spaces`:                              strings.ReplaceAll(twoRules, "  - ", "\t- "),
		`line 1 has a Markdown fence`:                     "```yaml\n" + twoRules + "```\n",
		`line 2 has a Markdown fence or a no-break space`: strings.Replace(twoRules, "name: all", "name:\u00a0all", 1),
		`holds no policy`:                                 "# nothing\n",
	} {
		ann.expect(1, fault, file, "policy", "set", "-")
	}
	bot.expect(1, "-32011", twoRules, "policy", "set", "-")

	ann.expect(0, "Rules: 2", "\ufeff---\r\n"+strings.ReplaceAll(twoRules, "\n", "\r\n"), "policy", "set", "-")
	logged := ann.expect(0, "", "", "policy", "show", "--json").Stdout
	for _, file := range []string{logged, ann.expect(0, "name: large", "", "policy", "show").Stdout} {
		ann.expect(0, "Rules: 2", file, "policy", "set", "-")
		ann.expect(0, logged, "", "policy", "show", "--json")
	}
	ann.expect(0, "no policy now", "", "policy", "set", "--none")
	ann.expect(1, "has no policy", "", "policy", "show")
}

func TestTryingAPolicy(t *testing.T) {
	_, bot, ann := closedShop(t)
	bot.submit(`{"amount":5}`)
	large := bot.submit(`{"amount":900}`)
	renamed := strings.Replace(twoRules, "name: all", "name: everything", 1)
	printed := ann.expect(0, "would change 1 of the latest 2 drafts", renamed, "policy", "test", "-").Stdout
	wantInOrder(t, printed, large, "now:  everything: 1 from reviewers\n",
		"then: everything: 1 from reviewers; large: 1 from human:ann")
	ann.expect(0, "of the latest 1 drafts", renamed, "policy", "test", "-", "--last", "1")
	ann.expect(0, "everything: 1 from reviewers\n", "", "policy", "test", "--draft", `{"amount":900}`)
	ann.expect(1, `refused: rule "large"`, twoRules, "policy", "test", "-", "--draft", `{"amount":"900"}`)

	cedar := filepath.Join(t.TempDir(), "gate.cedar")
	const text = `permit (principal, action, resource == Tool::"pay") when { context.arguments.amount < 10 || context.approved };`
	if err := os.WriteFile(cedar, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	ann.expect(0, "with no review", "", "policy", "test", "--gate", cedar, "--kind", "pay", "--draft", `{"amount":5}`)
	ann.expect(0, "hold the call", "", "policy", "test", "--gate", cedar, "--kind", "pay", "--draft", `{"amount":50}`)
	ann.expect(1, "would deny", "", "policy", "test", "--gate", cedar, "--kind", "wipe", "--draft", `{}`)
}
