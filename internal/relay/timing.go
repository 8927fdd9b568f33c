package relay

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// heldUp is longer than the reply loop takes over a frame, unless it waits or runs a codec.
const heldUp = time.Millisecond

// timing keeps kproxy's own waits out of the broker's time. While the reply loop waits, for
// memory or for the client, the next reply may be lying unread.
type timing struct {
	// busySince is when the loop left off reading, or zero. freedAt is when it last came back from being held up.
	busySince, freedAt time.Time
	// histogram is the one for key.
	histogram prometheus.Observer
	key       kmsg.Key
}

func (c *Conn) noteBusy(now time.Time) {
	if c.timing.busySince.IsZero() {
		c.timing.busySince = now
	}
}

// awaitReply waits for one to begin.
func (c *Conn) awaitReply() error {
	if t := &c.timing; !t.busySince.IsZero() {
		if busy := time.Since(t.busySince); busy > heldUp {
			t.freedAt = t.busySince.Add(busy)
		}
		t.busySince = time.Time{}
	}
	return c.replies.await()
}

// timeBroker is for when the reply to p has begun.
func (c *Conn) timeBroker(p *pending) {
	t := &c.timing
	if t.histogram == nil || t.key != p.header.Key {
		t.histogram, t.key = c.config.BrokerTime(p.header.Key), p.header.Key
	}
	elapsed := time.Since(p.sent)
	notTheBrokers := max(time.Duration(p.arriving.Load()), t.freedAt.Sub(p.sent))
	t.histogram.Observe((elapsed - notTheBrokers).Seconds())
	c.noteBusy(p.sent.Add(elapsed))
}
