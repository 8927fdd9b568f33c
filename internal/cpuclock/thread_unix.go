//go:build linux || darwin || freebsd

package cpuclock

import (
	"time"

	"golang.org/x/sys/unix"
)

// threadTime must stay an ordinary system call; see Announce.
func threadTime() time.Duration {
	var ts unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &ts); err != nil {
		return 0
	}
	return time.Duration(ts.Nano())
}
