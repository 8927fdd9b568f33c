package relay

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"kproxy/internal/budget"
	"kproxy/internal/sock"
)

// The ways in which a peer can hold others up for too long.
var (
	ErrStalled       = errors.New("the client stalled")
	ErrBrokerStalled = errors.New("the broker stalled")
)

// stuckAfter is how long a broker must have kept a client waiting before the
// client may have left unseen.
const stuckAfter = time.Second

// watch is what the loops show to whoever looks after all connections.
type watch struct {
	// awaitingBroker runs while the request loop waits for a connection or a reply.
	awaitingBroker sock.Stopwatch
	inputEnded     sock.Stopwatch
	hasOneWay      atomic.Bool
	// longestWait is the most that the client has allowed the broker for a reply.
	longestWait atomic.Int64

	// These belong to CheckStall.
	sending, taking, broker stall
}

// stall adds up the samples in which one thing was found blocked.
type stall struct {
	lease *budget.Lease
	run   int64
	total time.Duration
}

// sample adds d if the lease, and the run of a stopwatch if any, are still the same.
func (s *stall) sample(lease *budget.Lease, run int64, d time.Duration) time.Duration {
	if lease != s.lease || run != s.run {
		*s = stall{lease: lease, run: run}
	} else {
		s.total += d
	}
	return s.total
}

// burden returns the lease of the pipe's frame, if others could be waiting for it.
func (p *pipe) burden() *budget.Lease {
	if lease := p.lease.Load(); lease != nil && lease.Burdens() {
		return lease
	}
	return nil
}

// MayWait notes that the current request is a long poll, for which the client allows the broker d.
func (c *Conn) MayWait(d time.Duration) {
	c.due.poll(len(c.requests.unread()) > c.requests.frame.left)
	if int64(d) > c.watch.longestWait.Load() {
		c.watch.longestWait.Store(int64(d))
	}
}

// CheckStall closes the connection if one of its frames has kept memory from others
// for too long while blocked on a peer. contended is how long others have waited
// since the last call. A frame that holds no memory is never closed for being slow.
//
// A client has the stall timeout for a whole frame. A broker has longer, and afresh
// with any progress: being slow or throttling is its right.
func (c *Conn) CheckStall(contended time.Duration) {
	if !c.connected.Load() {
		return
	}
	w, timeout, patience := &c.watch, c.config.StallTimeout, max(c.config.StallTimeout, c.config.BrokerPatience)
	request, reply := c.requests.burden(), c.replies.burden()
	// A broker whose reply is not taken stops reading, so a request suffers too.
	either := request
	if reply != nil {
		either = reply
	}
	taking, sending := either != nil && c.client.Writing.Run() != 0, request != nil && c.client.Reading.Run() != 0
	switch {
	case taking && w.taking.sample(either, 0, contended) >= timeout:
		c.Abort(fmt.Errorf("%w: it left a reply unread for %v while others waited for memory", ErrStalled, timeout))
	case sending && w.sending.sample(request, 0, contended) >= timeout:
		c.Abort(fmt.Errorf("%w: it took over %v to send a request while others waited for memory", ErrStalled, timeout))
	case taking, c.throttleLeft() > 0:
		w.broker = stall{}
	case reply != nil && c.broker.Reading.Run() != 0:
		if w.broker.sample(reply, c.broker.Reading.Run(), contended) >= patience {
			c.Abort(fmt.Errorf("%w: it stopped inside a reply for %v while others waited for memory", ErrBrokerStalled, patience))
		}
	case c.HasOneWay(): // nobody would repeat what it has yet to send
	case request != nil && c.waitForBroker() > 0:
		// Any reply starts a new read, and so the count.
		if w.broker.sample(request, c.broker.Reading.Run(), contended) >= patience+time.Duration(w.longestWait.Load()) {
			c.Abort(fmt.Errorf("%w: it left a request unread for %v while others waited for memory", ErrBrokerStalled, patience))
		}
	case min(w.inputEnded.Elapsed(), c.broker.Reading.Elapsed()) > patience+time.Duration(w.longestWait.Load()):
		c.Abort(fmt.Errorf("%w: it stayed silent after the client's last request", ErrBrokerStalled))
	}
}

func (c *Conn) waitForBroker() time.Duration {
	if !c.connected.Load() {
		return c.watch.awaitingBroker.Elapsed()
	}
	return max(c.watch.awaitingBroker.Elapsed(), c.broker.Writing.Elapsed())
}

// Abandoned reports whether the client has left, or may have: a hang-up cannot be
// seen behind bytes that a silent broker keeps kproxy from reading.
func (c *Conn) Abandoned() bool {
	return c.Left() || c.waitForBroker() > stuckAfter+time.Duration(c.watch.longestWait.Load()) && c.throttleLeft() <= 0 && c.client.Unread() > 0
}
