//go:build linux || darwin || freebsd

package cpuclock

import (
	"time"

	"golang.org/x/sys/unix"
)

// threadTime is an ordinary system call on purpose: that wakes the runtime's
// monitor thread, which the work that follows needs in order to be preempted.
func threadTime() time.Duration {
	var ts unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &ts); err != nil {
		return 0
	}
	return time.Duration(ts.Nano())
}
