// Package sock is a connection to a client or a broker: TCP or TLS, a window to
// read through, the counts of its bytes, and how long it has been blocked.
package sock

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"kproxy/internal/metrics"
)

// tlsReadAhead is more than crypto/tls takes from a socket before it is asked to.
const tlsReadAhead = 128 << 10

var (
	// ErrInterrupted ends a wait between frames, and the connection goes on.
	ErrInterrupted = errors.New("interrupted")
	// ErrNoProgress ends a read inside a frame that has outlasted Options.Patience.
	ErrNoProgress = errors.New("nothing more has come")
)

// WriteError says which peer a write failed on.
type WriteError struct {
	Peer metrics.Peer
	Err  error
}

func (e *WriteError) Error() string { return e.Err.Error() }
func (e *WriteError) Unwrap() error { return e.Err }

// Options configure a Conn.
type Options struct {
	Peer    metrics.Peer
	Metrics *metrics.Metrics
	// Wide is where Widen borrows from.
	Wide *WideWindows
	// Patience bounds each read inside a frame. Zero means no bound.
	Patience time.Duration
}

// Conn is for one goroutine that reads and one that writes. Any may close it,
// interrupt it or ask about its state.
type Conn struct {
	// Reading and Writing run while such a call is under way.
	Reading, Writing Stopwatch

	options        Options
	socket         atomic.Pointer[socket]
	received, sent prometheus.Counter

	// window[start:end] has been read, and not yet consumed. An idle Conn has none.
	window     *[]byte
	start, end int
	first      [1]byte

	// mu guards the socket's read deadline, and what follows.
	mu          sync.Mutex
	hasDeadline bool
	// awaiting is set by Await, which alone may be interrupted.
	awaiting, interrupted bool
}

type socket struct {
	// stream is tcp, or TLS on top of that.
	stream net.Conn
	tcp    *tcpConn
}

// New takes over stream, which is tcp or TLS on top of that.
func New(stream net.Conn, tcp *net.TCPConn, o Options) *Conn {
	c := &Conn{options: o}
	c.received, c.sent = o.Metrics.NetworkBytes(o.Peer)
	c.Replace(stream, tcp)
	return c
}

// Replace closes the socket, and goes on with another. Nobody may be reading or writing.
func (c *Conn) Replace(stream net.Conn, tcp *net.TCPConn) {
	s := &socket{stream, newTCPConn(tcp)}
	if stream == tcp {
		s.stream = s.tcp
	}
	if old := c.socket.Swap(s); old != nil {
		_ = old.tcp.Close()
	}
}

func (c *Conn) stream() net.Conn { return c.socket.Load().stream }
func (c *Conn) tcp() *tcpConn    { return c.socket.Load().tcp }
func (c *Conn) encrypted() bool  { return c.stream() != c.tcp() }

// Await waits for the first byte of a frame, for as long as it takes. Earlier
// results of Peek and Bytes become invalid.
func (c *Conn) Await() (err error) {
	if c.start < c.end {
		return nil
	}
	c.Release()
	c.setDeadline(true)
	c.Reading.Start()
	if c.encrypted() {
		c.window, c.end, err = awaitByByte(c.stream(), &c.first)
	} else {
		c.window, c.end, err = c.tcp().await()
	}
	c.Reading.Stop()
	c.received.Add(float64(c.end))
	return c.timedOut(err)
}

// timedOut says what it means if err is a deadline's.
func (c *Conn) timedOut(err error) error {
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.awaiting {
		return ErrNoProgress
	}
	c.interrupted = false
	return ErrInterrupted
}

// Interrupt ends the current Await, or else the next one that has to wait.
func (c *Conn) Interrupt() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.interrupted = true; c.awaiting {
		c.hasDeadline = true
		_ = c.tcp().SetReadDeadline(time.Now()) // it fails on a closed socket, as the read will
	}
}

func (c *Conn) setDeadline(awaiting bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var deadline time.Time
	switch c.awaiting = awaiting; {
	case awaiting && c.interrupted:
		deadline = time.Now()
	case !awaiting && c.options.Patience > 0:
		deadline = time.Now().Add(c.options.Patience)
	case !c.hasDeadline:
		return
	}
	c.hasDeadline = !deadline.IsZero()
	_ = c.tcp().SetReadDeadline(deadline)
}

