package main

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/cmd/chapd/internal/plain"
	"github.com/chapd/chapd/cmd/chapd/internal/render"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/rpc/client"
)

type inboxCommand struct {
	Words []string `arg:"" optional:"" help:"List only drafts that hold each of these words."`
	clientFlags
	All    bool `help:"List the drafts that wait for anyone."`
	Create bool `help:"On a server without tokens, start the workspace if it does not exist."`
	Limit  uint `short:"n" placeholder:"N" help:"List only the oldest N."`
	JSON   bool `help:"Print each draft as a line of JSON, with its digest."`
}

func (c *inboxCommand) Run(ctx context.Context) error {
	readers, err := c.readers(ctx)
	if err != nil {
		return err
	}
	page, listed, reviewer := render.New(os.Stdout), uint(0), ""
	for _, reader := range readers {
		if !c.All {
			reviewer = reader.As
		}
		needsHeading := len(readers) > 1 && !c.JSON
		for review, err := range reader.Reviews(ctx, reviewer, strings.Join(c.Words, " ")) {
			if len(readers) > 1 && client.HasStatus(err, http.StatusConflict) {
				tell("%v", err) // a frozen workspace must not hide the others
				break
			} else if err != nil {
				return err
			}
			if listed == c.Limit && c.Limit > 0 {
				tell("More drafts wait beyond these %d.", listed)
				return nil
			}
			if needsHeading {
				fmt.Printf("In workspace %s:\n\n", plain.Line(reader.Workspace))
				needsHeading = false
			}
			if err := c.print(page, reader, &review); err != nil {
				return err
			}
			listed++
		}
	}
	switch {
	case c.JSON:
	case listed > 0:
		tell("%d waiting. Read one with: chapd show TASK", listed)
	case len(c.Words) > 0:
		tell("No waiting draft holds those words.")
	case reviewer != "":
		tell("Nothing waits for %s. Other reviewers' drafts are listed by --all.", reviewer)
	default:
		tell("Nothing waits for a decision.")
	}
	return nil
}

// readers returns a client for each workspace that is to be listed.
func (c *inboxCommand) readers(ctx context.Context) ([]*client.Client, error) {
	if members, err := c.everywhere(ctx); len(members) > 0 || err != nil {
		return members, err
	}
	connect := c.reader
	if c.Create {
		connect = c.participant
	}
	reader, err := connect(ctx)
	if err != nil {
		return nil, err
	}
	return []*client.Client{reader}, c.join(ctx, reader)
}

// join makes a person a member, so that agents' drafts are addressed to them.
// A workspace is for good, so a slip in its name must not start one.
func (c *inboxCommand) join(ctx context.Context, reader *client.Client) error {
	if reader.As == "" {
		return nil
	}
	if err := chap.CheckParticipant(reader.As); err != nil {
		return mistake("--as %q is not a URI such as human:ann@example.org", reader.As)
	}
	workspace, err := reader.Describe(ctx)
	switch missing := client.HasStatus(err, http.StatusNotFound); {
	case missing && !c.Create:
		return fmt.Errorf("workspace %q does not exist: check its name, or start it with chapd init", reader.Workspace)
	case missing:
	case err != nil:
		return err
	case !chap.IsHuman(reader.As) || workspace.HasMember(reader.As):
		return nil
	}
	if _, err := reader.Join(ctx); err != nil {
		return fmt.Errorf("%s is not a member of workspace %s, and could not join: %w",
			reader.As, reader.Workspace, err)
	}
	tell("Joined workspace %s as %s.", reader.Workspace, reader.As)
	return nil
}

func (c *inboxCommand) print(page *render.Page, reader *client.Client, review *chap.PendingReview) (err error) {
	if review.Artefact, err = log.Canonical(review.Artefact); err != nil {
		return err
	}
	if !c.JSON {
		return page.Pending(review)
	}
	return printJSON(struct {
		*chap.PendingReview
		Workspace string   `json:"workspace"`
		Digest    log.Hash `json:"digest"`
		Link      string   `json:"link"`
	}{review, reader.Workspace, log.Digest(review.Artefact), reader.DeskLink(review.TaskID)})
}
