package rewrite

import "errors"

// Memory supplies every buffer that a call needs, so that a caller can pool
// them and hold them to a budget. Buffers that are not freed, those of Results
// among them, are the caller's to reclaim. It must be safe for concurrent use.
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

// memoryError sets Memory's errors apart from a batch's own faults.
type memoryError struct{ error }

func (e memoryError) Unwrap() error { return e.error }

func isMemoryError(err error) bool {
	_, ok := errors.AsType[memoryError](err)
	return ok
}

// reserve gives *buf room for n more bytes, keeping its content.
func reserve(mem Memory, buf *[]byte, n int) error {
	old := *buf
	if old != nil && cap(old)-len(old) >= n {
		return nil
	}
	if len(old) == 0 {
		release(mem, buf) // first, so that both are not held at once
		old = nil
	}
	grown, err := mem.Alloc(len(old) + max(n, len(old)))
	if err != nil {
		return memoryError{err}
	}
	*buf = append(grown, old...)
	release(mem, &old)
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
