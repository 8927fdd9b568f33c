package budget

import (
	"context"
	"slices"
	"sync/atomic"
	"time"
	"unsafe"
)

// Lease is the memory of one frame: its input, scratch space and output. It is
// safe for concurrent use.
type Lease struct {
	account *Account
	ctx     context.Context // a lease lasts for one frame, and Alloc takes none
	age     uint64
	size    int
	ready   func() bool

	// The rest changes only under the account's mutex.
	held atomic.Int64
	// credit is what it has been given of the reserve, used or not.
	credit  int64
	waited  time.Duration
	buffers []*[]byte
}

// Open starts the lease of a frame of size bytes. Its waits end when ctx does.
// ready, unless nil, reports whether the frame waits for nothing but memory. It is
// called by the goroutine that waits.
func (a *Account) Open(ctx context.Context, size int, ready func() bool) *Lease {
	return &Lease{account: a, ctx: ctx, age: a.opened.Add(1), size: size, ready: ready}
}

// counted returns what l would have of the limit with n more bytes.
func (l *Lease) counted(n int64) int64 { return max(l.held.Load()+n-Allowance, l.credit-Allowance, 0) }

// Alloc returns an empty buffer with room for n bytes, waiting for it if need be.
func (l *Lease) Alloc(n int) ([]byte, error) {
	size := roundUp(n)
	l.account.mu.Lock()
	defer l.account.mu.Unlock()
	if err := l.account.charge(l, int64(size)); err != nil {
		return nil, err
	}
	return l.buffer(size), nil
}

// TryAlloc is Alloc for work that can be left undone: it returns nil rather than wait or overdraw.
func (l *Lease) TryAlloc(n int) []byte {
	size := roundUp(n)
	l.account.mu.Lock()
	defer l.account.mu.Unlock()
	if !l.account.tryCharge(l, int64(size)) {
		return nil
	}
	return l.buffer(size)
}

// buffer needs the mutex, and lets go of it to allocate.
func (l *Lease) buffer(size int) []byte {
	a := l.account
	buf := a.take(size)
	if a.trim(); buf == nil {
		a.mu.Unlock()
		buf = new(make([]byte, size))
		a.mu.Lock()
	}
	l.buffers = append(l.buffers, buf)
	return (*buf)[:0]
}

// Charge accounts for n bytes that the garbage collector manages.
func (l *Lease) Charge(n int) error {
	l.account.mu.Lock()
	defer l.account.mu.Unlock()
	defer l.account.trim()
	return l.account.charge(l, int64(n))
}

// TryCharge is Charge for work that can be left undone: it never waits or overdraws.
func (l *Lease) TryCharge(n int) bool {
	l.account.mu.Lock()
	defer l.account.mu.Unlock()
	defer l.account.trim()
	return l.account.tryCharge(l, int64(n))
}

// Refund takes back n bytes that were charged.
func (l *Lease) Refund(n int) {
	a := l.account
	a.mu.Lock()
	defer a.mu.Unlock()
	a.set(l, l.held.Load()-int64(n), l.credit)
	a.dispatch()
}

// Free takes back a buffer from Alloc, or any slice that begins where it does.
func (l *Lease) Free(buf []byte) {
	a := l.account
	a.mu.Lock()
	defer a.mu.Unlock()
	for i, b := range slices.Backward(l.buffers) { // mostly it is a recent one
		if address(*b) == address(buf) {
			l.buffers = slices.Delete(l.buffers, i, i+1)
			a.set(l, l.held.Load()-int64(cap(*b)), l.credit)
			a.put(b)
			a.dispatch()
			a.trim()
			return
		}
	}
}

// Keep takes back everything but the buffers in which pieces lie, and returns
// what those come to. The ticket goes back too, if they can do without it.
func (l *Lease) Keep(pieces ...[]byte) (held int) {
	starts := make([]uintptr, 0, 8)
	for _, piece := range pieces {
		starts = append(starts, address(piece))
	}
	slices.Sort(starts)

	a := l.account
	a.mu.Lock()
	defer a.mu.Unlock()
	l.buffers = slices.DeleteFunc(l.buffers, func(b *[]byte) bool {
		if i, _ := slices.BinarySearch(starts, address(*b)); i < len(starts) && starts[i]-address(*b) < uintptr(cap(*b)) {
			held += cap(*b)
			return false
		}
		a.put(b)
		return true
	})
	a.set(l, int64(held), min(l.credit, int64(held)))
	if a.ticket == l && (l.counted(0) == 0 || a.counted <= a.limit-a.reserve) {
		a.ticket = nil
	}
	a.dispatch()
	a.trim()
	return held
}

// Release takes back everything.
func (l *Lease) Release() { l.Keep() }

// Burdens reports whether l has any of the limit, which others may be waiting for.
func (l *Lease) Burdens() bool { return l.held.Load() > Allowance }

// Waited returns how long l has waited for memory.
func (l *Lease) Waited() time.Duration {
	l.account.mu.Lock()
	defer l.account.mu.Unlock()
	return l.waited
}

// address is only for comparing. Pooled buffers are on the heap, where nothing moves.
func address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }
