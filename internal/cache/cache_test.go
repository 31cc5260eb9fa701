package cache

import (
	"math/rand/v2"
	"testing"
)

func TestCacheIsBoundedAndNeverStale(t *testing.T) {
	const budget, dearest = 100, 20
	c, latest, random := New[int, int](budget), map[int]int{}, rand.New(rand.NewPCG(1, 2))
	for step := 1; step < 100_000; step++ {
		switch key := random.IntN(60); random.IntN(5) {
		case 0:
			c.Delete(key)
			delete(latest, key)
		case 1, 2:
			c.Put(key, step, 1+random.IntN(dearest))
			latest[key] = step
		default:
			if value, ok := c.Get(key); ok && value != latest[key] {
				t.Fatalf("step %d: key %d gave %d, want %d", step, key, value, latest[key])
			}
		}
		held := 0
		for _, generation := range []map[int]item[int]{c.young, c.old} {
			for _, item := range generation {
				held += item.cost
			}
		}
		if held > 2*(budget+dearest) {
			t.Fatalf("step %d: the cache holds %d", step, held)
		}
	}
}

func TestValueInUseIsKept(t *testing.T) {
	c := New[int, int](10)
	c.Put(0, 0, 1)
	for key := 1; key < 1000; key++ {
		c.Put(key, key, 1)
		if _, ok := c.Get(0); !ok {
			t.Fatalf("dropped after %d other values", key)
		}
	}
}
