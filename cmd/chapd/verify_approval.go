package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/chapd/chapd/cmd/chapd/internal/progress"
	"github.com/chapd/chapd/evidence"
	"github.com/chapd/chapd/evidence/audit"
	"github.com/chapd/chapd/evidence/trace"
	"github.com/chapd/chapd/internal/textfile"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/log/jwk"
	"github.com/chapd/chapd/log/proof"
	"github.com/chapd/chapd/rpc/client"
)

// As in checkpointFlags, the flags that ask for a check are pointers.
type verifyApprovalCommand struct {
	Record string `arg:"" help:"A TRACE record; - is standard input."`
	Key    string `required:"" placeholder:"FILE" help:"The pinned keys that may sign records: a JWK, a JWK Set or a hex public key."`

	Log      string   `xor:"source" placeholder:"FILE" help:"Look in this export."`
	Resolver string   `xor:"source" placeholder:"URL" help:"Ask this workspace, https://host/workspaces/ID: for its whole log, or with --log-key for a proof."`
	Proof    []string `xor:"source" sep:"none" placeholder:"FILE" help:"Look in this inclusion proof. Repeat it for a record with several approvals."`
	Token    string   `help:"An access token for --resolver."`
	checkpointFlags

	AcceptOverride bool `help:"Count an approval with edits as an approval."`
	demandFlags
	MaxAge time.Duration `default:"24h" help:"How old the record may be; 0 is no limit."`
	At     *time.Time    `placeholder:"TIME" help:"Check the record as of this RFC 3339 time."`
	JSON   bool          `help:"Print a JSON line for each approval."`
}

// demandFlags say what an approval must be for, and by whom.
type demandFlags struct {
	Action      *string `placeholder:"FILE" help:"What was done, as JSON. It must be what was approved."`
	Approver    *string `placeholder:"URI" help:"This person's vote must count."`
	ApproverKey *string `placeholder:"FILE" help:"A vote that counts must be signed by this key."`
}

// readEvidence reads a file that holds at most one entry's worth of JSON.
func readEvidence(file string) ([]byte, error) {
	text, err := textfile.Read(file, log.MaxEntryBytes)
	if err != nil {
		return nil, err
	}
	if err := log.CheckSize(text); err != nil {
		return nil, fmt.Errorf("%s is %w", file, err)
	}
	return text, nil
}

func (c *verifyApprovalCommand) Run() error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	approvals, err := c.verify(ctx)
	var outcomes []audit.Outcome
	for _, approval := range approvals {
		outcomes = append(outcomes, approval.Outcome)
		err = cmp.Or(err, c.print(approval))
	}
	return exitWith(err, outcomes...)
}

func (c *verifyApprovalCommand) verify(ctx context.Context) ([]evidence.Approval, error) {
	files := []*string{&c.Record, &c.Key, &c.Log, c.Checkpoint, c.LogKey, c.Action, c.ApproverKey}
	for i := range c.Proof {
		files = append(files, &c.Proof[i])
	}
	if err := oneFromStdin(files...); err != nil {
		return nil, err
	}
	options, err := c.options()
	if err != nil {
		return nil, err
	}
	record, err := textfile.Read(c.Record, trace.MaxSize)
	if err != nil {
		return nil, err
	}
	if c.Proof != nil || (c.Resolver != "" && c.LogKey != nil && c.Checkpoint == nil) {
		source, err := c.proofs()
		if err != nil {
			return nil, err
		}
		return evidence.VerifyApproval(ctx, record, source, options)
	}
	anchor, err := c.anchor()
	if err != nil {
		return nil, err
	}
	export, err := c.export(ctx)
	if err != nil {
		return nil, err
	}
	defer export.Close()
	return evidence.VerifyApproval(ctx, record, evidence.FromExport(export, anchor), options)
}

