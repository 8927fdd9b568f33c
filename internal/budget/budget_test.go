package budget

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

const (
	limit = 1 << 20
	// filling is what one lease holds when it has all but the reserve.
	filling = limit - limit/4 + Allowance
)

// open starts a lease that never uses the reserve.
func open(ctx context.Context, a *Account) *Lease { return a.Open(ctx, 0, nil) }

func hasTicket(l *Lease) bool {
	l.account.mu.Lock()
	defer l.account.mu.Unlock()
	return l.account.ticket == l
}

// charging charges in the background, and returns once that is done or waits.
func charging(l *Lease, n int) <-chan error {
	done := make(chan error, 1)
	go func() { done <- l.Charge(n) }()
	synctest.Wait()
	return done
}

func expectGranted(t *testing.T, who string, done <-chan error, want bool) {
	t.Helper()
	if synctest.Wait(); (len(done) > 0) != want {
		t.Fatalf("%s has its memory: %v, want %v", who, !want, want)
	}
}

func expectUsed(t *testing.T, a *Account, want int64) {
	t.Helper()
	if used, _ := a.Usage(); used != want {
		t.Fatalf("%d bytes are in use, want %d", used, want)
	}
}

// exhausted returns an account that is full but for its reserve, and whose ticket is taken.
func exhausted(t *testing.T) (a *Account, filler, overdrawn *Lease) {
	t.Helper()
	a = NewAccount(limit)
	filler, overdrawn = open(t.Context(), a), open(t.Context(), a)
	expectGranted(t, "the first lease", charging(filler, filling), true)
	expectGranted(t, "the second lease", charging(overdrawn, limit), true)
	return a, filler, overdrawn
}

func TestTheTicketGoesToTheOldestWaiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, filler, holder := exhausted(t)
		older, newer := open(t.Context(), a), open(t.Context(), a)
		newerDone, olderDone := charging(newer, limit), charging(older, limit)
		expectGranted(t, "the holder", charging(holder, 10*limit), true)
		expectGranted(t, "the older", olderDone, false)
		if hasTicket(filler) || !hasTicket(holder) {
			t.Fatal("the wrong lease has the ticket")
		}
		holder.Release()
		expectGranted(t, "the older", olderDone, true)
		expectGranted(t, "the newer", newerDone, false)
		older.Release()
		expectGranted(t, "the newer", newerDone, true)
	})
}

func TestAllTheWaitersOfALeaseShareItsTicket(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, _, holder := exhausted(t)
		l := open(t.Context(), a)
		first, second := charging(l, limit), charging(l, limit)
		holder.Release()
		expectGranted(t, "the first", first, true)
		expectGranted(t, "the second", second, true)
	})
}

func TestAHugeFrameDoesNotStopThoseThatFit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := NewAccount(limit)
		expectGranted(t, "the huge one", charging(open(t.Context(), a), 10*limit), true)
		expectGranted(t, "the other", charging(open(t.Context(), a), filling), true)
	})
}

func TestASmallFrameAndItsCopyNeverWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, _, _ := exhausted(t)
		l := open(t.Context(), a)
		for _, n := range []int{16 << 10, 17 << 10} {
			expectGranted(t, "a small frame", charging(l, roundUp(n)), true)
		}
	})
}

func TestACancelledWaitIsTimedAndLetsTheNextGoOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, filler, _ := exhausted(t)
		filler.Release()
		ctx, cancel := context.WithCancel(t.Context())
		l := open(ctx, a)
		cancelled, next := charging(l, 2*limit), charging(open(t.Context(), a), filling)
		expectGranted(t, "the next", next, false)
		time.Sleep(time.Second)
		cancel()
		if err := <-cancelled; !errors.Is(err, context.Canceled) {
			t.Fatalf("got %v", err)
		}
		expectGranted(t, "the next", next, true)
		expectUsed(t, a, limit+filling)

		time.Sleep(time.Minute)
		if _, waited := a.Usage(); waited != 2*time.Second || l.Waited() != time.Second || a.Contended() != time.Second {
			t.Errorf("all waited %v, the lease %v, contended for %v", waited, l.Waited(), a.Contended())
		}
	})
}

func TestKeepKeepsJustTheBuffersThatHoldAPiece(t *testing.T) {
	account := NewAccount(limit)
	l := open(t.Context(), account)
	var bufs [4][]byte
	for i := range bufs {
		buf, _ := l.Alloc(1024 << i)
		bufs[i] = buf[:cap(buf)]
	}
	_ = l.Charge(5)
	held := l.Keep(bufs[3][8191:], make([]byte, 9), bufs[0][:1], nil, bufs[0][7:9])
	if used, _ := account.Usage(); held != 1024+8192 || used != int64(held) || len(l.buffers) != 2 {
		t.Errorf("%d bytes in %d buffers are held, and %d charged", held, len(l.buffers), used)
	}
}

