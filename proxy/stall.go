package proxy

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// errInterrupted ends a wait between frames, and the connection goes on.
var errInterrupted = errors.New("interrupted")

// stallReader gives each frame a total time that reading it may block. Time
// spent elsewhere, on memory or the broker, does not count.
type stallReader struct {
	socket  *socket
	timeout time.Duration
	left    time.Duration

	// mu guards the socket's read deadline, and what follows.
	mu       sync.Mutex
	deadline time.Time
	// waiting is set by await, which alone may be interrupted.
	waiting, interrupted bool
}

func (r *stallReader) beginFrame() { r.left = r.timeout }

// interrupt ends the current wait between frames, or else the next one. Any
// goroutine may call it.
func (r *stallReader) interrupt() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.interrupted = true; r.waiting {
		r.setDeadline(time.Now())
	}
}

// await waits between frames, for as long as it takes.
func (r *stallReader) await() (*windowBuffer, int, error) {
	r.mu.Lock()
	if r.waiting = true; r.interrupted {
		r.setDeadline(time.Now())
	} else if !r.deadline.IsZero() {
		r.setDeadline(time.Time{})
	}
	r.mu.Unlock()

	buf, n, err := r.socket.await()
	if errors.Is(err, os.ErrDeadlineExceeded) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.interrupted, err = false, errInterrupted
	}
	return buf, n, err
}

// Read is for inside a frame.
func (r *stallReader) Read(p []byte) (int, error) {
	start := time.Now()
	r.mu.Lock()
	r.waiting = false
	r.setDeadline(start.Add(r.left))
	r.mu.Unlock()

	n, err := r.socket.Read(p)
	r.left -= time.Since(start)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = fmt.Errorf("%w: it left a request half sent for %v", errStalled, r.timeout)
	}
	return n, err
}

func (r *stallReader) setDeadline(t time.Time) {
	r.deadline = t
	_ = r.socket.tcp.SetReadDeadline(t) // it fails on a closed socket, as the read will
}

// stallWatch shows closeStalled which frame is blocked on its peer.
type stallWatch struct {
	// frames counts those so far. active is that count during a transfer, and else 0.
	frames uint64
	active atomic.Uint64

	// These belong to closeStalled.
	watched uint64
	blocked time.Duration
}

func (w *stallWatch) beginFrame() { w.frames++ }
func (w *stallWatch) enter()      { w.active.Store(w.frames) }
func (w *stallWatch) leave()      { w.active.Store(0) }

// sample adds d to a frame that is still under way, and returns its total.
func (w *stallWatch) sample(d time.Duration) time.Duration {
	switch frame := w.active.Load(); frame {
	case 0:
		return 0
	case w.watched:
		w.blocked += d
	default:
		w.watched, w.blocked = frame, 0
	}
	return w.blocked
}

// stallWriter is a socket whose writes are watched.
type stallWriter struct {
	stallWatch
	socket *socket
}

func (w *stallWriter) Write(p []byte) (int, error) {
	w.enter()
	defer w.leave()
	return w.socket.Write(p)
}

func (w *stallWriter) writePieces(pieces [][]byte) error {
	w.enter()
	defer w.leave()
	return w.socket.writePieces(pieces)
}

// progressReader is watched read by read, so that a slow peer is not taken for a frozen one.
type progressReader struct {
	stallWatch
	reader io.Reader
}

func (r *progressReader) Read(p []byte) (int, error) {
	r.beginFrame()
	r.enter()
	defer r.leave()
	return r.reader.Read(p)
}

// brokerPatience is the least time that a broker gets to take a request, or to go
// on with a reply. Clients have given up on it by then, unless they were told otherwise.
var brokerPatience = 30 * time.Second

// closeStalled closes each connection that has left a reply unread for
// the stall timeout while other frames waited for memory. Requests' memory
// counts too, and so do streamed replies: a broker whose reply is not taken
// stops reading, and the client's next request then keeps what it holds.
//
// A frozen broker gets longer, but not for ever: the frames that wait for it
// would otherwise stop the traffic of every other broker.
func (p *Proxy) closeStalled() {
	ticker := time.NewTicker(max(p.limits.StallTimeout/10, 10*time.Millisecond))
	defer ticker.Stop()
	patience := max(p.limits.StallTimeout, brokerPatience)
	var lastRequests, lastReplies time.Duration
	for {
		select {
		case <-p.cut.Done():
			return
		case <-ticker.C:
		}
		requests, replies := p.requestMemory.Contended(), p.replyMemory.Contended()
		contended := max(requests-lastRequests, replies-lastReplies)
		if lastRequests, lastReplies = requests, replies; contended == 0 {
			continue
		}
		p.mu.Lock()
		conns := slices.Collect(maps.Keys(p.conns))
		p.mu.Unlock()
		for _, c := range conns {
			if c.toClient.sample(contended) >= p.limits.StallTimeout {
				c.abort(fmt.Errorf("%w: it left a reply unread for %v while others waited for memory", errStalled, p.limits.StallTimeout))
			}
			if c.toBroker.sample(contended) >= patience {
				c.abort(fmt.Errorf("%w: it left a request unread for %v while others waited for memory", errBrokerStalled, patience))
			}
			if c.fromBroker.sample(contended) >= patience {
				c.abort(fmt.Errorf("%w: it stopped inside a reply for %v while others waited for memory", errBrokerStalled, patience))
			}
		}
	}
}
