package proxy

import (
	"time"

	"kproxy/internal/exchange"
	"kproxy/internal/metrics"
	"kproxy/internal/wire"
)

// Small frames cost little but their system calls. So those that lie whole in a
// window, and go on as they came, are written from there and all at once.
// Nothing is held back for more to come.

// passRequests forwards such a burst of requests, and reports whether there was one.
func (c *conn) passRequests(session *exchange.Session) (bool, error) {
	if c.draining.Load() || c.link.LoginDue() {
		return false, nil
	}
	now, buffered, clientID := time.Now(), c.requests.Bytes(), *c.lastClientID.Load()
	size, frames := 0, 0
	for ; c.inFlight.Load() < maxInFlight; frames++ {
		frame := wire.Whole(buffered[size:])
		if frame == nil {
			break
		}
		header, err := wire.ParseHeader(frame, clientID)
		if err != nil || header.Size > c.proxy.limits.MaxFrameBytes {
			break
		}
		needsReply, ok := session.Pass(header, frame, now)
		if !ok {
			break
		}
		if size += len(frame); needsReply {
			c.expect(pending{key: header.Key, cause: header, passed: true})
		}
	}
	if frames == 0 {
		return false, nil
	}
	for delay := time.Since(now); frames > 0; frames-- {
		c.proxy.metrics.ObserveRewrite(metrics.Produce, delay)
	}
	c.backlog.bytes -= size
	return true, writeBurst(c.toBroker, c.requests, size)
}

// passReplies is passRequests for replies.
func (c *conn) passReplies() (bool, error) {
	buffered, size, frames := c.replies.Bytes(), 0, int32(0)
	for ; ; frames++ {
		frame := wire.Whole(buffered[size:])
		if frame == nil || !c.oldest().takesAsItIs(frame) {
			break
		}
		c.begun()
		size += len(frame)
	}
	if frames == 0 {
		return false, nil
	}
	if err := writeBurst(c.toClient, c.replies, size); err != nil {
		return true, err
	}
	c.answered(frames)
	return true, nil
}

// takesAsItIs reports whether frame is p's reply, and needs no edit. p may be nil.
func (p *pending) takesAsItIs(frame []byte) bool {
	if p == nil || p.headerless || p.edit != nil || p.handOver != nil {
		return false
	}
	id, err := wire.CorrelationID(frame)
	return err == nil && id == p.cause.CorrelationID && (!p.passed || wire.ProduceReplyIsPlain(frame, p.cause.Version))
}

func writeBurst(to *stallWriter, from *window, size int) error {
	to.beginFrame()
	_, err := to.Write(from.Bytes()[:size])
	_, _ = from.Discard(size) // buffered bytes always can be
	return err
}