func TestKeepAndFreeTakeBackTheRightBuffers(t *testing.T) {
	a := NewAccount(limit)
	l := open(t.Context(), a)
	var bufs [3][]byte
	for i := range bufs {
		bufs[i], _ = l.Alloc(1024 << i)
	}
	l.Free(append(bufs[0], 1))
	l.Free(bufs[0])
	l.Free(make([]byte, 10))
	expectUsed(t, a, 2048+4096)
	l.Keep(bufs[1])
	expectUsed(t, a, 2048)
	l.Keep(make([]byte, 100)) // an append has outgrown its buffer
	expectUsed(t, a, 0)
	_, _ = l.Alloc(1)
	l.Release()
	l.Release()
	expectUsed(t, a, 0)
}

func TestEverySizeHasAPoolOfItsOwnAndWastesLittle(t *testing.T) {
	sizes := map[*sync.Pool]int{}
	for n := 0; n < 2*largestKept; n += 1 + n/100 {
		size := roundUp(n)
		if size < n || size > max(smallest, n+n/4) {
			t.Fatalf("%d bytes get %d", n, size)
		}
		if pool := poolFor(size); pool != nil {
			if other, ok := sizes[pool]; ok && other != size {
				t.Fatalf("%d and %d share a pool", other, size)
			}
			sizes[pool] = size
		}
	}
}

func TestFramesThatGrowWhileHoldingAllFinishWithinTheBound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // which also fails on a deadlock
		const workers, steps, largest = 16, 4, 128 << 10
		a := NewAccount(2 * largest)
		var wg sync.WaitGroup
		for w := range workers {
			wg.Go(func() {
				rng := rand.New(rand.NewPCG(uint64(w), 1))
				mark := bytes.Repeat([]byte{byte(w)}, 64)
				for range 30 {
					l := open(t.Context(), a)
					var bufs [steps][]byte
					for i := range bufs {
						buf, _ := l.Alloc(len(mark) + rng.IntN(largest-len(mark)))
						bufs[i] = append(buf, mark...)
						time.Sleep(time.Duration(rng.IntN(10)))
					}
					if used, _ := a.Usage(); used > a.limit+steps*largest+workers*Allowance {
						t.Errorf("%d bytes are in use", used)
					}
					for _, buf := range bufs {
						if !bytes.Equal(buf, mark) {
							t.Error("two leases share a buffer")
						}
					}
					l.Release()
				}
			})
		}
		wg.Wait()
		expectUsed(t, a, 0)
	})
}

func TestKeepGivesBackTheTicketOnlyIfTheRestFits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := NewAccount(limit)
		holder := open(t.Context(), a)
		huge, _ := holder.Alloc(2 * limit)
		modest, _ := holder.Alloc(limit / 4)
		next := charging(open(t.Context(), a), limit)
		holder.Keep(huge, modest)
		expectGranted(t, "the next", next, false)
		holder.Keep(modest)
		expectGranted(t, "the next", next, true)
		expectUsed(t, a, limit+limit/4)
	})
}

func TestTryAllocNeverWaitsOverdrawsOrJumpsTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := NewAccount(limit)
		l, holder := a.Open(t.Context(), 1, always), open(t.Context(), a)
		try := func(l *Lease, n int, want bool, when string) {
			t.Helper()
			before, _ := a.Usage()
			buf := l.TryAlloc(n)
			if (buf != nil) != want || want && (len(buf) > 0 || cap(buf) < n) {
				t.Fatalf("%s: got %d of %d bytes", when, cap(buf), n)
			}
			expectUsed(t, a, before+int64(cap(buf)))
		}
		try(l, limit/2, true, "with room")
		try(l, limit*3/8, false, "with room only in the reserve")
		expectGranted(t, "the holder", charging(holder, limit), true)
		try(holder, 1, false, "with the ticket")
		try(l, 1024, true, "beside the ticket")
		expectGranted(t, "a waiter", charging(open(t.Context(), a), limit), false)
		try(l, 1024, false, "behind a waiter")
		try(open(t.Context(), a), Allowance, true, "within the allowance")
	})
}

func TestAnAccountIsCrowdedWhenNearlyFullOrWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := NewAccount(limit)
		expect := func(want bool, when string) {
			t.Helper()
			if synctest.Wait(); a.Crowded() != want {
				t.Fatalf("crowded %s: %v", when, !want)
			}
		}
		expect(false, "when empty")
		charging(open(t.Context(), a), 10*limit)
		expect(false, "by the ticket's holder alone")
		l := open(t.Context(), a)
		charging(l, limit*5/8+Allowance)
		expect(false, "at five eighths")
		charging(l, 1)
		expect(true, "past five eighths")
		l.Release()
		ctx, cancel := context.WithCancel(t.Context())
		charging(open(ctx, a), limit)
		expect(true, "with a waiter")
		cancel()
		expect(false, "once that has gone")
	})
}

func TestOnlyWhatIsPastTheAllowanceBurdens(t *testing.T) {
	l := open(t.Context(), NewAccount(limit))
	if _ = l.Charge(Allowance); l.Burdens() {
		t.Error("the allowance is a burden")
	}
	if _ = l.Charge(1); !l.Burdens() {
		t.Error("a byte more is none")
	}
	if l.Release(); l.Burdens() {
		t.Error("a released lease is a burden")
	}
}
