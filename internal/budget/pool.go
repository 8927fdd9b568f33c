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
	// several times the budget there, so they idle on a shelf of bounded size.
	largestSmallBits = 17
	// Still larger ones are rare, and left to the garbage collector.
	largestShelved = 16 << 20
	// Four sizes to each doubling waste at most a fifth of a buffer.
	stepBits = 2
	// shelfLife is the least that an unused buffer is kept, and half of the most.
	shelfLife = time.Second
)

var pools [(largestSmallBits + 2) << stepBits]sync.Pool

// roundUp returns the buffer size that serves a request for n bytes.
func roundUp(n int) int {
	if n > largestShelved {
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

// shelf keeps buffers for reuse. Nobody is charged for them.
type shelf struct {
	limit int

	mu    sync.Mutex
	bytes int
	// buffers are oldest first, and the first stale of them were there at the last sweep.
	buffers  []*[]byte
	stale    int
	sweeping bool
}

func (s *shelf) get(size int) *[]byte {
	var buf *[]byte
	if pool := poolFor(size); pool != nil {
		buf, _ = pool.Get().(*[]byte)
	} else {
		buf = s.take(size)
	}
	if buf == nil {
		return new(make([]byte, size))
	}
	return buf
}

func (s *shelf) take(size int) *[]byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, buf := range slices.Backward(s.buffers) {
		if cap(*buf) == size {
			s.remove(i)
			return buf
		}
	}
	return nil
}

func (s *shelf) put(buf *[]byte) {
	size := cap(*buf)
	if pool := poolFor(size); pool != nil {
		pool.Put(buf)
		return
	}
	if size > min(largestShelved, s.limit) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.bytes+size > s.limit {
		s.remove(0)
	}
	s.buffers, s.bytes = append(s.buffers, buf), s.bytes+size
	if !s.sweeping {
		s.sweeping = true
		time.AfterFunc(shelfLife, s.sweep)
	}
}

func (s *shelf) remove(i int) {
	if i < s.stale {
		s.stale--
	}
	s.bytes -= cap(*s.buffers[i])
	s.buffers = slices.Delete(s.buffers, i, i+1)
}

func (s *shelf) sweep() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.stale > 0 {
		s.remove(0)
	}
	s.stale = len(s.buffers)
	if s.sweeping = s.stale > 0; s.sweeping {
		time.AfterFunc(shelfLife, s.sweep)
	}
}
