package cpuclock

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// threadTime makes a raw call, since unix.ClockGettime would wake the runtime's
// monitor thread. That clock always exists, so the call cannot fail.
func threadTime() time.Duration {
	var ts unix.Timespec
	_, _, _ = unix.RawSyscall(unix.SYS_CLOCK_GETTIME, unix.CLOCK_THREAD_CPUTIME_ID, uintptr(unsafe.Pointer(&ts)), 0)
	return time.Duration(ts.Nano())
}
