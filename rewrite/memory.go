package rewrite

import "errors"

// Memory supplies every buffer that a call needs, so that a caller can pool
// them and hold them to a budget. Buffers that are not freed, those of Results
// among them, are the caller's to reclaim. It must be safe for concurrent use.
//
// If it also has the method TryAlloc(n int) []byte, which returns nil where Alloc
// would wait or overdraw, then only the calling goroutine uses Alloc.
type Memory interface {
	// Alloc returns an empty buffer with room for n bytes. It may block, and
	// its error ends the call.
	Alloc(n int) ([]byte, error)
	// Free takes back a buffer from Alloc.
	Free(buf []byte)
}

type heap struct{}

func (heap) Alloc(n int) ([]byte, error) { return make([]byte, 0, n), nil }
func (heap) Free([]byte)                 {}

type tryAllocator interface{ TryAlloc(n int) []byte }

// spare is a Memory's free part.
type spare struct {
	mem Memory
	try tryAllocator
}

func spareOf(mem Memory) Memory {
	if try, ok := mem.(tryAllocator); ok {
		return spare{mem, try}
	}
	return mem
}

func (s spare) Alloc(n int) ([]byte, error) {
	if buf := s.try.TryAlloc(n); buf != nil {
		return buf, nil
	}
	return nil, errBusy
}

func (s spare) Free(buf []byte) { s.mem.Free(buf) }

// haltError sets a lack of memory or of a slot apart from a batch's own faults.
type haltError struct{ cause error }

func (e haltError) Error() string { return e.cause.Error() }
func (e haltError) Unwrap() error { return e.cause }

func isHalt(err error) bool {
	_, ok := errors.AsType[haltError](err)
	return ok
}

// reserve gives *buf room for n more bytes, keeping its content.
func reserve(mem Memory, buf *[]byte, n int) error {
	if *buf != nil && cap(*buf)-len(*buf) >= n {
		return nil
	}
	return resize(mem, buf, len(*buf)+max(n, len(*buf)))
}

// resize moves the content of *buf to a buffer with room for size bytes in all.
func resize(mem Memory, buf *[]byte, size int) error {
	if len(*buf) == 0 {
		release(mem, buf) // first, so that both are not held at once
	}
	grown, err := mem.Alloc(size)
	if err != nil {
		return haltError{err}
	}
	grown = append(grown, *buf...)
	release(mem, buf)
	*buf = grown
	return nil
}

// reuse empties *buf and gives it room for n bytes.
func reuse(mem Memory, buf *[]byte, n int) error {
	*buf = (*buf)[:0]
	return reserve(mem, buf, n)
}

func release(mem Memory, buf *[]byte) {
	if *buf != nil {
		mem.Free(*buf)
		*buf = nil
	}
}

// keptScratch is the largest buffer that is kept for the next batch. Beside the
// work on a larger one, taking it again costs nothing.
const keptScratch = 256 << 10

// spend frees scratch space whose content has been used, if it is large.
func spend(mem Memory, buf *[]byte) {
	if cap(*buf) > keptScratch {
		release(mem, buf)
	}
}

// begins reports whether part lies at the start of buf.
func begins(buf, part []byte) bool { return len(buf) > 0 && len(part) > 0 && &buf[0] == &part[0] }
