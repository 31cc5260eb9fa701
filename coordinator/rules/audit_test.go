package rules_test

import "testing"

// A read's answer here is its Query.
func TestAuditQueries(t *testing.T) {
	scripts{
		"the window lies within the log": `
			- audit.read -> Filter:{FromSeq:0, ToSeq:6}, Limit:0 [unlogged]
			X audit.read range:{from_seq:2, to_seq:99}, limit:3 -> Filter:{FromSeq:2, ToSeq:6}, Limit:3
			- audit.read range:{to_seq:0} -> Filter:{ToSeq:0}
			- audit.read range:"all", filter:[] -> Filter:{ToSeq:6}
			- audit.read range:{from_seq:-1} -> -32602 must not be negative
			- audit.read range:{to_seq:"2"} -> -32602 params.range.to_seq must be a whole number
			- audit.read limit:0 -> -32602 params.limit`,
		"filters": `
			- audit.read filter:{method:"m", from:$A, task_id:"t", outcome:"refused", unknown:1} -> Filter:{Method:"m", From:$A, TaskID:"t", Outcome:"refused"}
			- audit.read filter:{ts_range:{from:"2026-01-01T00:00:00Z", to:""}} -> Filter:{Since:"2026-01-01T00:00:00Z", Until:"0001-01-01T00:00:00Z"}
			- audit.read filter:{ts_range:{to:"noon"}} -> -32602 params.filter.ts_range.to must be an RFC 3339 time
			- audit.read filter:{outcome:"denied"} -> -32602 filter.outcome
			- audit.read filter:{method:1} -> -32602 params.filter.method must be a string`,
		"resolve": `
			- audit.resolve id:"audit/9" -> Seq:9
			- audit.resolve id:"audit/09" -> -32602 as in "audit/9"`,
		"verify_chain": `
			- audit.verify_chain -> [unlogged]
			- audit.verify_chain from_seq:0 -> -32602 only ever verified whole`,
		"verify_receipt": `
			- audit.verify_receipt receipt:{seq:0, cose:"AAEC"} -> Seq:0, COSE:"AAEC"
			- audit.verify_receipt receipt:"AAEC" -> -32602 params.receipt must be
			- audit.verify_receipt receipt:{cose:"AAEC"} -> -32082
			- audit.verify_receipt receipt:{seq:0, cose:"?"} -> -32082`,
		"only submit_to_scitt is gated": `
			- audit.submit_to_scitt range:{from_seq:1} -> Filter:{FromSeq:1, ToSeq:6}, Issuer:"service:coordinator" [unlogged]
			R1 workspace.set_profiles profiles:[]
			- audit.submit_to_scitt -> -32601 audit-scitt/1.0
			- audit.verify_chain
			- audit.verify_receipt receipt:{seq:0, cose:"AAEC"}`,
	}.run(t, team(""))
}