// read is for inside a frame, or between frames if awaiting.
func (c *Conn) read(p []byte, awaiting bool) (int, error) {
	c.setDeadline(awaiting)
	c.Reading.Start()
	n, err := c.stream().Read(p)
	c.Reading.Stop()
	c.received.Add(float64(n))
	return n, c.timedOut(err)
}

// Write takes one system call for all the pieces, unless they must be encrypted.
func (c *Conn) Write(pieces ...[]byte) (err error) {
	c.Writing.Start()
	var n int64
	switch {
	case len(pieces) == 1:
		var written int
		written, err = c.stream().Write(pieces[0])
		n = int64(written)
	case c.encrypted():
		n, err = new(net.Buffers(pieces)).WriteTo(c.stream())
	default:
		n, err = new(net.Buffers(pieces)).WriteTo(c.tcp().TCPConn)
	}
	if c.sent.Add(float64(n)); c.options.Peer == metrics.Client {
		c.options.Metrics.AddClientWriteWait(c.Writing.Elapsed())
	}
	if c.Writing.Stop(); err != nil {
		return &WriteError{c.options.Peer, err}
	}
	return nil
}

// Arrived returns at most how many bytes have reached this host and have not been
// consumed, and Unread those of them that the kernel holds. Outside Linux that is none.
func (c *Conn) Arrived() int {
	if c.encrypted() {
		return c.Buffered() + c.Unread() + tlsReadAhead
	}
	return c.Buffered() + c.Unread()
}

// Unread is described at Arrived.
func (c *Conn) Unread() int { return c.tcp().unread() }

// Gather has the kernel take in the next n bytes, and reports whether reading
// them would no longer wait for the peer. Where the kernel cannot say, it would not.
func (c *Conn) Gather(n int) bool {
	const tlsRecord = 17 << 10
	if n -= c.Buffered(); c.encrypted() {
		n -= 2 * tlsRecord
	}
	return n <= 0 || c.tcp().gather(n)
}

// Unsent returns how many written bytes the peer's host has yet to take.
func (c *Conn) Unsent() int { return c.tcp().unsent() }

// Flushed reports whether the peer's host has taken all that was written.
func (c *Conn) Flushed() bool { return c.Unsent() == 0 }

// Acknowledge has the kernel tell the peer's host now of what has come, and not with the next reply.
func (c *Conn) Acknowledge() { c.tcp().acknowledge() }

// HungUp reports whether the end of the peer's input has reached this host.
func (c *Conn) HungUp() bool { return c.tcp().hungUp() }

// HungUp is the same for a socket that is no Conn's.
func HungUp(tcp *net.TCPConn) bool { return newTCPConn(tcp).hungUp() }

// Closing fails only on a connection that has ended already, which its reader
// finds out anyway.

// Close never waits, as closing TLS may.
func (c *Conn) Close() { _ = c.tcp().Close() }

// CloseRead wakes the reader, and leaves the writer alone.
func (c *Conn) CloseRead() {
	if c.tcp().CloseRead() != nil {
		c.Close()
	}
}

// CloseWrite takes leave in TLS too, which would otherwise end as if it had been cut.
func (c *Conn) CloseWrite() {
	if secured, ok := c.stream().(*tls.Conn); ok {
		_ = secured.CloseWrite()
	}
	c.CloseWriteTCP()
}

// CloseWriteTCP is CloseWrite with no word in TLS.
func (c *Conn) CloseWriteTCP() { _ = c.tcp().CloseWrite() }

// awaitByByte waits without a window. It costs a plain socket a second read, but not TLS.
func awaitByByte(r io.Reader, first *[1]byte) (*[]byte, int, error) {
	if _, err := io.ReadFull(r, first[:]); err != nil {
		return nil, 0, err
	}
	window := windows.Get().(*[]byte)
	return window, copy(*window, first[:]), nil
}

var epoch = time.Now()

// Stopwatch shows other goroutines how long something has been under way.
type Stopwatch struct{ since atomic.Int64 }

// Start starts it afresh.
func (s *Stopwatch) Start() { s.since.Store(int64(time.Since(epoch)) | 1) }

// Stop resets it.
func (s *Stopwatch) Stop() { s.since.Store(0) }

// Run tells one run from the next. It is zero while stopped.
func (s *Stopwatch) Run() int64 { return s.since.Load() }

// Elapsed is zero while it is stopped.
func (s *Stopwatch) Elapsed() time.Duration {
	if since := s.since.Load(); since != 0 {
		return time.Since(epoch) - time.Duration(since)
	}
	return 0
}
