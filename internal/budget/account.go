// Package budget hands out pooled buffers within a memory limit.
//
// Frames grow as their bytes arrive, so one may have to wait for memory while
// it holds some, and a full account of such frames would be a deadlock. Each
// account therefore has one overdraft ticket. When it is full, the oldest
// waiting frame takes the ticket, waits no more, and returns it once written.
// Use is thus at most the limit, one frame, and each lease's Allowance.
package budget

import (
	"cmp"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Allowance is what a lease may hold without ever waiting: a frame of 16 KiB
// and its edited copy. It keeps heartbeats flowing when memory is short.
const Allowance = 40 << 10

// Account is a memory limit that leases share.
type Account struct {
	limit  int64
	idle   shelf
	opened atomic.Uint64 // leases so far, which orders them by age

	mu      sync.Mutex
	used    int64
	ticket  *Lease
	waiters []*waiter // oldest lease first
	waited  time.Duration
	// contended is the time with waiters, less the spell since contendedAt.
	contended   time.Duration
	contendedAt time.Time
}

type waiter struct {
	lease   *Lease
	n       int64
	granted chan struct{}
}

// NewAccount returns an account of limit bytes. Large buffers of half as many
// more may idle beside it, for a second or two.
func NewAccount(limit int64) *Account {
	return &Account{limit: limit, idle: shelf{limit: int(min(limit/2, math.MaxInt32))}}
}

// Usage returns the bytes in use, and the sum of all finished waits for them.
func (a *Account) Usage() (used int64, waited time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.used, a.waited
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

// charge takes n bytes for l, waiting until they are free or l's context ends.
func (a *Account) charge(l *Lease, n int64) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if l.held+n <= Allowance || a.ticket == l || len(a.waiters) == 0 && a.fits(n) {
		a.add(l, n)
		return nil
	}
	w := &waiter{lease: l, n: n, granted: make(chan struct{})}
	at, _ := slices.BinarySearchFunc(a.waiters, l.age, func(w *waiter, age uint64) int { return cmp.Compare(w.lease.age, age) })
	a.waiters = slices.Insert(a.waiters, at, w)
	a.dispatch()

	start := time.Now()
	a.mu.Unlock()
	select {
	case <-w.granted:
	case <-l.ctx.Done():
	}
	a.mu.Lock()
	spent := time.Since(start)
	a.waited += spent
	l.waited += spent
	select {
	case <-w.granted:
		return nil
	default:
		a.waiters = slices.DeleteFunc(a.waiters, func(other *waiter) bool { return other == w })
		a.dispatch()
		return l.ctx.Err()
	}
}

// fits leaves the ticket holder out, so that one huge or slow frame does not
// stop all the others.
func (a *Account) fits(n int64) bool {
	used := a.used
	if a.ticket != nil {
		used -= a.ticket.held
	}
	return used+n <= a.limit
}

func (a *Account) add(l *Lease, n int64) {
	a.used += n
	l.held += n
}

// dispatch serves the waiters in order, for as long as it can.
func (a *Account) dispatch() {
	for len(a.waiters) > 0 {
		w := a.waiters[0]
		if w.lease != a.ticket && !a.fits(w.n) {
			if a.ticket != nil {
				break
			}
			a.ticket = w.lease // whose other waiters are next in line
		}
		a.add(w.lease, w.n)
		close(w.granted)
		a.waiters[0] = nil
		a.waiters = a.waiters[1:]
	}
	switch waiting := len(a.waiters) > 0; {
	case waiting && a.contendedAt.IsZero():
		a.contendedAt = time.Now()
	case !waiting && !a.contendedAt.IsZero():
		a.contended += time.Since(a.contendedAt)
		a.contendedAt = time.Time{}
	}
}
