package budget

import (
	"math/bits"
	"slices"
	"sync"
	"time"
)

const (
	smallest = 256
	// Small buffers idle in a sync.Pool for each size. Large ones would add up to
	// several times the budget there, so they idle on their account's free list.
	largestSmallBits = 17
	// Still larger ones are rare, and only the latest is kept.
	largestKept = 16 << 20
	// Four sizes to each doubling waste at most a fifth of a buffer.
	stepBits = 2
	// idleLife is the least that an unused buffer is kept, and half of the most.
	idleLife = time.Second
)

var pools [(largestSmallBits + 2) << stepBits]sync.Pool

// roundUp returns the buffer size that serves a request for n bytes.
func roundUp(n int) int {
	if n > largestKept {
		return n
	}
	n = max(n, smallest)
	step := 1 << (bits.Len(uint(n)) - 1 - stepBits)
	return (n + step - 1) &^ (step - 1)
}

// poolFor returns the pool for a size from roundUp, or nil if that is large.
func poolFor(size int) *sync.Pool {
	if size > 1<<largestSmallBits {
		return nil
	}
	shift := bits.Len(uint(size)) - 1 - stepBits
	return &pools[shift<<stepBits+size>>shift]
}

// freeList keeps large buffers for reuse, in the room that leases leave. Its
// account's mutex guards it.
type freeList struct {
	bytes int64
	// buffers are oldest first, and the first stale of them were there at the last sweep.
	buffers  []*[]byte
	stale    int
	sweeping bool
	// huge is beside the limit, as the overdraft that it came from was. As garbage,
	// a run of such buffers would take several times as much.
	huge *[]byte
}

// take returns an idle buffer of a size from roundUp, or nil.
func (a *Account) take(size int) *[]byte {
	if pool := poolFor(size); pool != nil {
		buf, _ := pool.Get().(*[]byte)
		return buf
	}
	if huge := a.idle.huge; huge != nil && size > largestKept {
		if a.idle.huge = nil; cap(*huge) == size {
			return huge
		}
	}
	for i, buf := range slices.Backward(a.idle.buffers) {
		if cap(*buf) == size {
			a.idle.remove(i)
			return buf
		}
	}
	return nil
}

// put takes back a buffer. The caller then trims the list.
func (a *Account) put(buf *[]byte) {
	if pool := poolFor(cap(*buf)); pool != nil {
		pool.Put(buf)
	} else if cap(*buf) <= largestKept {
		a.idle.buffers, a.idle.bytes = append(a.idle.buffers, buf), a.idle.bytes+int64(cap(*buf))
	} else {
		a.idle.huge = buf
	}
}

// trim drops the oldest idle buffers for which there is no room. That is half as
// much again as the limit: a full account would else make garbage of most of them.
func (a *Account) trim() {
	for len(a.idle.buffers) > 0 && a.counted+a.idle.bytes > a.limit+a.limit/2 {
		a.idle.remove(0)
	}
	if (len(a.idle.buffers) > 0 || a.idle.huge != nil) && !a.idle.sweeping {
		a.idle.sweeping = true
		time.AfterFunc(idleLife, a.sweep)
	}
}

func (a *Account) sweep() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for a.idle.stale > 0 {
		a.idle.remove(0)
	}
	a.idle.stale, a.idle.sweeping, a.idle.huge = len(a.idle.buffers), false, nil
	a.trim()
}

func (f *freeList) remove(i int) {
	if i < f.stale {
		f.stale--
	}
	f.bytes -= int64(cap(*f.buffers[i]))
	f.buffers = slices.Delete(f.buffers, i, i+1)
}
