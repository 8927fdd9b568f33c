package relay

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"

	"kproxy/internal/metrics"
	"kproxy/internal/sock"
	"kproxy/internal/wire"
)

// A Promise is a place in the queue for a reply that is not this broker connection's.
type Promise struct {
	conn *Conn
	// reply runs in the reply loop, so that whoever fulfils does no client's work.
	reply     func() ([]byte, error)
	fulfilled atomic.Bool
}

// NewPromise returns one that is not yet queued. An error from reply ends the
// connection, after the replies before it.
func (c *Conn) NewPromise(reply func() ([]byte, error)) *Promise {
	return &Promise{conn: c, reply: reply}
}

// Fulfil says that reply may run. Any goroutine may call it, and it never blocks.
func (p *Promise) Fulfil() {
	p.fulfilled.Store(true)
	p.conn.wake()
}

// Queue makes p the current request's reply. hurry is called whenever the request
// loop has to wait for replies.
func (p *Promise) Queue(hurry func()) {
	p.conn.hurry = hurry
	if p.conn.enqueue(&pending{promise: p}); p.fulfilled.Load() {
		p.conn.wake()
	}
}

func (p *pending) fulfilled() bool { return p != nil && p.promise != nil && p.promise.fulfilled.Load() }

// Answer replies to the current request, after those before it.
func (c *Conn) Answer(reply []byte) error {
	p := c.NewPromise(func() ([]byte, error) { return reply, nil })
	p.Queue(c.hurry)
	p.Fulfil()
	return c.awaitQueue(0) // or a client that does not read could pile them up
}

func (c *Conn) wake() {
	hint(c.woken)
	c.broker.Interrupt()
}

// awaitPromise may return early.
func (c *Conn) awaitPromise(p *pending) error {
	if p.fulfilled() {
		return nil
	}
	select {
	case <-c.woken:
		return nil
	case <-c.ctx.Done():
		return c.ctx.Err()
	}
}

// deliverPromised writes the fulfilled promises at the front of the queue, in one call.
func (c *Conn) deliverPromised() (err error) {
	var replies []byte
	var n int32
	for err == nil && c.peekOldest().fulfilled() {
		var reply []byte
		if reply, err = c.oldest.promise.reply(); err == nil {
			c.oldest, replies, n = nil, append(replies, reply...), n+1
		}
	}
	if err := c.client.Write(replies); err != nil {
		return err
	}
	c.delivered(n)
	return err
}

// AskAside is Ask for the goroutine that fulfils promises. The request loop must send
// the broker nothing until they are delivered.
func (c *Conn) AskAside(header wire.Header, request []byte, reply Handler) error {
	handled := make(chan error, 1)
	c.aside.Store(&pending{header: header, sent: time.Now(), handle: func(f *Frame) error {
		err := reply(f)
		handled <- err
		return err
	}})
	if err := c.broker.Write(request); err != nil {
		return err
	}
	select {
	case err := <-handled:
		return err
	case <-c.repliesEnded:
		return c.ending.Load().Err
	}
}

// Reopen returns another connection to the same broker, with the same rights.
type Reopen func(context.Context) (stream net.Conn, tcp *net.TCPConn, err error)

// Bypassed notes that a request went round the broker connection. The broker may then
// close that as idle though the client is not, so its next hang-up is not passed on.
// The next request that needs a connection opens another.
func (c *Conn) Bypassed(reopen *Reopen) { c.reopen.Store(reopen) }

// useBroker comes before a request is written. owed is 1 if it gets a reply.
func (c *Conn) useBroker(owed int32) error {
	c.reopening.Lock()
	defer c.reopening.Unlock()
	if reopen := c.hungUp.Load(); reopen != nil {
		ctx, cancel := context.WithTimeout(c.ctx, max(c.config.StallTimeout, c.config.BrokerPatience))
		defer cancel()
		stream, tcp, err := (*reopen)(ctx)
		if err != nil {
			return &sock.WriteError{Peer: metrics.Broker, Err: err}
		}
		if c.broker.Replace(stream, tcp); c.ctx.Err() != nil { // whoever closed the old one has missed this
			c.broker.Close()
		}
		c.hungUp.Store(nil)
		hint(c.woken)
	}
	c.owed.Add(owed)
	return nil
}

// noteHangUp returns cause, which ended a wait between replies, unless the client can do without the connection.
func (c *Conn) noteHangUp(cause error) error {
	if errors.Is(cause, sock.ErrInterrupted) {
		return cause
	}
	c.reopening.Lock()
	defer c.reopening.Unlock()
	reopen := c.reopen.Swap(nil)
	if reopen == nil || c.ctx.Err() != nil {
		return cause
	}
	if c.broker.Close(); c.owed.Load() > 0 || c.HasOneWay() {
		return cmp.Or(c.deliverLeadingPromises(), cause)
	}
	c.hungUp.Store(reopen)
	return nil
}

// deliverLeadingPromises comes before a hang-up is passed on. Those requests did not
// depend on the connection, and a client that is not answered would repeat them.
func (c *Conn) deliverLeadingPromises() error {
	defer time.AfterFunc(c.config.StallTimeout, c.cancel).Stop()
	for p := c.peekOldest(); p != nil && p.promise != nil && c.ctx.Err() == nil; p = c.peekOldest() {
		if c.awaitPromise(p) == nil && p.fulfilled() {
			if err := c.deliverPromised(); err != nil {
				return err
			}
		}
	}
	return nil
}

// awaitWithoutBroker may return early. It passes the hang-up on once the client is idle too, or has left.
func (c *Conn) awaitWithoutBroker() error {
	left := c.watch.inputEnded.Run() != 0
	if left && c.inFlight.Load() == 0 {
		return io.EOF
	}
	select {
	case <-c.woken:
	case <-c.ctx.Done():
		return c.ctx.Err()
	case <-time.After(c.config.StallTimeout):
		if left || c.inFlight.Load() == 0 && c.client.Reading.Elapsed() >= c.config.StallTimeout/2 {
			return io.EOF
		}
	}
	return nil
}

// InviteMore is for a request whose reply will be late. A client with Nagle's algorithm, such
// as librdkafka, sends no other until its host has heard that this one has come.
func (c *Conn) InviteMore(f *Frame) {
	if len(c.requests.unread()) <= f.left {
		c.client.Acknowledge()
	}
}

// Left reports whether the client's input has ended.
func (c *Conn) Left() bool { return c.watch.inputEnded.Run() != 0 || c.client.HungUp() }

// Reads reports whether the client has taken enough of its replies that the next few will not block.
func (c *Conn) Reads() bool { return c.client.Unsent() < 8<<10 }
