package proxy

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/budget"
	"kproxy/internal/exchange"
	"kproxy/internal/metrics"
	"kproxy/internal/upstream"
	"kproxy/internal/wire"
)

// maxInFlight is how many requests may await a reply before kproxy stops reading.
const maxInFlight = 64

// conn is a client's connection and its broker connection. One goroutine
// forwards requests and another returns replies, with a queue between them.
type conn struct {
	proxy *Proxy
	link  *upstream.Conn
	log   *slog.Logger

	client, broker     *socket
	fromClient         *stallReader
	toClient, toBroker *stallWriter
	fromBroker         *progressReader
	requests, replies  *window
	ctx                context.Context // ends when no more replies can come
	cancel             context.CancelFunc
	queue              chan *pending
	inFlight           atomic.Int32
	replied            chan struct{} // a hint that inFlight has fallen
	reason             atomic.Pointer[closeReason]
	lastClientID       atomic.Pointer[string]
	// uncountedTokens lets the broker's frames through although none is due.
	uncountedTokens atomic.Bool

	// throttledUntil, unless nil, is when the client's next request may be read.
	throttledUntil atomic.Pointer[time.Time]

	// draining means that no request that needs a reply is taken any more.
	draining atomic.Bool

	// These belong to the request goroutine.
	header wire.Header
	// unread is the length of the current request, until it has been consumed.
	unread  int
	backlog backlog
	side    sideConn

	// These belong to the reply goroutine.
	// head has left the queue, but its reply has not begun.
	head *pending
	// served is set once the broker has answered more than it would a stranger.
	served bool
	// brokerTime is the histogram for timedKey.
	brokerTime prometheus.Observer
	timedKey   kmsg.Key
}

// newConn takes over requests, which may hold the first of them.
func newConn(p *Proxy, client *socket, requests *window, l *upstream.Conn) *conn {
	c := &conn{
		proxy:   p,
		link:    l,
		log:     p.log.With("client", client.tcp.RemoteAddr().String(), "broker", l.Address),
		client:  client,
		broker:  newSocket(l.Stream, l.TCP, p.metrics, metrics.Broker),
		queue:   make(chan *pending, maxInFlight),
		replied: make(chan struct{}, 1),
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.fromClient = &stallReader{socket: c.client, timeout: p.limits.StallTimeout}
	c.toClient, c.toBroker = &stallWriter{socket: c.client}, &stallWriter{socket: c.broker}
	c.requests, requests.source = requests, c.fromClient
	c.replies = &window{source: c.broker}
	c.fromBroker = &progressReader{reader: c.replies}
	c.lastClientID.Store(new(""))
	return c
}

func (c *conn) run() closeReason {
	defer context.AfterFunc(c.proxy.cut, func() { c.abort(errStopping) })()
	defer context.AfterFunc(c.proxy.stopping, c.fromClient.interrupt)()

	var replies sync.WaitGroup
	replies.Go(func() {
		c.ended(metrics.Broker, recovering(c.returnReplies))
		c.cancel()
		c.broker.close()
		// The other goroutine may still be writing a last reply, so it is only woken.
		c.client.closeRead()
	})
	err := recovering(c.forwardRequests)
	c.ended(metrics.Client, err)
	if !errors.Is(err, errStalled) && !errors.Is(err, errHalfForwarded) {
		c.finish(errors.Is(err, io.EOF))
	}
	c.abort(err)
	c.side.close()
	replies.Wait()
	return *c.reason.Load()
}

// finish winds up after the last request: the client gets the replies that are
// due, and the broker gets to read all that was sent.
func (c *conn) finish(clientHalfClosed bool) {
	// The client may be gone, and the broker may never answer. A half-close lets
	// it hang up in that case, and Kafka still answers what it has begun.
	defer time.AfterFunc(c.proxy.limits.StallTimeout, c.broker.closeWrite).Stop()
	defer c.client.closeWrite() // or TLS would end as if it had been cut
	if c.awaitQueue(0) != nil {
		return
	}
	if !clientHalfClosed {
		c.client.closeWrite()
		c.client.close()
	}
	c.broker.closeWrite()
	// Giving up loses nothing: the kernel goes on sending after the close.
	_ = c.Sleep(c.proxy.limits.StallTimeout)
}

// abort ends the connection at once.
func (c *conn) abort(cause error) {
	c.ended(metrics.Client, cause)
	c.cancel()
	c.client.close()
	c.broker.close()
}

// awaitQueue waits until at most n requests await a reply.
func (c *conn) awaitQueue(n int32) error {
	for c.inFlight.Load() > n {
		select {
		case <-c.replied:
		case <-c.ctx.Done():
			if c.inFlight.Load() > n {
				return c.ctx.Err()
			}
		}
	}
	return nil
}

func (c *conn) Sleep(d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-c.ctx.Done():
		return c.ctx.Err()
	}
}

// readFrame reads a whole frame of n bytes under a lease of its own.
func readFrame(r io.Reader, n int, lease *budget.Lease) (exchange.Frame, error) {
	bytes, err := wire.Read(r, n, lease)
	if err != nil {
		lease.Release()
		return exchange.Frame{}, err
	}
	return exchange.Frame{Bytes: bytes, Lease: lease}, nil
}
