package relay

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"kproxy/internal/budget"
	"kproxy/internal/sock"
	"kproxy/internal/wire"
)

// slowFrame is how long a frame may keep its memory once it is whole. For as long
// as it takes beyond that, the next ones in its direction are kept out of the reserve.
const slowFrame = 500 * time.Millisecond

// turnBytes is how much is streamed before other connections get the core. Go would
// allow each 10 ms, and behind a few hundred a small frame would wait for a second.
const turnBytes = 256 << 10

// pipe is one direction of a connection.
type pipe struct {
	from, to *sock.Conn
	account  *budget.Account
	ctx      context.Context
	// maxHeld bounds a frame that is read whole.
	maxHeld int
	// isClear reports whether a frame could be written without waiting for the peer.
	isClear func() bool

	// passed is how many bytes at the start of from's window are to be written as
	// they are. Small frames cost little but their system calls, so those that have
	// come together leave together. Nothing is held back for more to come.
	passed int
	// streamed counts towards turnBytes.
	streamed  int
	frame     Frame
	slowUntil time.Time
	// lease is the frame's, for others to see.
	lease atomic.Pointer[budget.Lease]
}

func (p *pipe) open(c *Conn, from, to *sock.Conn, account *budget.Account, isClear func() bool) {
	p.from, p.to, p.account, p.isClear, p.ctx, p.maxHeld = from, to, account, isClear, c.ctx, c.config.MaxFrameBytes
}

func (p *pipe) unread() []byte { return p.from.Bytes()[p.passed:] }

func (p *pipe) hasWhole() bool { return wire.Whole(p.unread()) != nil }

func (p *pipe) flush() error {
	if p.passed == 0 {
		return nil
	}
	passed := p.from.Bytes()[:p.passed]
	p.from.Consume(p.passed)
	p.passed = 0
	return p.to.Write(passed)
}

// await waits for a frame to begin.
func (p *pipe) await() error {
	if len(p.unread()) > 0 {
		return nil
	}
	if err := p.flush(); err != nil {
		return err
	}
	return p.from.Await()
}

// Peek implements wire.Buffered.
func (p *pipe) Peek(n int) ([]byte, error) {
	if unread := p.unread(); len(unread) >= n {
		return unread[:n], nil
	}
	if err := p.flush(); err != nil {
		return nil, err
	}
	if p.from.Filled() { // more is waiting, and one call can take it all
		p.from.Widen()
	}
	return p.from.Peek(n)
}

// handleNext gives handle the frame that has begun. This is the one place where a
// lease is released.
func (p *pipe) handleNext(limit int, handle Handler) error {
	size, err := wire.PeekLen(p, limit)
	if err != nil {
		return err
	}
	if _, err := p.Peek(min(size, sock.WindowBytes)); err != nil {
		_, misread := wire.PeekLen(p, p.maxHeld) // it names the protocol that the peer speaks instead
		return cmp.Or(misread, wire.NoEOF(err))
	}
	f := &p.frame
	*f = Frame{Size: size, pipe: p, left: size}
	defer func() {
		if lease := p.lease.Swap(nil); lease != nil {
			if !f.arrived.IsZero() && lease.Burdens() {
				p.slowUntil = time.Now().Add(time.Since(f.arrived) - lease.Waited() - slowFrame)
			}
			lease.Release()
		}
		*f = Frame{} // not to pin what it has held
	}()
	if err := handle(f); err != nil {
		return err
	}
	return f.skip(f.left)
}

// Frame is a request or a reply that is arriving. It is valid until its Handler returns.
type Frame struct {
	// Header is the request's. The Handler of a request sets it.
	Header wire.Header
	// Size includes the four bytes that give it.
	Size int

	pipe *pipe
	// left is what has not been consumed, and given how much of that a walk has.
	left, given int
	// begun is true once part of it has been written, and not all.
	begun   bool
	held    []byte
	arrived time.Time
	// arriving is how long streaming has waited for more of it.
	arriving time.Duration
}

// Head returns what has arrived, and costs nothing. It is a window's worth at least.
func (f *Frame) Head() []byte {
	if f.held != nil {
		return f.held
	}
	unread := f.pipe.unread()
	return unread[:min(len(unread), f.left)]
}

// Whole reports whether Head is all of it.
func (f *Frame) Whole() bool { return len(f.Head()) == f.Size }

// Peek returns a Reader of the Head.
func (f *Frame) Peek() wire.Reader { return wire.NewReader(f.Head(), f.Size, nil) }

