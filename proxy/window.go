package proxy

import (
	"io"
	"sync"
)

// windowBytes holds a default producer's batch with its headers, so that one
// system call reads it.
const windowBytes = 32 << 10

type windowBuffer = [windowBytes]byte

var windowBuffers = sync.Pool{New: func() any { return new(windowBuffer) }}

// source is a connection that can be waited on without a buffer.
type source interface {
	io.Reader
	// await returns the next bytes in a buffer from windowBuffers, or an error.
	await() (*windowBuffer, int, error)
}

// window is a buffered reader that has a buffer only while a frame is under way.
// Most connections are idle most of the time.
type window struct {
	source source
	buf    *windowBuffer
	// buf[start:end] has been read from the source, and not yet consumed.
	start, end int
}

// Await waits for the first byte of a frame. Earlier results of Peek become invalid.
func (w *window) Await() (err error) {
	if w.Buffered() == 0 {
		w.release()
		w.buf, w.end, err = w.source.await()
	}
	return err
}

func (w *window) release() {
	if w.buf != nil {
		windowBuffers.Put(w.buf)
	}
	w.buf, w.start, w.end = nil, 0, 0
}

func (w *window) Size() int { return windowBytes }

func (w *window) Buffered() int { return w.end - w.start }

// Bytes returns what is buffered.
func (w *window) Bytes() []byte {
	if w.buf == nil {
		return nil
	}
	return w.buf[w.start:w.end]
}

// Peek is as for a bufio.Reader, with n at most Size.
func (w *window) Peek(n int) (_ []byte, err error) {
	if w.buf == nil {
		w.buf = windowBuffers.Get().(*windowBuffer)
	}
	if w.Buffered() < n {
		w.start, w.end = 0, copy(w.buf[:], w.buf[w.start:w.end])
	}
	for w.Buffered() < n && err == nil {
		var read int
		read, err = w.source.Read(w.buf[w.end:])
		w.end += read
	}
	if w.Buffered() < n {
		return w.buf[w.start:w.end], err
	}
	return w.buf[w.start:][:n], nil // an error will come again
}

func (w *window) Discard(n int) (int, error) {
	for left := n; left > 0; {
		chunk, err := w.Peek(min(left, windowBytes))
		w.start += len(chunk)
		if left -= len(chunk); err != nil {
			return n - left, err
		}
	}
	return n, nil
}

// Read is for the rest of a frame, so it passes the buffer by once that is empty.
func (w *window) Read(p []byte) (int, error) {
	if w.Buffered() == 0 {
		w.release()
		return w.source.Read(p)
	}
	n := copy(p, w.buf[w.start:w.end])
	w.start += n
	return n, nil
}

// awaitByByte is await for any reader. It costs a plain socket a second read, but not TLS.
func awaitByByte(r io.Reader, first *[1]byte) (*windowBuffer, int, error) {
	if _, err := io.ReadFull(r, first[:]); err != nil {
		return nil, 0, err
	}
	buf := windowBuffers.Get().(*windowBuffer)
	return buf, copy(buf[:], first[:]), nil
}
