package coordinator

import (
	"slices"
	"testing"

	"github.com/chapd/chapd/coordinator/rules"
)

func TestJobsJoinABatchInOrderAndWithinItsLimits(t *testing.T) {
	job := func(workspace string, bytes int) *Job {
		return &Job{call: &rules.Call{Workspace: workspace, Envelope: make([]byte, bytes)}}
	}
	first, second, third, elsewhere := job("shop", 1), job("shop", 1), job("shop", 1), job("depot", 1)
	large, alone := job("shop", maxBatchBytes), job("shop", 1)
	alone.alone = true
	for name, c := range map[string]struct{ batch, waiting, want []*Job }{
		"of its workspaces":        {[]*Job{first}, []*Job{second, elsewhere, third}, []*Job{first, second, third}},
		"not past one to be alone": {[]*Job{first}, []*Job{second, alone, third}, []*Job{first, second}},
		"not one that is alone":    {[]*Job{alone}, []*Job{second}, []*Job{alone}},
		"not one that is full":     {[]*Job{large}, []*Job{second}, []*Job{large}},
	} {
		q := newQueue()
		q.putBack(c.waiting)
		got, left, _ := q.takeReady(c.batch, func(workspace string) bool { return workspace == "shop" })
		if wantLeft := len(c.batch) + len(c.waiting) - len(c.want); !slices.Equal(got, c.want) ||
			left != wantLeft || q.bytes != wantLeft {
			t.Errorf("%s: the batch has %d jobs, and %d are left with %d bytes", name, len(got), left, q.bytes)
		}
	}
}
