package budget

import (
	"math/bits"
	"sync"
)

const (
	smallest = 256
	// Larger buffers are left to the garbage collector: they are rare, and
	// nobody is charged for what idles in a pool.
	largestPooledBits = 24
	// Four sizes to each doubling waste at most a fifth of a buffer.
	stepBits = 2
)

var pools [(largestPooledBits + 2) << stepBits]sync.Pool

// roundUp returns the buffer size that serves a request for n bytes.
func roundUp(n int) int {
	if n > 1<<largestPooledBits {
		return n
	}
	n = max(n, smallest)
	step := 1 << (bits.Len(uint(n)) - 1 - stepBits)
	return (n + step - 1) &^ (step - 1)
}

// poolFor returns the pool for a size from roundUp, or nil.
func poolFor(size int) *sync.Pool {
	if size > 1<<largestPooledBits {
		return nil
	}
	shift := bits.Len(uint(size)) - 1 - stepBits
	return &pools[shift<<stepBits+size>>shift]
}

func getBuffer(size int) *[]byte {
	if pool := poolFor(size); pool != nil {
		if buf, ok := pool.Get().(*[]byte); ok {
			return buf
		}
	}
	return new(make([]byte, size))
}

func putBuffer(buf *[]byte) {
	if pool := poolFor(cap(*buf)); pool != nil {
		pool.Put(buf)
	}
}
