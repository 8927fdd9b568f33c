package sock

import (
	"sync"
	"sync/atomic"
)

// A Conn has a window only while a frame is under way, since most connections
// are idle most of the time.
const (
	// WindowBytes holds a default producer's batch with its headers, so that one
	// system call reads it.
	WindowBytes = 32 << 10
	// wideBytes spares a large frame most of its system calls.
	wideBytes = 192 << 10
)

var (
	windows     = sync.Pool{New: func() any { return new(make([]byte, WindowBytes)) }}
	wideWindows = sync.Pool{New: func() any { return new(make([]byte, wideBytes)) }}
)

// WideWindows bounds the wide windows that some connections have between them.
type WideWindows struct{ free atomic.Int64 }

// NewWideWindows returns as many as fit in bytes.
func NewWideWindows(bytes int64) *WideWindows {
	var w WideWindows
	w.free.Store(bytes / wideBytes)
	return &w
}

// Widen borrows a wide window until the input runs dry, if one is free. It never
// waits. Earlier results of Peek and Bytes become invalid.
func (c *Conn) Widen() {
	if c.window != nil && len(*c.window) == wideBytes {
		return
	}
	if free := &c.options.Wide.free; free.Add(-1) < 0 {
		free.Add(1)
		return
	}
	wide := wideWindows.Get().(*[]byte)
	n := copy(*wide, c.Bytes())
	c.Release()
	c.window, c.end = wide, n
}

// Release gives up the window, and whatever is in it. It is for the reader.
func (c *Conn) Release() {
	switch {
	case c.window == nil:
	case len(*c.window) == wideBytes:
		wideWindows.Put(c.window)
		c.options.Wide.free.Add(1)
	default:
		windows.Put(c.window)
	}
	c.window, c.start, c.end = nil, 0, 0
}

// Buffered returns how many bytes are in the window.
func (c *Conn) Buffered() int { return c.end - c.start }

// Filled reports whether the last read took all the room that it had.
func (c *Conn) Filled() bool { return c.window != nil && c.end == len(*c.window) }

// Bytes returns those bytes.
func (c *Conn) Bytes() []byte {
	if c.window == nil {
		return nil
	}
	return (*c.window)[c.start:c.end]
}

// Consume drops the first n of them. They stay where they are until the next read.
func (c *Conn) Consume(n int) { c.start += n }

// Peek is as for a bufio.Reader, with n at most WindowBytes.
func (c *Conn) Peek(n int) (_ []byte, err error) {
	for c.Buffered() < n && err == nil {
		err = c.fill(false)
	}
	if c.Buffered() < n {
		return c.Bytes(), err
	}
	return c.Bytes()[:n], nil // an error will come again
}

// ReadAhead adds to the window, waiting as Await does. The window must have room.
func (c *Conn) ReadAhead() error { return c.fill(true) }

func (c *Conn) fill(awaiting bool) error {
	if c.window == nil {
		c.window = windows.Get().(*[]byte)
	}
	if c.start > 0 {
		c.start, c.end = 0, copy(*c.window, c.Bytes())
	}
	n, err := c.read((*c.window)[c.end:], awaiting)
	c.end += n
	return err
}

// Read is for the rest of a frame, so it passes the window by once that is empty.
func (c *Conn) Read(p []byte) (int, error) {
	if c.Buffered() == 0 {
		c.Release()
		return c.read(p, false)
	}
	n := copy(p, c.Bytes())
	c.start += n
	return n, nil
}
