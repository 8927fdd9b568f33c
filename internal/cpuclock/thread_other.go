//go:build !linux && !darwin && !freebsd

package cpuclock

import "time"

// threadTime falls back on wall time where threads have no CPU clock.
func threadTime() time.Duration { return time.Since(epoch) }
