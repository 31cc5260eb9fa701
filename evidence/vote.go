package evidence

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/chapd/chapd/evidence/audit"
	"github.com/chapd/chapd/internal/rawjson"
	"github.com/chapd/chapd/log"
)

// A SignatureState says how far a call's signature vouches for its sender.
type SignatureState string

// The states of a signature, from the weakest.
const (
	Unsigned SignatureState = "unsigned"
	// Unverified is a sig that is false, or whose key the evidence does not show.
	Unverified SignatureState = "unverified"
	// Erased is a sig over a call whose content is gone, so that it can no longer be checked.
	Erased SignatureState = "erased"
	// Verified is a signature by a key that the log has in force for the sender.
	Verified SignatureState = "verified"
	// Pinned is a signature by one of [ApprovalOptions.ApproverKeys].
	Pinned SignatureState = "pinned"
)

// A Vote tells who decided what and when. An entry that a record cites wrongly
// may have any Method.
type Vote struct {
	Seq     int64     `json:"seq"`
	Arrived time.Time `json:"arrived"`
	From    string    `json:"from"`
	Method  string    `json:"method"`
	Refused bool      `json:"refused,omitzero"`
	TaskID  string    `json:"task_id,omitzero"`
	// Comment is the comment, or an override's rationale.
	Comment   string         `json:"comment,omitzero"`
	Signature SignatureState `json:"signature"`
	// KeyID is the kid that the sig names. Thumbprint is that of the key that verified it.
	KeyID      string `json:"kid,omitzero"`
	Thumbprint string `json:"key_thumbprint,omitzero"`
}

// String tells the vote in a sentence.
func (v Vote) String() string {
	did := fmt.Sprintf("sent %.100s", v.Method)
	if v.Refused {
		did += ", which was refused,"
	} else if verb := verbs[v.Method]; verb != "" {
		did = fmt.Sprintf("%s task %.100s", verb, v.TaskID)
	}
	text := fmt.Sprintf("%.300s %s at %s (seq %d, ", cmp.Or(v.From, "somebody"), did, log.FormatTime(v.Arrived), v.Seq)
	switch v.Signature {
	case Unsigned:
		text += "unsigned)"
	case Unverified:
		text += fmt.Sprintf("with an unverified signature that names key %.100q)", v.KeyID)
	case Erased:
		text += fmt.Sprintf("with a signature that names key %.100q, over content that has been erased)", v.KeyID)
	case Verified:
		text += fmt.Sprintf("signed by key %s)", v.Thumbprint)
	case Pinned:
		text += fmt.Sprintf("signed by pinned key %s)", v.Thumbprint)
	}
	if comment := fmt.Sprintf("%.500s", v.Comment); comment != v.Comment {
		text += fmt.Sprintf(": %q…", comment)
	} else if comment != "" {
		text += fmt.Sprintf(": %q", comment)
	}
	return text
}

func (v *verification) describe(e log.Entry, c *citation) Vote {
	erased := e.LacksOpening() && (c.keys == nil || c.keys.IsErased(e))
	text := func(param string) string {
		if erased && log.IsSealed(e.Param(param)) {
			return ""
		}
		return rawjson.Text(e.Param(param))
	}
	vote := Vote{
		Seq: e.Seq, Arrived: e.Arrived.UTC(), From: e.From(), Method: e.Method(), Refused: e.Refused(),
		TaskID: text("task_id"), Comment: cmp.Or(text("rationale"), text("comment")), Signature: Unsigned,
	}
	signature, err := log.ParseSignature(e.Open(e.Envelope()))
	if errors.Is(err, log.ErrUnsigned) {
		return vote
	}
	vote.Signature, vote.KeyID = Unverified, signature.KeyID
	if erased {
		vote.Signature = Erased
	}
	if c.keys != nil {
		if signer := c.keys.Signer(e); signer.Verify() == nil {
			vote.Signature, vote.Thumbprint = Verified, signer.Key.Thumbprint()
		}
	}
	for _, key := range v.ApproverKeys {
		if key.ValidAt(e.Arrived) && key.Signed(signature) {
			vote.Signature, vote.Thumbprint = Pinned, key.Thumbprint()
		}
	}
	return vote
}

// checkApprover looks for the approver that the options demand among the votes that count.
func (v *verification) checkApprover(c *citation) audit.Check {
	const name = "approver"
	wanted := func(uri string) bool { return v.Approver == "" || uri == v.Approver }
	unseen := slices.DeleteFunc(slices.Clone(c.review.Approvers()), func(uri string) bool { return !wanted(uri) })
	switch {
	case len(c.review.Approvers()) == 0:
		return audit.Skipped.Check(name, "no vote is known to count")
	case len(unseen) == 0:
		return audit.Fails.Check(name, "%s is not among the people whose votes count", v.Approver)
	case len(v.ApproverKeys) == 0:
		return audit.Holds.Check(name, "the vote of %s counts", v.Approver)
	}
	var erased string
	for _, e := range c.review.Votes {
		switch vote := v.describe(e, c); {
		case !wanted(vote.From):
		case vote.Signature == Pinned:
			return audit.Holds.Check(name, "the vote of %s is signed by pinned key %s", vote.From, vote.Thumbprint)
		case vote.Signature == Erased:
			erased = vote.From
		}
		unseen = slices.DeleteFunc(unseen, func(uri string) bool { return uri == e.From() })
	}
	if erased != "" {
		return audit.CannotTell.Check(name, "the vote of %s is signed over content that has been erased", erased)
	}
	if len(unseen) > 0 {
		return audit.CannotTell.Check(name,
			"a proof shows one vote, and the pinned key may have signed that of %s: check the whole log", unseen[0])
	}
	return audit.Fails.Check(name, "no counted vote of %s is signed by a pinned key",
		cmp.Or(v.Approver, "any approver"))
}
