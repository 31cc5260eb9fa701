package gate_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"

	"github.com/chapd/chapd/evidence/gate"
	"github.com/chapd/chapd/log/jwk"
	"github.com/chapd/chapd/rpc/client"
)

// A refund above 2000 would wait for Ann. These calls need no review, and so no server.
func Example() {
	policy, err := gate.ParsePolicy("policy.cedar", []byte(`
		permit (principal, action, resource == Tool::"refund")
		when { context.arguments.amount_minor <= 2000 || context.approved };`))
	if err != nil {
		log.Fatal(err)
	}
	dir, err := os.MkdirTemp("", "evidence")
	if err != nil {
		log.Fatal(err)
	}
	key := jwk.Generate()
	g, err := gate.Open(gate.Config{
		Client:      &client.Client{Server: "<the URL of chapd>", Workspace: "shop", As: "agent:refund-bot", Key: &key},
		Policy:      policy,
		Reviewers:   []string{"human:ann@example.org"},
		EvidenceDir: dir,
		Logger:      slog.New(slog.DiscardHandler),
	})
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	defer g.Close()

	for _, tool := range []string{"refund", "close_account"} {
		call := gate.Call{Tool: tool, Arguments: []byte(`{"amount_minor": 1500}`)}
		err := g.Run(context.Background(), call, func(_ context.Context, grant gate.Grant) error {
			fmt.Println("running", tool, grant.Arguments)
			return nil
		})
		if err != nil {
			fmt.Println(err)
		}
	}
	// Output:
	// running refund {"amount_minor":1500}
	// the call did not run: the policy does not permit it
}
