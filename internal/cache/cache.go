// Package cache keeps recently used values within a budget.
package cache

// A Cache holds two generations. When the young one has spent the budget, the
// old one is dropped; a value that is read moves to the young one. It is not
// safe for concurrent use.
type Cache[K comparable, V any] struct {
	budget, spent int
	young, old    map[K]item[V]
}

type item[V any] struct {
	value V
	cost  int
}

// New returns a cache that holds values costing about twice budget at most.
func New[K comparable, V any](budget int) *Cache[K, V] {
	return &Cache[K, V]{budget: budget, young: map[K]item[V]{}, old: map[K]item[V]{}}
}

// Get returns the value last put under key, if it is still held.
func (c *Cache[K, V]) Get(key K) (V, bool) {
	found, ok := c.young[key]
	if !ok {
		if found, ok = c.old[key]; ok {
			c.Put(key, found.value, found.cost)
		}
	}
	return found.value, ok
}

// Put keeps a value.
func (c *Cache[K, V]) Put(key K, value V, cost int) {
	if c.spent > c.budget {
		clear(c.old)
		c.young, c.old, c.spent = c.old, c.young, 0
	}
	c.spent += cost - c.young[key].cost
	c.young[key] = item[V]{value, cost}
}

// Delete forgets a key.
func (c *Cache[K, V]) Delete(key K) {
	c.spent -= c.young[key].cost
	delete(c.young, key)
	delete(c.old, key)
}
