package coordinator

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/coordinator/store"
)

// upgrades reports whether this server puts a workspace under the latest rules before it writes to it.
func (c *Config) upgrades(h *store.Head) bool { return c.Rules == rules.Version && h.NeedsUpgrade() }

// upgradeWaiting upgrades the workspaces that may have open reviews, at the start. Their
// deadlines get timers only then, and no write may come to do it.
func (c *Coordinator) upgradeWaiting(ctx context.Context) error {
	workspaces, err := c.store.WithOpenReviews(ctx)
	if err != nil {
		return err
	}
	var upgrading errgroup.Group
	upgrading.SetLimit(timerShare)
	for _, workspace := range workspaces {
		upgrading.Go(func() error {
			if err := c.upgrade(ctx, workspace); err != nil {
				return fmt.Errorf("workspace %q: %w", workspace, err)
			}
			return nil
		})
	}
	return upgrading.Wait()
}

func (c *Coordinator) upgrade(ctx context.Context, workspace string) error {
	h, err := c.store.Head(ctx, workspace)
	if err != nil || !c.config.upgrades(&h) {
		return err
	}
	if err := c.notary.RefuseFrozen(ctx, workspace); err != nil {
		return err
	}
	call, err := rules.Upgrade(workspace)
	if err != nil {
		return err
	}
	return c.writeOnce(call)
}
