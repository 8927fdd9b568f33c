package relay

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

// A drain tells a client to go elsewhere, once its connection is Config.DrainAge old:
//
//  1. Requests that had reached this host are handled as ever.
//  2. Once their replies are delivered, the client gets a half-close.
//  3. Later requests that need a reply are dropped unsent, for the client to
//     repeat. Writes with acks=0, which it cannot repeat, are forwarded until
//     it hangs up.
//  4. A client that has never used acks=0 is not waited for: its connection is closed once
//     it has had nothing under way but long polls, which it repeats elsewhere, for a moment.
//
// Only a client that writes on until its time is up, or whose first write with acks=0
// comes after step 4, can lose any.

// ErrDrained is step 4.
var ErrDrained = errors.New("kproxy is shutting down, and the connection had nothing under way")

// due shows other goroutines whether a request other than a long poll awaits its reply.
type due struct {
	// taking is true while the request loop has such a request, or may have.
	taking atomic.Bool
	// latest is the Mark of the latest, and answered that of the latest reply.
	latest, answered atomic.Int64
	// These belong to the request loop.
	isPoll bool
	queued Mark
}

func (d *due) begin() {
	d.isPoll = false
	d.taking.Store(true)
}

// poll is for the current request. more is true if others have come behind it.
func (d *due) poll(more bool) {
	d.isPoll = true
	d.taking.Store(more)
}

func (d *due) end(queued Mark) {
	if !d.isPoll && queued > d.queued {
		d.latest.Store(int64(queued))
	}
	d.queued = queued
	d.taking.Store(false)
}

// beginDrain wakes the request loop for step 1, and stays for step 4. The grace lets a client
// read its last replies, which a write to a closed connection could cost it.
func (c *Conn) beginDrain() {
	const looks = 5
	if c.Sleep(time.Until(c.drainFrom)) != nil {
		return
	}
	c.client.Interrupt()
	for quiet, latest := 0, c.due.latest.Load(); quiet < looks; {
		if c.Sleep(c.config.DrainGrace/looks) != nil || c.HasOneWay() {
			return
		}
		// The half-close counts as one byte, which a client whose host has gone never takes.
		busy := c.due.taking.Load() || c.client.Unread() > 0 || c.client.Writing.Run() != 0 || c.client.Unsent() > 1
		if quiet++; busy || c.due.latest.Load() != latest || c.due.answered.Load() < latest {
			quiet, latest = 0, c.due.latest.Load()
		}
	}
	c.Abort(ErrDrained)
}

// drainDial is step 4 for a client whose broker has yet to answer the dial.
func (c *Conn) drainDial(dial context.Context, cancel context.CancelCauseFunc, mayHaveOneWay *atomic.Bool) {
	const looks = 2 // so that what was last read has been looked at
	for quiet := 0; quiet < looks; {
		if c.Sleep(c.config.DrainGrace) != nil || dial.Err() != nil || mayHaveOneWay.Load() {
			return
		}
		if quiet++; c.client.Unread() > 0 {
			quiet = 0
		}
	}
	cancel(ErrDrained)
}

// backlog is the input that a drain still has to handle.
type backlog struct {
	counted bool
	// bytes bounds it. A busy client's input would never run dry.
	bytes int
}

// checkDrain runs between requests, and ends step 1 when its time has come.
func (c *Conn) checkDrain() error {
	if c.config.Stopping.Err() == nil || c.draining.Load() || time.Now().Before(c.drainFrom) {
		return nil
	}
	if err := c.requests.flush(); err != nil {
		return err
	}
	if !c.backlog.counted {
		c.backlog = backlog{counted: true, bytes: c.client.Arrived()}
	}
	if c.backlog.bytes <= 0 || !c.hasInput() {
		c.draining.Store(true)
		c.dismissIfDrained()
	}
	return nil
}

// hasInput does not wait.
func (c *Conn) hasInput() bool {
	if c.client.Buffered() > 0 || c.client.Unread() > 0 {
		return true
	}
	c.client.Interrupt() // so that only what TLS has buffered can come
	return c.client.Await() == nil
}

// dismissIfDrained is step 2. Both loops call it, since either may be the last.
func (c *Conn) dismissIfDrained() {
	if c.draining.Load() && c.inFlight.Load() == 0 {
		// Not in TLS: its notice is data, and a client that closes with data unread, as
		// one with acks=0 may, has its own unsent writes thrown away by its kernel.
		c.client.CloseWriteTCP()
	}
}
