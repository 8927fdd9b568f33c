//go:build !linux

package proc

import (
	"syscall"
	"testing"
)

// killedWithParent has no equivalent here: only the tests' cleanups end children.
func killedWithParent() *syscall.SysProcAttr { return nil }

// AdoptOrphans skips the test, since only Linux can.
func AdoptOrphans(t testing.TB) {
	t.Helper()
	t.Skip("only on Linux can a test wait for a child's child")
}
