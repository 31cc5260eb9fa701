package main

import (
	"testing"

	"github.com/chapd/chapd/internal/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }
