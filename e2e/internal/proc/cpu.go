package proc

import (
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"kproxy/e2e/internal/suite"
)

// CPU returns the user and system time of all the process's threads so far.
// It reads the scheduler's clock, since /proc counts only in ticks of 10 ms.
func (p *Process) CPU(t testing.TB) time.Duration {
	t.Helper()
	if runtime.GOOS != "linux" {
		suite.Missing(t, "Linux's process clocks")
	}
	clock := int32(^p.Pid()<<3 | 2) // as clock_getcpuclockid(3) makes it
	var now unix.Timespec
	if err := unix.ClockGettime(clock, &now); err != nil {
		t.Fatalf("CPU clock of %s: %v", p.name, err)
	}
	return time.Duration(now.Nano())
}
