package coordinator

import (
	"context"
	"sync"
	"time"

	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/internal/cache"
)

// signers remembers who holds which keys, so that the arithmetic of a signature
// is done in the request's goroutine and not under the head's lock. The rules
// check the key again there, so what is remembered here may be stale.
type signers struct {
	mu      sync.Mutex
	members *cache.Cache[signerKey, signerRecord]
}

type signerKey struct {
	workspace string
	rules.Key
}

type signerRecord struct {
	data []byte
	read time.Time
}

func (s *signers) precheck(c *Coordinator, call *rules.Call) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	state := staleState{stored{ctx, c.pool, call.Workspace}, s, time.Minute}
	if !call.Precheck(state) {
		state.maxAge = 100 * time.Millisecond // the key may be new
		call.Precheck(state)
	}
}

type staleState struct {
	stored
	signers *signers
	maxAge  time.Duration
}

func (s staleState) Record(key rules.Key) ([]byte, error) {
	id := signerKey{s.workspace, key}
	s.signers.mu.Lock()
	record, _ := s.signers.members.Get(id)
	s.signers.mu.Unlock()
	if time.Since(record.read) < s.maxAge {
		return record.data, nil
	}
	data, err := s.stored.Record(key)
	if err == nil {
		s.signers.mu.Lock()
		s.signers.members.Put(id, signerRecord{data, time.Now()}, len(key.ID)+len(data)+itemCost)
		s.signers.mu.Unlock()
	}
	return data, err
}
