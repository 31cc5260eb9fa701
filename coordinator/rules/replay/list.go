package replay

import (
	"cmp"
	"slices"
)

// pageSpan is how many seqs one page of a list covers.
const pageSpan = 1024

type listName struct{ kind, state string }

// A list holds the records of one kind and state in order of creation. It is cut
// into pages, so that neither a change nor a look at its start costs its length.
type list struct{ pages [][]item }

// An item is a record's seq of creation, and its place in the spool.
type item struct{ created, offset int64 }

func (a item) compare(b item) int {
	return cmp.Or(cmp.Compare(a.created, b.created), cmp.Compare(a.offset, b.offset))
}

func (r *records) list(kind, state string) *list {
	name := listName{kind, state}
	if r.lists[name] == nil {
		r.lists[name] = &list{}
	}
	return r.lists[name]
}

// find returns the page that an item belongs on, and its place there.
func (l *list) find(it item) (page *[]item, at int) {
	for int64(len(l.pages)) <= it.created/pageSpan {
		l.pages = append(l.pages, nil)
	}
	page = &l.pages[it.created/pageSpan]
	at, _ = slices.BinarySearchFunc(*page, it, item.compare)
	return page, at
}

func (l *list) add(it item) {
	page, at := l.find(it)
	*page = slices.Insert(*page, at, it)
}

// remove takes out an item that is in the list.
func (l *list) remove(it item) {
	page, at := l.find(it)
	*page = slices.Delete(*page, at, at+1)
}

func (l *list) first(limit int) (items []item) {
	for i := 0; i < len(l.pages) && len(items) < limit; i++ {
		items = append(items, l.pages[i]...)
	}
	return items[:min(limit, len(items))]
}
