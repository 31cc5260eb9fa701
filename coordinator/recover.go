package coordinator

import (
	"context"
	"errors"
	"log/slog"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/notary"
	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/internal/errs"
)

const maxReasonBytes = 1024

// Recover accepts that a frozen workspace has lost the end of its log. The entry that says so
// voids every token, vote and unclaimed approval, and gives the checkpoints a new origin. With
// force the workspace need not be frozen: the data folder may have gone back with the database.
func (c *Coordinator) Recover(ctx context.Context, workspace, reason string, force bool) (*chap.Recovery, error) {
	if len(reason) > maxReasonBytes {
		return nil, errs.New(errs.Invalid, "the reason is %d bytes long, and the limit is %d",
			len(reason), maxReasonBytes)
	}
	loss := chap.Loss{Reason: reason}
	err := c.notary.RefuseFrozen(ctx, workspace)
	fork, frozen := errors.AsType[*notary.Fork](err)
	if frozen {
		loss.Size = fork.Remembered
	} else if err != nil {
		return nil, err
	}
	before, err := c.store.Head(ctx, workspace)
	if lostWhole := frozen && errors.Is(err, errs.NotFound); err != nil && !lostWhole {
		return nil, err
	}
	if !frozen && !force {
		return nil, errs.New(errs.Conflict, "workspace %q is not frozen, so nothing was done. If the data folder was "+
			"restored or lost as well, the server cannot tell: give --force", workspace)
	}
	call, err := rules.Recover(workspace, loss)
	if err != nil {
		return nil, err
	}
	if err := c.writeOwn(&Job{call: call, recovers: true}); err != nil {
		return nil, err
	}
	slog.Warn("a loss was accepted", "workspace", workspace, "kept", before.Size, "remembered", loss.Size)
	checkpoint, _, err := c.notary.Sign(context.WithoutCancel(ctx), workspace)
	if err != nil {
		return nil, err
	}
	after, err := c.store.Head(ctx, workspace)
	if err != nil {
		return nil, err
	}
	return &chap.Recovery{
		Seq: after.Workspace.RecoveredSeq, Kept: before.Size, Remembered: loss.Size, Origin: checkpoint.Origin,
	}, nil
}

// recover applies the one call that a forked log takes.
func (w *pending) recover(call *rules.Call) (rules.Outcome, error) {
	if _, forked := errors.AsType[*notary.Fork](w.frozen); w.frozen != nil && !forked {
		return rules.Outcome{}, w.frozen
	}
	if w.head.Size == 0 {
		if err := w.precede(recreate(w.id)); err != nil {
			return rules.Outcome{}, err
		}
	}
	outcome, err := w.upgradeAndApply(call)
	if err == nil && outcome.Refusal == nil {
		w.frozen = nil
	}
	return outcome, err
}

// recreate returns the call that makes a workspace anew, once a restore has lost
// it whole. Its settings are not known, so it is closed.
func recreate(workspace string) (*rules.Call, error) {
	params := map[string]string{"workspace": workspace, "from": chap.Operator, "join_policy": "invite"}
	return rules.NewCall("", "workspace.create", params)
}