func (c *verifyApprovalCommand) options() (o evidence.ApprovalOptions, err error) {
	switch {
	case c.Log == "" && c.Resolver == "" && c.Proof == nil:
		return o, errors.New("say where to look: --log FILE, --resolver URL or --proof FILE")
	case c.MaxAge < 0:
		return o, errors.New("--max-age is negative; 0 is no limit")
	}
	if o, err = c.demands(); err != nil {
		return o, err
	}
	o.AcceptOverride = c.AcceptOverride
	o.Record = trace.Options{MaxAge: c.MaxAge, At: *cmp.Or(c.At, &time.Time{})}
	if o.Record.Keys, err = jwk.ReadSet(c.Key); err != nil {
		return o, fmt.Errorf("--key: %w", err)
	}
	return o, nil
}

func (c *demandFlags) demands() (o evidence.ApprovalOptions, err error) {
	if o.Approver = *cmp.Or(c.Approver, new("")); c.Approver != nil && o.Approver == "" {
		return o, errors.New("--approver is empty")
	}
	if c.ApproverKey != nil {
		if o.ApproverKeys, err = jwk.ReadSet(*c.ApproverKey); err != nil {
			return o, fmt.Errorf("--approver-key: %w", err)
		}
	}
	if c.Action != nil {
		if o.Action, err = readEvidence(*c.Action); err != nil {
			return o, fmt.Errorf("--action: %w", err)
		} else if len(o.Action) == 0 {
			return o, fmt.Errorf("--action: %s is empty", *c.Action)
		}
	}
	return o, nil
}

func (c *verifyApprovalCommand) server() (*client.Client, error) {
	server, err := client.ForResolver(c.Resolver)
	if err != nil {
		return nil, err
	}
	server.Token = c.Token
	return server, nil
}

// export opens the whole log. A resolver's answer stays open until ctx ends.
func (c *verifyApprovalCommand) export(ctx context.Context) (io.ReadCloser, error) {
	const label = "Checking the log"
	if c.Log != "" {
		return progress.Open(c.Log, label)
	}
	server, err := c.server()
	if err != nil {
		return nil, err
	}
	body, err := server.Export(ctx)
	if err != nil {
		return nil, fmt.Errorf("--resolver: %w", err)
	}
	return progress.Reader(body, 0, label), nil
}

func (c *verifyApprovalCommand) proofs() (evidence.Source, error) {
	if c.Checkpoint != nil {
		return nil, errors.New("a proof holds its own checkpoint: leave out --checkpoint")
	}
	trust, err := c.trust()
	if err != nil {
		return nil, err
	}
	if c.Resolver != "" {
		server, err := c.server()
		return evidence.FetchProofs(trust, server), err
	}
	proofs := make([]proof.Inclusion, len(c.Proof))
	for i, file := range c.Proof {
		text, err := readEvidence(file)
		if err != nil {
			return nil, fmt.Errorf("--proof: %w", err)
		}
		if err := json.Unmarshal(text, &proofs[i]); err != nil {
			if fault, ok := errors.AsType[*json.SemanticError](err); ok && fault.JSONPointer == "" {
				err = cmp.Or(fault.Err, err) // without the name of the Go type
			}
			return nil, fmt.Errorf("--proof: %s is not an inclusion proof: %w", file, err)
		}
	}
	return evidence.FromProofs(trust, proofs...), nil
}

// crosswalkSteps numbers the checks that are steps of TRACE's cross-walk for CHAP.
var crosswalkSteps = map[string]string{
	"record": "1", "reference": "2", "digest": "3", "chain": "4", "proof": "4", "decision": "5", "action": "6",
}

func (c *verifyApprovalCommand) print(a evidence.Approval) error {
	if c.JSON {
		return printJSON(a)
	}
	var votes []evidence.Vote
	if a.Review != nil && len(a.Review.Votes) > 1 {
		votes = a.Review.Votes
	}
	title := []string{fmt.Sprintf("%.100s is %s to TRACE", cmp.Or(a.Reference.ID, "the record"), a.Verdict)}
	if a.Outcome == audit.Holds {
		title = slices.Insert(title, 0, a.Review.String())
	}
	label := func(c audit.Check) string { return cmp.Or(crosswalkSteps[c.Name], " ") + " " + c.Name }
	return printReport(title, a.Findings, label, votes)
}
