package notify

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
)

// everyone is the one recipient of a Slack channel.
const everyone = ""

// Slack is a channel's incoming webhook.
type Slack struct {
	Name  string `yaml:"name"`
	URL   secret `yaml:"url"`
	Route `yaml:",inline"`
}

func (s *Slack) recipients(_ *view, concerned []string) []string {
	isOurs := func(uri string) bool { return slices.Contains(s.Groups, uri) }
	if len(s.Groups) == 0 || slices.ContainsFunc(concerned, isOurs) {
		return []string{everyone}
	}
	return nil
}

type slackText struct {
	Type string `json:"type"`
	Text string `json:"text"`
	// Verbatim stops Slack from looking for names to link. Emoji is for plain text.
	Verbatim bool  `json:"verbatim,omitzero"`
	Emoji    *bool `json:"emoji,omitzero"`
}

type slackBlock struct {
	Type string    `json:"type"`
	Text slackText `json:"text"`
}

var slackEscaper = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")

// slackLink is for chapd's own words and addresses.
func slackLink(title, link string) slackBlock {
	text := fmt.Sprintf("*<%s|%s>*", slackEscaper.Replace(link), title)
	return slackBlock{"section", slackText{Type: "mrkdwn", Text: text, Verbatim: true}}
}

// slackPlain is for others' text. It is cut to what a block can hold.
func slackPlain(text string) slackBlock {
	escaped := []rune(slackEscaper.Replace(text))
	if len(escaped) > 3000 {
		escaped = append(escaped[:2999], '…')
	}
	return slackBlock{"section", slackText{Type: "plain_text", Text: string(escaped), Emoji: new(false)}}
}

func (s *Slack) send(ctx context.Context, _ string, m message) error {
	var blocks []slackBlock
	if len(m.items) > 1 {
		blocks = append(blocks, slackLink(m.title, m.inbox))
	}
	for _, it := range m.items {
		details := append([]string{"Workspace: " + m.workspace}, it.details...)
		blocks = append(blocks, slackLink(it.title, it.link), slackPlain(strings.Join(details, "\n")))
	}
	if m.unlisted > 0 {
		blocks = append(blocks, slackLink(fmt.Sprintf("And %d more", m.unlisted), m.inbox))
	}
	body, err := json.Marshal(map[string]any{
		"text": m.title + " in " + m.workspace, "blocks": blocks, "unfurl_links": false, "unfurl_media": false,
	})
	if err != nil {
		return err
	}
	return post(ctx, string(s.URL), http.Header{}, body, func(status int) refusal {
		if status/100 == 4 && status != http.StatusTooManyRequests {
			return refusal{tries: triesIfRejected}
		}
		return refusal{}
	})
}
