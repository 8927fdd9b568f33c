package relay

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"kproxy/internal/sock"
	"kproxy/internal/wire"
)

// readAheadAfter keeps the cost of waiting from clients whose broker is well.
const readAheadAfter = 100 * time.Millisecond

// Connect has dial open the broker's side, for as long as there is a reason to.
//
// A write with acks=0 would wait in a paused broker's socket for as long as it
// takes, so here it does too. A client that gives up on anything else will repeat
// it, and is let go.
func (c *Conn) Connect(dial func(context.Context) (*sock.Conn, error)) error {
	c.watch.awaitingBroker.Start()
	defer c.watch.awaitingBroker.Stop()
	ctx, cancel := context.WithCancelCause(c.ctx)
	done := make(chan struct{})
	var mayHaveOneWay atomic.Bool // it has one, or more input than could be read ahead
	reader := time.AfterFunc(readAheadAfter, func() {
		defer close(done)
		err := c.readAhead()
		if mayHaveOneWay.Store(err == nil); err != nil {
			select { // After a half-close, the client may still be there for its replies.
			case <-time.After(c.config.StallTimeout):
				cancel(fmt.Errorf("it left while the broker was silent: %w", err))
			case <-ctx.Done():
			}
		}
	})
	defer context.AfterFunc(c.config.Stopping, func() { c.drainDial(ctx, cancel, &mayHaveOneWay) })()
	broker, err := dial(ctx)
	if err != nil && c.ctx.Err() != nil {
		err = c.ending.Load().Err
	} else if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if cancel(nil); !reader.Stop() {
		c.client.Interrupt()
		<-done
	}
	if err != nil {
		c.cancel()
		c.client.Release()
		return err
	}

	// A broker takes one request at a time, and none while it throttles.
	brokerClear := func() bool { return c.inFlight.Load() == 0 && c.throttleLeft() <= 0 && broker.Flushed() }
	c.requests.open(c, c.client, broker, c.config.Requests, brokerClear)
	c.replies.open(c, broker, c.client, c.config.Replies, c.client.Flushed)
	c.broker = broker
	if c.connected.Store(true); c.ctx.Err() != nil {
		broker.Close() // Abort has missed it
	}
	return nil
}

// HasOneWay reports whether the client has sent a write with acks=0.
func (c *Conn) HasOneWay() bool { return c.watch.hasOneWay.Load() }

// readAhead returns an error if the client's input ends with no write with acks=0 in it.
func (c *Conn) readAhead() error {
	for c.client.Buffered() < sock.WindowBytes && !c.HasOneWay() {
		err := c.client.ReadAhead()
		for frames := c.client.Bytes(); len(frames) > 0 && !c.HasOneWay(); {
			c.watch.hasOneWay.Store(wire.IsOneWay(frames))
			if frame := wire.Whole(frames); frame != nil {
				frames = frames[len(frame):]
			} else {
				break
			}
		}
		if errors.Is(err, sock.ErrInterrupted) || c.HasOneWay() {
			return nil
		}
		if err != nil {
			return err
		}
	}
	return nil
}
