package budget

import (
	"bytes"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// roomy is a limit whose reserve holds a few frames of SmallFrame.
const roomy = 64 << 20

func always() bool { return true }

// jammed returns an account in which slow peers hold all but the reserve, and
// the ticket, for ever. Another of them is first in line.
func jammed(t *testing.T) *Account {
	t.Helper()
	a := NewAccount(roomy)
	expectGranted(t, "the filler", charging(open(t.Context(), a), roomy*3/4+Allowance), true)
	expectGranted(t, "the holder", charging(open(t.Context(), a), roomy), true)
	expectGranted(t, "the first in line", charging(open(t.Context(), a), roomy), false)
	return a
}

func TestOnlyASmallFrameThatIsReadyGetsTheReserve(t *testing.T) {
	for name, c := range map[string]struct {
		size  int
		ready func() bool
		want  bool
	}{
		"small and ready":  {SmallFrame, always, true},
		"a byte too large": {SmallFrame + 1, always, false},
		"not ready":        {SmallFrame, func() bool { return false }, false},
		"cannot tell":      {SmallFrame, nil, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a := jammed(t)
				done := charging(a.Open(t.Context(), c.size, c.ready), c.size)
				expectGranted(t, "at once, the frame", done, c.want)
				time.Sleep(time.Minute)
				expectGranted(t, "later, the frame", done, c.want)
			})
		})
	}
}

func TestAFrameGetsTheReserveSoonAfterItIsReadyAndThenWaitsNoMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ready atomic.Bool
		l := jammed(t).Open(t.Context(), SmallFrame, ready.Load)
		done := charging(l, 2*Allowance)
		time.Sleep(time.Minute)
		ready.Store(true)
		time.Sleep(lastPoll)
		expectGranted(t, "the frame", done, true)
		ready.Store(false)
		expectGranted(t, "its rewrite", charging(l, 3*SmallFrame), true)
	})
}

func TestLargerFramesCannotCrowdSmallerOnesOutOfTheReserve(t *testing.T) {
	for _, need := range []int{SmallFrame, 3 << 20, 7 << 20, 40 << 20} {
		synctest.Test(t, func(t *testing.T) {
			a := jammed(t)
			for range 50 { // which keep what they get
				l := a.Open(t.Context(), SmallFrame, always)
				go func() { _, _ = l.Charge(SmallFrame), l.Charge(need) }()
				synctest.Wait()
			}
			expectGranted(t, "a small frame", charging(a.Open(t.Context(), 100<<10, always), 200<<10), true)
		})
	}
}

// churn runs frames that grow in steps, until all have finished. synctest fails on a deadlock.
func churn(t *testing.T, a *Account, seed uint64, frame func(*rand.Rand) (size int, ready func() bool), most int64) {
	t.Helper()
	const workers, steps = 24, 3
	var wg sync.WaitGroup
	for w := range workers {
		wg.Go(func() {
			rng := rand.New(rand.NewPCG(seed, uint64(w)))
			mark := bytes.Repeat([]byte{byte(w)}, 64)
			for range 10 {
				size, ready := frame(rng)
				l := a.Open(t.Context(), size, ready)
				var out []byte
				for range steps {
					switch rng.IntN(6) {
					case 0:
						l.Free(l.TryAlloc(size))
					case 1:
						out, _ = l.Alloc(max(size/8, len(mark)))
						out = append(out, mark...)
					default:
						_ = l.Charge(size)
					}
					if used, _ := a.Usage(); used > most+workers*Allowance {
						t.Errorf("seed %d: %d bytes are in use", seed, used)
					}
					time.Sleep(time.Duration(rng.IntN(5)) * time.Millisecond)
				}
				l.Keep(out)
				if time.Sleep(time.Millisecond); out != nil && !bytes.Equal(out, mark) {
					t.Errorf("seed %d: two leases share a buffer", seed)
				}
				l.Release()
			}
		})
	}
	wg.Wait()
}

func TestFramesOfEverySizeAllFinishWithinTheBound(t *testing.T) {
	const largest = 4 << 20
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			a := NewAccount(256 << 10 << (seed % 7))
			churn(t, a, seed, func(rng *rand.Rand) (int, func() bool) {
				from := time.Now().Add(time.Duration(rng.IntN(20)) * time.Millisecond)
				later := func() bool { return time.Now().After(from) }
				return 1 + rng.IntN(largest>>rng.IntN(8)), []func() bool{nil, always, later}[rng.IntN(3)]
			}, a.limit+3*largest)
			if expectUsed(t, a, 0); a.counted != 0 || a.ticket != nil || len(a.waiters)+len(a.ready) > 0 {
				t.Errorf("seed %d leaves %+v", seed, a)
			}
		})
	}
}

func TestSmallFramesAllFinishOnTheReserveAlone(t *testing.T) {
	for seed := range uint64(10) {
		synctest.Test(t, func(t *testing.T) {
			a := jammed(t)
			before, _ := a.Usage()
			churn(t, a, seed, func(rng *rand.Rand) (int, func() bool) {
				return 1 + rng.IntN(SmallFrame>>rng.IntN(5)), always
			}, before+roomy/4)
			expectUsed(t, a, before)
		})
	}
}