// Memory supplies what a frame needs beside itself. Alloc and Charge may wait.
type Memory interface {
	Alloc(n int) ([]byte, error)
	Free(buf []byte)
	Charge(n int) error
	// Keep frees all but the buffers in which pieces lie, and returns their size.
	Keep(pieces ...[]byte) int
	Waited() time.Duration
}

// Memory returns the frame's, which lasts as long as it does.
func (f *Frame) Memory() Memory {
	p := f.pipe
	if p.lease.Load() == nil {
		p.lease.Store(p.account.Open(p.ctx, f.Size, func() bool {
			return time.Now().After(p.slowUntil) && p.isClear() && p.from.Gather(f.left)
		}))
	}
	return p.lease.Load()
}

// Hold reads the frame whole, into its Memory unless the window has all of it.
func (f *Frame) Hold() ([]byte, error) {
	if f.held != nil {
		return f.held, nil
	}
	p := f.pipe
	if _, err := wire.PeekLen(p, p.maxHeld); err != nil {
		return nil, fmt.Errorf("%s: %w", f.Header.Key.Name(), err)
	}
	err := p.flush()
	if err == nil && f.Whole() {
		held := f.Head()
		f.held, err = held[:len(held):len(held)], f.skip(f.Size)
	} else if err == nil {
		f.held, err = wire.Read((*rest)(f), f.Size, f.Memory())
	}
	if f.arrived = time.Now(); p.lease.Load() != nil {
		f.arrived = f.arrived.Add(-f.Memory().Waited())
	}
	return f.held, err
}

// Arrived returns when a held frame would have been whole, had it not waited for memory.
func (f *Frame) Arrived() time.Time { return f.arrived }

// Pass streams the frame on to the other peer. walk, unless nil, sees it pass and
// may edit it in place. If that fails, the end of the frame is never written.
func (f *Frame) Pass(walk func(*wire.Reader) error) error {
	r := wire.NewReader(f.Head(), f.left+len(f.held), (*rest)(f))
	if f.given = len(f.Head()); walk != nil {
		if err := walk(&r); err != nil {
			return err
		}
	}
	if r.Skip(r.Len(), nil); r.Err() != nil {
		return r.Err()
	}
	if f.held != nil {
		return f.Replace(f.held)
	}
	f.pipe.passed, f.left, f.begun = f.pipe.passed+f.left, 0, false
	return nil
}

// PassAfter is Pass with head in place of the first n bytes of the Head.
func (f *Frame) PassAfter(head []byte, n int) error {
	if err := f.skip(n); err != nil {
		return err
	}
	if err := f.pipe.to.Write(head); err != nil {
		return err
	}
	return f.Pass(nil)
}

// Replace writes pieces to the other peer in place of the frame. The rest of its
// Memory is freed first, since the peer may be slow.
func (f *Frame) Replace(pieces ...[]byte) error {
	if lease := f.pipe.lease.Load(); lease != nil {
		lease.Keep(pieces...)
	}
	if err := f.pipe.flush(); err != nil {
		return err
	}
	return f.pipe.to.Write(pieces...)
}

// skip drops the next n bytes.
func (f *Frame) skip(n int) error {
	for p := f.pipe; n > 0; {
		if err := p.flush(); err != nil {
			return err
		}
		if _, err := p.from.Peek(1); err != nil {
			return wire.NoEOF(err)
		}
		run := min(n, p.from.Buffered())
		p.from.Consume(run)
		n, f.left = n-run, f.left-run
	}
	return nil
}

// rest is what is left of a frame, for package wire.
type rest Frame

func (f *rest) Read(p []byte) (int, error) {
	n, err := f.pipe.from.Read(p)
	f.left -= n
	return n, err
}

// More implements wire.Source.
func (f *rest) More(unread, need int) ([]byte, error) {
	p, read := f.pipe, f.given-unread
	p.passed, f.left, f.begun = p.passed+read, f.left-read, true
	if err := p.flush(); err != nil {
		return nil, err
	}
	if p.streamed += read; p.streamed > turnBytes {
		p.streamed = 0
		runtime.Gosched()
	}
	if f.left > sock.WindowBytes {
		p.from.Widen()
	}
	start := time.Now()
	_, err := p.from.Peek(need)
	f.arriving += time.Since(start)
	head := (*Frame)(f).Head()
	f.given = len(head)
	return head, wire.NoEOF(err)
}
