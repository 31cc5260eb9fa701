package rules_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/internal/rawjson"
)

// BenchmarkReviewCycle reports the cost of one call, averaged over task.create,
// review.request with a 400-byte draft, and decide.approve. Keys arrive unsorted.
func BenchmarkReviewCycle(b *testing.B) {
	w := newWorld(b)
	w.play(team(""))
	note := strings.Repeat("Parcel arrived damaged; photos attached. ", 8)
	digest := digestOf(`{"action":"refund","amount_minor":4200,"note":"` + note + `","order":"7"}`)
	envelope := func(method, params string, args ...any) []byte {
		return fmt.Appendf(nil, `{"jsonrpc":"2.0","id":"1-1","method":%q,"params":{"workspace":"wsp_x",%s}}`, method, fmt.Sprintf(params, args...))
	}
	// Each cycle starts from the same head, so it makes the same task id.
	start := w.head
	cycle := [3][]byte{envelope("task.create", `"from":"agent:a","assignee":"agent:a","kind":"refund","input":{"order":"7"}`)}
	id := rawjson.Get(w.send(cycle[0]).result, "task_id")
	cycle[1] = envelope("review.request", `"from":"agent:a","to":["human:r1"],"task_id":%s,"artefact":{"order":"7","note":%q,"action":"refund","amount_minor":4200}`, id, note)
	cycle[2] = envelope("decide.approve", `"from":"human:r1","task_id":%s,"comment":"Within policy.","approved_artefact_digest":%s`, id, digest)

	b.Run("Admit", func(b *testing.B) {
		b.ReportAllocs()
		for i := 0; b.Loop(); i++ {
			must(rules.Admit(cycle[i%3]))
		}
	})
	b.Run("Admit and Apply", func(b *testing.B) {
		b.ReportAllocs()
		for i := 0; b.Loop(); i++ {
			if i%3 == 0 {
				w.head, w.entries = start, w.entries[:start.Size]
			}
			outcome := must(rules.Apply(w, w.head, must(rules.Admit(cycle[i%3])), w.now))
			if outcome.Refusal != nil {
				b.Fatal(outcome.Refusal)
			}
			w.keep(outcome)
		}
	})
}
