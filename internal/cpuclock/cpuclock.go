// Package cpuclock measures the CPU time of a piece of work, which unlike wall
// time does not swell when the machine is busy.
package cpuclock

import (
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"time"
)

// Reading the clock is a system call, which small and frequent work would feel.
const (
	largeWork   = 128 << 10
	quietPeriod = time.Millisecond
	sampleOneIn = 8
)

var epoch = time.Now()

// Sampler times one kind of work. Large or infrequent calls are all timed; of
// the rest a random share is, and scaled, so that the sum stays unbiased.
type Sampler struct {
	nextExact atomic.Int64 // a time.Duration since epoch
}

// Timer is a measurement under way. The goroutine that started it must stop
// it, and should not block in between.
type Timer struct {
	start  time.Duration
	weight time.Duration // zero: this call is not timed
}

// Start begins to time work on size bytes.
func (s *Sampler) Start(size int) Timer {
	weight := time.Duration(1)
	if now := time.Since(epoch); size >= largeWork || int64(now) >= s.nextExact.Load() {
		s.nextExact.Store(int64(now + quietPeriod))
	} else if rand.IntN(sampleOneIn) == 0 {
		weight = sampleOneIn
	} else {
		return Timer{}
	}
	runtime.LockOSThread()
	return Timer{start: threadTime(), weight: weight}
}

// Stop returns the CPU time to account for this call.
func (t Timer) Stop() time.Duration {
	if t.weight == 0 {
		return 0
	}
	spent := threadTime() - t.start
	runtime.UnlockOSThread()
	return max(spent, 0) * t.weight
}

// Announce comes before long work, and a timed call implies it. It makes an
// ordinary system call, which wakes the runtime's monitor thread. That sleeps on
// through the relay's raw calls, and without it no goroutine is preempted.
func Announce() { threadTime() }
