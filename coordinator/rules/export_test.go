package rules

// WritingMethods returns every method that can make an entry.
func WritingMethods() (names []string) {
	for name, m := range methods {
		if !m.is(read) {
			names = append(names, name)
		}
	}
	return names
}
