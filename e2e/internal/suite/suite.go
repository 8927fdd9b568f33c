// Package suite gives tests what package testing lacks: fixtures that outlive
// one test, skips that cannot go unnoticed, and waiting for a condition.
package suite

import (
	"fmt"
	"os"
	"testing"
	"time"
)

// Patience bounds every wait. Only a failing test spends it, so it is set for
// a slow and busy machine.
const Patience = 60 * time.Second

// StartPatience is for servers to start: several JVMs at once on two busy cores can take over a minute.
const StartPatience = 4 * Patience

// WaitFor calls check until it returns nil, and fails the test with its last
// error once Patience has run out.
func WaitFor(t testing.TB, check func() error) {
	t.Helper()
	WaitUpTo(t, Patience, check)
}

// WaitUpTo is WaitFor with another limit.
func WaitUpTo(t testing.TB, limit time.Duration, check func() error) {
	t.Helper()
	deadline := time.Now().Add(limit)
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("after %v: %v", limit, err)
		}
		time.Sleep(pause)
	}
}

// Missing skips the test because the machine lacks what, or fails it when CI=true.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("%s is missing, and CI=true allows no skip", what)
	}
	// t.Skip would say so only under -v.
	fmt.Printf("SKIP %s: %s is missing\n", t.Name(), what)
	t.SkipNow()
}
