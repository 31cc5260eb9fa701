package acta

import (
	"github.com/chapd/chapd/log"
)

// A sequence makes the checks that depend on the order of receipts.
type sequence struct {
	Options
	summary Summary

	// last is the latest receipt, and before the text just before the next one.
	// They differ after a line that is no receipt, and a link may name either:
	// some issuers link to unsigned lines. Either is nil if unknown.
	last, before *log.Hash
	lastKeyID    string
	// length and intact describe the current chain. It is intact if every link
	// since its start, or since Previous, holds.
	length int
	intact Check

	headAt  int // the position of the receipt that Head names, from 1
	forCall Outcome
	// cited has an item for each of References, once its receipt has been seen.
	cited map[int]citation
}

type citation struct {
	Result
	intact Check
}

func newSequence(options Options) *sequence {
	return &sequence{
		Options: options,
		summary: Summary{
			Verdict: Verdict{Outcome: Valid}, Head: notApplicable, Call: notApplicable, Record: notApplicable,
		},
		last:    options.Previous,
		before:  options.Previous,
		intact:  Pass,
		forCall: Invalid,
		cited:   map[int]citation{},
	}
}

// add completes the result of the next text.
func (s *sequence) add(e *examined) {
	s.summary.Receipts++
	if e.isReceipt {
		s.extend(e)
		s.note(e)
	}
	s.before = nil
	if e.isJSON {
		s.before = &e.hash
	}
	e.TraceOutcome = e.traceOutcome()
	s.summary.lower(e.Outcome, e.Code)
	switch e.Outcome {
	case Valid:
		s.summary.Valid++
	case Invalid:
		s.summary.Invalid++
	case undecidable:
		s.summary.Undecidable++
	}
}

// extend makes a receipt the end of the current chain, or the start of a new one.
func (s *sequence) extend(e *examined) {
	first, linked := s.summary.Chains == 0, e.link.kind != noLink && e.link.kind != nullLink
	if e.Signature != failed {
		e.Chain = s.checkLink(e, first)
	}
	if first || !linked {
		s.summary.Chains++
		s.length, s.intact = 0, Pass
	}
	if e.Chain == failed {
		s.summary.ChainBreaks++
	}
	if e.Chain == failed || e.Signature == failed {
		s.intact = failed
	} else if linked && e.Chain == notApplicable && s.intact == Pass {
		s.intact = notApplicable
	}
	s.length++
	s.last, s.lastKeyID = &e.hash, e.KeyID
}

func (s *sequence) checkLink(e *examined, first bool) Check {
	links := func(to *log.Hash) bool { return to != nil && *to == e.link.hash }
	switch e.link.kind {
	case malformedLink:
		return e.fail("malformed_chain_link",
			`previousReceiptHash is not 64 lowercase hex digits, with or without "sha256:"`)
	case foreignLink:
		return e.cannotTell("unsupported_chain_hash_algorithm",
			"previousReceiptHash names a hash function other than sha256")
	case nullLink:
		e.warn("previousReceiptHash is null; a first receipt should leave it out")
		fallthrough
	case noLink:
		if first && s.Previous != nil {
			return e.fail("chain_break", "the receipt starts a chain, so it does not follow the given predecessor")
		}
		if !first {
			e.warn("the receipt starts a new chain; nothing ties it to those before")
		}
		return notApplicable
	}
	switch {
	case links(s.before) || links(s.last):
		return Pass
	case s.before == nil:
		e.warn("the link was not checked: the receipt before it is missing or unreadable")
		return notApplicable
	}
	return e.fail("chain_break", "it links to %s, but the receipt before it is %s: one was altered, removed or moved",
		bareHex(e.link.hash), bareHex(*s.before))
}

// note remembers the receipts that the options ask about.
func (s *sequence) note(e *examined) {
	if s.Head != nil && *s.Head == e.hash {
		s.headAt = s.summary.Receipts
	}
	counts := len(s.References) == 0
	for i, reference := range s.References {
		if reference.Digest == e.hash.String() {
			s.cited[i], counts = citation{e.Result, s.intact}, true
		}
	}
	if counts && e.ForCall && e.Outcome != Invalid && s.forCall != Valid {
		s.forCall = e.Outcome
	}
}

func (s *sequence) finish() Summary {
	summary := &s.summary
	if summary.Receipts == 0 {
		summary.cannotTell("no_receipts", "there is no receipt to check")
	}
	if summary.Chains > 0 {
		summary.Evidence = &Evidence{"acta/decision-receipt-chain", bareHex(*s.last), s.length, s.lastKeyID}
	}
	if s.Head != nil {
		summary.Head = s.checkHead()
	}
	if s.Call != nil {
		summary.Call = s.checkCall()
	}
	for i := range s.References {
		if check := s.checkReference(i); i == 0 || summary.Record == Pass || check == failed {
			summary.Record = check
		}
	}
	return *summary
}

func (s *sequence) checkHead() Check {
	summary := &s.summary
	switch {
	case s.headAt == 0:
		return summary.fail("head_mismatch",
			"no receipt is the head %s: the chain was cut or altered, or is another one", bareHex(*s.Head))
	case *s.last != *s.Head:
		return summary.fail("head_mismatch", "the head is receipt %d, but the sequence goes on to %d",
			s.headAt, summary.Receipts)
	case summary.Chains > 1:
		return summary.fail("head_mismatch", "the head covers only the last of %d chains", summary.Chains)
	case s.intact == failed:
		return summary.fail("head_mismatch", "the chain is broken before its head")
	case s.intact != Pass:
		return summary.cannotTell("head_mismatch",
			"the chain cannot be followed from its head back to its start: earlier receipts are missing or unreadable")
	}
	return Pass
}

func (s *sequence) checkCall() Check {
	switch {
	case s.forCall == Invalid && len(s.References) > 0:
		return s.summary.fail("call_not_found", "the record cites no valid receipt that is for the call")
	case s.forCall == Invalid:
		return s.summary.fail("call_not_found", "no valid receipt is for the call")
	case s.forCall == undecidable:
		return s.summary.cannotTell("call_not_found", "the receipts for the call could not be verified")
	}
	return Pass
}

func (s *sequence) checkReference(i int) Check {
	const code = "record_mismatch"
	summary, reference := &s.summary, s.References[i]
	cited, found := s.cited[i]
	if _, err := log.ParseHash(reference.Digest); err != nil {
		return summary.cannotTell(code, "the record cites a chain, but not its head as a SHA-256 digest")
	}
	switch {
	case !found:
		return summary.fail(code,
			"no receipt is the head that the record cites, %s: the chain was cut or altered, or is another one",
			reference.Digest)
	case cited.KeyID != reference.ID:
		return summary.fail(code, "the record cites the issuer %.100q, but that receipt is from %.100q",
			reference.ID, cited.KeyID)
	case cited.intact == failed:
		return summary.fail(code, "the chain is broken before the receipt that the record cites")
	case cited.Signature != Pass:
		return summary.cannotTell(code, "the signature of the receipt that the record cites could not be checked")
	case cited.intact != Pass:
		return summary.cannotTell(code,
			"the chain cannot be followed from the receipt that the record cites back to its start")
	}
	return Pass
}
