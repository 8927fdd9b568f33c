package relay

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"kproxy/internal/sock"
	"kproxy/internal/wire"
)

// reopenPatience is short, since the client waits meanwhile, and could reconnect instead.
const reopenPatience = 5 * time.Second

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
func (c *Conn) Bypassed(reopen *Reopen) { c.reopen.Store(reopen) }

// reopenAfter returns cause, which ended a wait between replies, unless it can be mended.
func (c *Conn) reopenAfter(cause error) error {
	if errors.Is(cause, sock.ErrInterrupted) {
		return cause
	}
	c.reopening.Lock()
	defer c.reopening.Unlock()
	ended := func() bool { return c.ctx.Err() != nil || c.watch.inputEnded.Run() != 0 }
	reopen := c.reopen.Swap(nil)
	if reopen == nil || c.owed.Load() > 0 || c.HasOneWay() || ended() {
		return cause
	}
	ctx, cancel := context.WithTimeout(c.ctx, reopenPatience)
	defer cancel()
	stream, tcp, err := (*reopen)(ctx)
	if err != nil {
		return cause
	}
	if c.broker.Replace(stream, tcp); ended() { // whoever closed the old one has missed this
		return cause
	}
	return nil
}
