package proc

import (
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

func killedWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}

// AdoptOrphans makes a child's children this process's once it has ended, so that Follow can wait for them.
func AdoptOrphans(t testing.TB) {
	t.Helper()
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		t.Fatal(err)
	}
}
