package proxy

import (
	"bytes"
	"fmt"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/exchange"
	"kproxy/internal/upstream"
	"kproxy/internal/wire"
)

// pending is a request that awaits its reply. With neither edit nor handOver,
// the reply is streamed.
type pending struct {
	key kmsg.Key
	// cause is the client's request, for the log. kproxy's own may have another key.
	cause      wire.Header
	headerless bool
	// passed marks a request that Session.Pass has taken.
	passed   bool
	sent     time.Time
	edit     exchange.Edit
	handOver chan<- exchange.Frame
}

// returnReplies is the reply goroutine. It reads even when nothing is due, so
// that a broker's hang-up reaches the client at once.
func (c *conn) returnReplies() error {
	for {
		if err := c.replies.Await(); err != nil {
			return c.awaiting(err)
		}
		n, err := wire.PeekLen(c.replies, math.MaxInt32-wire.SizeLen)
		if err != nil {
			return c.awaiting(err)
		}
		passed, err := c.passReplies()
		if err == nil && !passed {
			err = c.returnNext(n)
		}
		if err != nil {
			return err
		}
	}
}

func (c *conn) returnNext(n int) error {
	p := c.oldest()
	if p == nil {
		if !c.uncountedTokens.Load() {
			return fmt.Errorf("%w: a reply to no request", wire.ErrMalformed)
		}
		return c.returnReply(&pending{headerless: true}, n)
	}
	c.begun()
	if p.passed {
		p.edit = func(reply exchange.Frame) (exchange.Frame, error) { return c.proxy.exchanges.Reroute(p.cause, reply) }
	}
	if err := c.returnReply(p, n); err != nil {
		return err
	}
	c.answered(1)
	return nil
}

// oldest returns the request whose reply is due, or nil.
func (c *conn) oldest() *pending {
	if c.head == nil {
		select {
		case c.head = <-c.queue:
		default:
		}
	}
	return c.head
}

// begun notes that the reply to the oldest request has begun to arrive.
func (c *conn) begun() {
	p := c.head
	if c.brokerTime == nil || c.timedKey != p.key {
		c.brokerTime, c.timedKey = c.proxy.metrics.Upstream(exchange.APILabel(p.key)), p.key
	}
	c.brokerTime.Observe(time.Since(p.sent).Seconds())
	c.head, c.served = nil, c.served || p.key != kmsg.ApiVersions
}

// answered notes that n replies have been delivered.
func (c *conn) answered(n int32) {
	c.inFlight.Add(-n)
	c.dismissIfDrained()
	select {
	case c.replied <- struct{}{}:
	default:
	}
}

// awaiting adds the oldest unanswered request to err. Hanging up is all that a
// broker has to say about a version that it does not know, or to a stranger.
func (c *conn) awaiting(err error) error {
	p := c.oldest()
	if p == nil {
		return err
	}
	if !c.served && p.cause.Key != kmsg.ApiVersions && !upstream.IsAlert(err) {
		err = fmt.Errorf("%w; its listener may want a login", err)
	}
	return fmt.Errorf("awaiting the reply to %s v%d: %w", p.cause.Key.Name(), p.cause.Version, err)
}

func (c *conn) returnReply(p *pending, n int) error {
	streamed := p.edit == nil && p.handOver == nil
	if !streamed {
		if _, err := wire.PeekLen(c.replies, c.proxy.limits.MaxFrameBytes); err != nil {
			return fmt.Errorf("%s reply: %w", p.key.Name(), err)
		}
	}
	if err := c.checkCorrelation(p, n); err != nil {
		return err
	}
	if streamed {
		c.toClient.beginFrame()
		return wire.Copy(c.toClient, c.replies, n)
	}
	reply, err := readFrame(c.fromBroker, n, c.proxy.replyMemory.Open(c.ctx))
	if err != nil {
		return err
	}
	if p.handOver != nil {
		select {
		case p.handOver <- reply:
			return nil
		case <-c.ctx.Done():
			reply.Lease.Release()
			return c.ctx.Err()
		}
	}
	defer reply.Lease.Release()
	edited, err := p.edit(reply)
	if err != nil {
		return err
	}
	return c.writeReply(edited)
}

func (c *conn) checkCorrelation(p *pending, n int) error {
	if p.headerless {
		return nil
	}
	start, err := wire.Peek(c.replies, min(n, wire.ReplyHeadLen))
	if err != nil {
		return err
	}
	id, err := wire.CorrelationID(start)
	if err == nil && id != p.cause.CorrelationID {
		err = fmt.Errorf("%w: a reply to request %d, where %d is due", wire.ErrMalformed, id, p.cause.CorrelationID)
	}
	return err
}

// writeReply is called by one goroutine at a time: the request goroutine
// writes only while the queue is empty.
func (c *conn) writeReply(reply exchange.Frame) error {
	if reply.Delay > 0 {
		// Such replies have no records, and must not sit on the overdraft ticket.
		reply.Bytes = bytes.Clone(reply.Bytes)
		reply.Lease.Release()
		if err := c.Sleep(reply.Delay); err != nil {
			return err
		}
	}
	if reply.Throttle > 0 {
		c.throttledUntil.Store(new(time.Now().Add(reply.Throttle)))
	}
	c.toClient.beginFrame()
	if reply.Pieces != nil {
		return c.toClient.writePieces(reply.Pieces)
	}
	_, err := c.toClient.Write(reply.Bytes)
	return err
}
