// Package budget hands out pooled buffers within a memory limit.
//
// Three quarters of an account serve frames in order of age. They grow as their
// bytes arrive, so one may have to wait for memory while it holds some, and a
// full account of such frames would be a deadlock. Each account therefore has one
// overdraft ticket: the oldest waiting frame takes it, and waits no more.
//
// Slow peers can fill those three quarters for as long as they like. The last is
// a reserve, for small frames that have nothing else to wait for and so will soon
// give it back. Use is at most the limit, one frame, and each lease's Allowance.
package budget

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// Allowance is what a lease may hold without ever waiting, and beside the limit:
	// the edited copy of a frame that fits a window. It keeps heartbeats flowing.
	Allowance = 40 << 10
	// SmallFrame is the largest that may use the reserve: a broker's largest batch
	// by default, with its headers.
	SmallFrame = 1<<20 + 8<<10

	// A waiting small frame is asked this often whether it is ready for the reserve.
	firstPoll, lastPoll = time.Millisecond, 32 * time.Millisecond
)

// Account is a memory limit that leases share.
type Account struct {
	limit, reserve int64
	opened         atomic.Uint64 // leases so far, which orders them by age

	mu sync.Mutex
	// used is what leases hold, and counted what they have of the limit.
	used, counted int64
	idle          freeList
	ticket        *Lease
	// waiters are oldest first. Those that are ready are also in ready, smallest first.
	waiters, ready []*waiter
	waited         time.Duration
	// contended is the time with waiters, less the spell since contendedAt.
	contended   time.Duration
	contendedAt time.Time
}

type waiter struct {
	lease   *Lease
	n       int64
	granted chan struct{}
}

// NewAccount returns an account of limit bytes.
func NewAccount(limit int64) *Account { return &Account{limit: limit, reserve: limit / 4} }

// Usage returns the bytes in use, and the sum of all finished waits for them.
func (a *Account) Usage() (used int64, waited time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.used, a.waited
}

// Crowded reports whether the next frame would probably have to wait.
func (a *Account) Crowded() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.waiters) > 0 || a.shared() > a.limit-a.reserve-a.reserve/2
}

// Contended is a clock that runs only while somebody waits for memory.
func (a *Account) Contended() time.Duration {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.contendedAt.IsZero() {
		return a.contended
	}
	return a.contended + time.Since(a.contendedAt)
}

// shared leaves the ticket holder out, so that one huge or slow frame does not
// stop all the others.
func (a *Account) shared() int64 {
	if a.ticket == nil {
		return a.counted
	}
	return a.counted - a.ticket.counted(0)
}

// fits reports whether l may have n more bytes without the reserve or the ticket.
func (a *Account) fits(l *Lease, n int64) bool {
	return a.shared()+l.counted(n)-l.counted(0) <= a.limit-a.reserve
}

// set makes held and credit l's.
func (a *Account) set(l *Lease, held, credit int64) {
	a.used, a.counted = a.used+held-l.held.Load(), a.counted-l.counted(0)
	l.held.Store(held)
	l.credit = credit
	a.counted += l.counted(0)
}

// tryCharge takes n bytes for l if that needs no wait, and no overdraft.
func (a *Account) tryCharge(l *Lease, n int64) bool {
	if l.counted(n) > l.counted(0) && (len(a.waiters) > 0 || a.ticket == l || !a.fits(l, n)) {
		return false
	}
	a.set(l, l.held.Load()+n, l.credit)
	return true
}

// charge takes n bytes for l, waiting until they are free or l's context ends.
// It needs the mutex, and lets go of it meanwhile.
func (a *Account) charge(l *Lease, n int64) error {
	if a.ticket == l {
		a.set(l, l.held.Load()+n, l.credit)
		return nil
	}
	if a.tryCharge(l, n) {
		return nil
	}
	a.set(l, l.held.Load(), min(l.credit, l.held.Load())) // others can use the rest meanwhile
	w := &waiter{lease: l, n: n, granted: make(chan struct{})}
	at, _ := slices.BinarySearchFunc(a.waiters, l.age, func(w *waiter, age uint64) int { return cmp.Compare(w.lease.age, age) })
	a.waiters = slices.Insert(a.waiters, at, w)
	a.dispatch()

	start := time.Now()
	a.mu.Unlock()
	a.await(w)
	a.mu.Lock()
	spent := time.Since(start)
	a.waited, l.waited = a.waited+spent, l.waited+spent
	select {
	case <-w.granted:
		return nil
	default:
		a.remove(w)
		a.dispatch()
		return l.ctx.Err()
	}
}

// await lets a small frame queue for the reserve too, as soon as it is ready.
func (a *Account) await(w *waiter) {
	l := w.lease
	asking := l.size <= SmallFrame && l.ready != nil
	for pause := firstPoll; ; pause = min(2*pause, lastPoll) {
		var again <-chan time.Time
		if asking && l.ready() {
			asking = false
			a.promote(w)
		} else if asking {
			again = time.After(pause)
		}
		select {
		case <-w.granted:
			return
		case <-l.ctx.Done():
			return
		case <-again:
		}
	}
}

func (a *Account) promote(w *waiter) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if slices.Contains(a.waiters, w) {
		at, _ := slices.BinarySearchFunc(a.ready, w.lease.size+1, func(w *waiter, size int) int { return cmp.Compare(w.lease.size, size) })
		a.ready = slices.Insert(a.ready, at, w)
		a.dispatch()
	}
}

// dispatch serves the waiters, for as long as it can.
func (a *Account) dispatch() {
	for len(a.waiters) > 0 {
		w := a.waiters[0]
		if w.lease != a.ticket && !a.fits(w.lease, w.n) {
			if a.ticket != nil {
				break
			}
			a.ticket = w.lease // whose other waiters are next in line
		}
		a.grant(w, w.lease.credit)
	}
	for i := 0; i < len(a.ready); {
		if credit, ok := a.reserveFor(a.ready[i]); ok {
			a.grant(a.ready[i], credit)
		} else {
			i++
		}
	}
	switch waiting := len(a.waiters) > 0; {
	case waiting && a.contendedAt.IsZero():
		a.contendedAt = time.Now()
	case !waiting && !a.contendedAt.IsZero():
		a.contended += time.Since(a.contendedAt)
		a.contendedAt = time.Time{}
	}
}

// reserveFor returns what w may have of the reserve: at once, all that a frame
// usually needs. The reserve has no ticket to end a deadlock among those that turn
// out to need more. So a newcomer takes at most a quarter of what is free, and
// growth leaves an eighth of the reserve for smaller frames.
func (a *Account) reserveFor(w *waiter) (credit int64, ok bool) {
	l := w.lease
	need, free := l.held.Load()+w.n, a.limit-a.shared()
	if l.credit > 0 {
		return need, need-Allowance-l.counted(0) <= free-a.reserve/8
	}
	credit = max(min(max(4*int64(l.size), 2*need, a.reserve/64), a.reserve/4), need)
	return credit, credit-Allowance-l.counted(0) <= free/4
}

func (a *Account) grant(w *waiter, credit int64) {
	a.set(w.lease, w.lease.held.Load()+w.n, credit)
	a.remove(w)
	close(w.granted)
}

func (a *Account) remove(w *waiter) {
	same := func(other *waiter) bool { return other == w }
	a.waiters, a.ready = slices.DeleteFunc(a.waiters, same), slices.DeleteFunc(a.ready, same)
}
