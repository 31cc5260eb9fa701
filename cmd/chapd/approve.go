package main

import "context"

type approveCommand struct{ decideFlags }

func (c *approveCommand) Run(ctx context.Context) error {
	d, err := c.begin(ctx)
	if err != nil {
		return err
	}
	if err := d.present(ctx, "Approve this draft?"); err != nil {
		return err
	}
	return d.send(ctx, "decide.approve", d.params(), "Approved")
}
