package server

// ballast is never touched, so it takes no memory itself. It lets as much garbage gather between collections, which
// would otherwise run many times a second under load. A higher GOGC would multiply the heap that large calls need.
var ballast []byte

func collectLessOften() { ballast = make([]byte, 32<<20) }
