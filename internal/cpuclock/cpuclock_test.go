//go:build linux

package cpuclock

import (
	"runtime"
	"testing"
	"time"
)

// burn uses d of the calling thread's CPU time.
func burn(d time.Duration) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for start := threadTime(); threadTime()-start < d; {
		continue
	}
}

func TestWaitingIsNotCounted(t *testing.T) {
	timer := new(Sampler).Start(0)
	burn(20 * time.Millisecond)
	time.Sleep(300 * time.Millisecond)
	if got := timer.Stop(); got < 20*time.Millisecond || got > 200*time.Millisecond {
		t.Errorf("counted %v for 20ms of work and 300ms of sleep", got)
	}
}

func TestSampledCallsAreScaledToTheWhole(t *testing.T) {
	const calls = 80_000
	var s Sampler
	var weights time.Duration
	for range calls {
		timer := s.Start(100)
		weights += timer.weight
		timer.Stop()
	}
	// The standard deviation is under one percent.
	if weights < calls*0.9 || weights > calls*1.1 {
		t.Errorf("%d calls weigh %d", calls, weights)
	}
}
