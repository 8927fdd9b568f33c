package budget

import (
	"context"
	"slices"
	"time"
	"unsafe"
)

// Lease is the memory of one frame: its input, scratch space and output. It is
// safe for concurrent use.
type Lease struct {
	account *Account
	ctx     context.Context // a lease lasts for one frame, and Alloc takes none
	age     uint64

	// The rest is guarded by the account's mutex.
	held    int64
	waited  time.Duration
	buffers []*[]byte
}

// Open starts a lease. Its waits end when ctx does.
func (a *Account) Open(ctx context.Context) *Lease {
	return &Lease{account: a, ctx: ctx, age: a.opened.Add(1)}
}

// Alloc returns an empty buffer with room for n bytes, waiting for it if need be.
func (l *Lease) Alloc(n int) ([]byte, error) {
	size := roundUp(n)
	if err := l.Charge(size); err != nil {
		return nil, err
	}
	buf := l.account.idle.get(size)
	l.account.mu.Lock()
	defer l.account.mu.Unlock()
	l.buffers = append(l.buffers, buf)
	return (*buf)[:0], nil
}

// Charge accounts for n bytes that the garbage collector manages.
func (l *Lease) Charge(n int) error { return l.account.charge(l, int64(n)) }

// Free takes back a buffer from Alloc, or any slice that begins where it does.
func (l *Lease) Free(buf []byte) {
	a := l.account
	a.mu.Lock()
	defer a.mu.Unlock()
	for i, b := range slices.Backward(l.buffers) { // mostly it is a recent one
		if sameStart(*b, buf) {
			l.buffers = slices.Delete(l.buffers, i, i+1)
			a.add(l, -int64(cap(*b)))
			a.idle.put(b)
			a.dispatch()
			return
		}
	}
}

// Keep takes back everything but the buffer that buf begins.
func (l *Lease) Keep(buf []byte) {
	l.account.mu.Lock()
	defer l.account.mu.Unlock()
	l.retain(func(b []byte) bool { return sameStart(b, buf) })
	l.settle(cap(buf))
}

// KeepAround takes back everything but the buffers in which pieces lie, and
// returns what those come to.
func (l *Lease) KeepAround(pieces [][]byte) (held int) {
	starts := make([]uintptr, len(pieces))
	for i, piece := range pieces {
		starts[i] = address(piece)
	}
	slices.Sort(starts)

	l.account.mu.Lock()
	defer l.account.mu.Unlock()
	held = l.retain(func(b []byte) bool {
		i, _ := slices.BinarySearch(starts, address(b))
		return i < len(starts) && starts[i]-address(b) < uintptr(cap(b))
	})
	l.settle(held)
	return held
}

// retain pools the buffers that are not wanted, and returns the size of the others.
func (l *Lease) retain(wanted func([]byte) bool) (size int) {
	l.buffers = slices.DeleteFunc(l.buffers, func(b *[]byte) bool {
		if wanted(*b) {
			size += cap(*b)
			return false
		}
		l.account.idle.put(b)
		return true
	})
	return size
}

// settle makes n bytes all that l is charged for.
func (l *Lease) settle(n int) {
	a := l.account
	a.add(l, int64(n)-l.held)
	if l.held == 0 && a.ticket == l {
		a.ticket = nil
	}
	a.dispatch()
}

// Release takes back everything, the ticket too. It may be called again, and
// on a nil lease.
func (l *Lease) Release() {
	if l != nil {
		l.Keep(nil)
	}
}

// Overdrawn reports whether l has the ticket, which others may be waiting for.
func (l *Lease) Overdrawn() bool {
	l.account.mu.Lock()
	defer l.account.mu.Unlock()
	return l.account.ticket == l
}

// Waited returns how long l has waited for memory.
func (l *Lease) Waited() time.Duration {
	l.account.mu.Lock()
	defer l.account.mu.Unlock()
	return l.waited
}

func sameStart(a, b []byte) bool { return unsafe.SliceData(a) == unsafe.SliceData(b) }

// address is only for comparing. Pooled buffers are on the heap, where nothing moves.
func address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }
