package notary

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/chapd/chapd/coordinator/store"
	"github.com/chapd/chapd/internal/errs"
)

const (
	// saveInterval leaves half of the second within which a head is to be on disk for writing it.
	saveInterval = 500 * time.Millisecond
	// fileInterval is how often recent heads go to their own files.
	fileInterval = time.Minute
	// shareInterval is how often servers tell each other of losses.
	shareInterval = time.Second
	// surveyInterval is how often the logs that nobody uses are checked.
	surveyInterval = time.Minute
)

// RefuseFrozen returns a [*Fork] if a workspace's log has gone back, or is lost whole.
func (n *Notary) RefuseFrozen(ctx context.Context, workspace string) error {
	return n.Check(workspace, func() (Log, error) {
		head, err := n.store.Head(ctx, workspace)
		if errors.Is(err, errs.NotFound) {
			return Log{}, nil
		} else if err != nil {
			return Log{}, err
		}
		return LogAt(head, n.store.Hashes(ctx, workspace))
	})
}

// Frozen returns why a workspace takes no writes and no tokens, or "" if it does.
func (n *Notary) Frozen(ctx context.Context, workspace string) (cause string, _ error) {
	err := n.RefuseFrozen(ctx, workspace)
	if fork, ok := errors.AsType[*Fork](err); ok {
		return fork.Error(), nil
	}
	return "", err
}

// survey holds the database against all that the data folder remembers.
func (n *Notary) survey(ctx context.Context) error {
	workspaces, err := n.remembered()
	if err != nil {
		return err
	}
	return errors.Join(n.revokeAgain(ctx), n.checkEach(ctx, workspaces))
}

// checkEach stops only for an outage. The verdicts are kept and logged.
func (n *Notary) checkEach(ctx context.Context, workspaces []string) error {
	for _, workspace := range workspaces {
		ctx, cancel := n.store.WithDeadline(ctx)
		_, err := n.Frozen(ctx, workspace)
		cancel()
		if store.Unreachable(err) || errors.Is(err, context.Canceled) {
			return err
		} else if err != nil {
			slog.Error("a workspace cannot be checked", "workspace", workspace, "error", err)
		}
	}
	return nil
}

// shareLosses freezes on every server what one has found to have gone back, since
// each remembers only its own writes. It also finds the logs that have been put right.
func (n *Notary) shareLosses(ctx context.Context) error {
	limited, cancel := n.store.WithDeadline(ctx)
	defer cancel()
	rows, err := n.store.LostHeads(limited)
	if err != nil {
		return err
	}
	lost := map[string][]Head{}
	for _, row := range rows {
		lost[row.Workspace] = append(lost[row.Workspace], newHead(row.Recovery, row.Size, row.Tip))
	}
	n.report(lost)
	for _, fork := range n.Forks() {
		head := fork.Lost
		if head.Size == 0 || slices.Contains(lost[fork.Workspace], head) {
			continue
		}
		row := store.LostHead{Workspace: fork.Workspace, Recovery: head.Recovery, Size: head.Size, Tip: head.Tip[:]}
		if err := n.store.AddLostHead(limited, row); err != nil {
			return err
		}
	}
	return n.checkEach(ctx, n.suspects())
}
