// Package relay moves frames between a client and its broker. One loop reads
// requests and another reads replies, with a queue between them, and each gives
// its frames to a Handler. The package knows frames, and no API.
//
// A loop owns the memory of the frame that it has read, and takes it back when
// the Handler returns. Only the reply loop writes to the client.
package relay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/budget"
	"kproxy/internal/metrics"
	"kproxy/internal/sock"
	"kproxy/internal/wire"
)

// maxInFlight is how many requests may await a reply before kproxy stops reading.
const maxInFlight = 64

var (
	// ErrPanic marks a panic, which ends one connection and not all.
	ErrPanic = errors.New("panic")

	errHalfForwarded = errors.New("a request broke off after part of it was forwarded")
)

// Config is what the connections of one proxy share.
type Config struct {
	// Requests and Replies are apart, so that neither waits for the other.
	Requests, Replies *budget.Account
	MaxFrameBytes     int
	StallTimeout      time.Duration
	// BrokerPatience is the least that a broker gets where StallTimeout is for a client.
	BrokerPatience time.Duration
	// BrokerTime returns the histogram for an API.
	BrokerTime func(kmsg.Key) prometheus.Observer
	// Stopping ends when connections are to drain.
	Stopping context.Context
	// DrainAge is how old one must be first. franz-go takes a close among its first
	// requests for missing TLS or SASL, and fails the write instead of retrying.
	DrainAge time.Duration
	// DrainGrace is how long it must then have had nothing under way, before it is closed.
	DrainGrace time.Duration
}

// A Handler deals with one frame. What it leaves unread is dropped, and an error
// ends the connection.
type Handler func(f *Frame) error

// Pass is the Handler for a reply that goes on as it is.
func Pass(f *Frame) error { return f.Pass(nil) }

// Conn is a client's connection and its broker connection.
type Conn struct {
	config         *Config
	client, broker *sock.Conn
	// requests and replies are each their loop's.
	requests, replies pipe
	connected         atomic.Bool
	ctx               context.Context // ends when no more replies can come
	cancel            context.CancelFunc
	ending            atomic.Pointer[Ending]

	queue    chan *pending
	inFlight atomic.Int32
	replied  chan struct{} // a hint that inFlight has fallen
	// repliesEnded is closed when the reply loop has returned.
	repliesEnded chan struct{}
	// unasked lets the broker's frames through although none is due.
	unasked atomic.Bool
	// throttledUntil is when the client's next request may be read.
	throttledUntil atomic.Pointer[time.Time]
	// draining means that no request that needs a reply is taken any more.
	draining  atomic.Bool
	drainFrom time.Time
	watch     watch
	due       due

	// owed counts the requests that the broker has yet to answer. It rises only under
	// reopening, so that a hang-up is never passed over while one is under way.
	owed      atomic.Int32
	reopening sync.Mutex
	// reopen is set by Bypassed, and moves to hungUp while there is no broker connection.
	reopen, hungUp atomic.Pointer[Reopen]
	// aside is the request of AskAside.
	aside atomic.Pointer[pending]
	woken chan struct{} // a hint for a reply loop that is not reading

	// These belong to the request loop.
	backlog backlog
	queued  Mark
	hurry   func()

	// These belong to the reply loop.
	// oldest has left the queue, but its reply has not begun.
	oldest *pending
	timing timing
}

// pending is a place in the queue of replies.
type pending struct {
	header wire.Header
	sent   time.Time
	// arriving is how long kproxy then waited for the client to send the rest.
	arriving atomic.Int64
	handle   Handler
	// promise, if set, gives the reply, and the broker owes none.
	promise *Promise
}

// New returns the Conn of a client, which needs Connect and then Run.
func New(config *Config, client *sock.Conn) *Conn {
	c := &Conn{
		config: config, client: client,
		queue: make(chan *pending, maxInFlight), replied: make(chan struct{}, 1), woken: make(chan struct{}, 1), repliesEnded: make(chan struct{}),
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c
}

// Context ends with the connection.
func (c *Conn) Context() context.Context { return c.ctx }

// Ending is why a connection ended. Only the first cause counts: the rest are its echoes.
type Ending struct {
	Err error
	// Peer is the one that was being read from, or written to.
	Peer     metrics.Peer
	Draining bool
	// Unanswered counts the requests that the broker owed a reply, and Awaited, unless nil, is the first.
	Unanswered int
	Awaited    *wire.Header
}

// Run gives each request to handle, until the connection ends.
func (c *Conn) Run(handle Handler) Ending {
	c.drainFrom = time.Now().Add(c.config.DrainAge)
	defer context.AfterFunc(c.config.Stopping, c.beginDrain)()
	go func() {
		defer close(c.repliesEnded)
		c.end(metrics.Broker, Recovering(c.replyLoop), c.peekOldest())
		c.cancel()
		c.broker.Close()
		c.broker.Release()
		c.client.CloseRead()
	}()
	err := Recovering(func() error { return c.requestLoop(handle) })
	c.end(metrics.Client, err, nil)
	if !errors.Is(err, ErrStalled) && c.requests.flush() == nil {
		if errors.Is(err, errHalfForwarded) {
			c.broker.CloseWrite() // it answers the requests before that one, and hangs up
		}
		c.finish(errors.Is(err, io.EOF))
	}
	c.Abort(err)
	c.client.Release()
	<-c.repliesEnded
	return *c.ending.Load()
}

func (c *Conn) requestLoop(handle Handler) error {
	for {
		if err := c.checkDrain(); err != nil {
			return err
		}
		err := c.requests.await()
		if errors.Is(err, sock.ErrInterrupted) {
			continue
		}
		if err == nil {
			err = c.awaitThrottle()
		}
		if err == nil {
			c.due.begin()
			err = c.requests.handleNext(c.config.MaxFrameBytes, func(f *Frame) error { return c.takeRequest(f, handle) })
			c.due.end(c.queued)
		}
		if errors.Is(err, sock.ErrNoProgress) {
			err = fmt.Errorf("%w: it left a request half sent for %v", ErrStalled, c.config.StallTimeout)
		}
		if err != nil {
			return err
		}
	}
}

func (c *Conn) takeRequest(f *Frame, handle Handler) error {
	c.backlog.bytes -= f.Size
	if wire.IsOneWay(f.Head()) {
		c.watch.hasOneWay.Store(true)
		if err := c.useBroker(0); err != nil {
			return err
		}
	} else if c.draining.Load() {
		return nil // its reply could not be delivered, and the client will repeat it
	}
	// Room in the queue comes first, so that nothing waits for it holding memory.
	if err := c.awaitQueue(maxInFlight - 1); err != nil {
		return err
	}
	err := handle(f)
	if _, writing := errors.AsType[*sock.WriteError](err); err != nil && !writing && f.begun {
		err = fmt.Errorf("%w: %w", errHalfForwarded, err)
	}
	return err
}

// Forward streams a request to the broker. walk, unless nil, sees it pass. reply
// will get its reply, and is nil if none will come.
func (c *Conn) Forward(f *Frame, walk func(*wire.Reader) error, reply Handler) error {
	if f.begun = !f.Whole(); !f.begun && walk != nil { // so that a bad one leaves no reply due
		if err := walk(new(f.Peek())); err != nil {
			return err
		}
		walk = nil
	}
	p, err := c.expect(f.Header, reply)
	if err != nil {
		return err
	}
	if f.begun && p != nil {
		defer func() { p.arriving.Store(int64(f.arriving)) }() // its end has yet to be written
	}
	return f.Pass(walk)
}

// Send is Forward for a request that takes the place of f.
func (c *Conn) Send(f *Frame, request []byte, reply Handler) error {
	if _, err := c.expect(f.Header, reply); err != nil {
		return err
	}
	return f.Replace(request)
}

// Ask sends a request of kproxy's own once the queue is empty, and returns when
// reply has run. So the caller reads top to bottom, and shares its state with reply.
func (c *Conn) Ask(header wire.Header, request []byte, reply Handler) error {
	if err := c.requests.flush(); err != nil { // those that get no reply must not be overtaken
		return err
	}
	if err := c.awaitQueue(0); err != nil {
		return err
	}
	if _, err := c.expect(header, reply); err != nil {
		return err
	}
	if err := c.broker.Write(request); err != nil {
		c.end(metrics.Broker, err, nil)
		c.broker.Close()
	}
	if err := c.awaitQueue(0); err != nil {
		<-c.repliesEnded // reply may still be running
		return err
	}
	return nil
}

// AllowUnasked says whether the broker may send frames that no request awaits.
func (c *Conn) AllowUnasked(allow bool) { c.unasked.Store(allow) }

// expect must be called before the request is written.
func (c *Conn) expect(header wire.Header, reply Handler) (*pending, error) {
	if reply == nil {
		return nil, nil
	}
	if err := c.useBroker(1); err != nil {
		return nil, err
	}
	p := &pending{header: header, sent: time.Now(), handle: reply}
	c.enqueue(p)
	return p, nil
}

func (c *Conn) enqueue(p *pending) {
	c.queued++
	c.inFlight.Add(1)
	c.queue <- p
}

// A Mark numbers the requests that get a reply, from 1.
type Mark int64

// Latest returns that of the latest.
func (c *Conn) Latest() Mark { return c.queued }

// Answered returns the latest whose reply has been delivered.
func (c *Conn) Answered() Mark { return c.queued - Mark(c.inFlight.Load()) }

// AwaitReply waits until a request has been answered, and so all before it.
func (c *Conn) AwaitReply(m Mark) error {
	return c.awaitQueue(int32(min(max(c.queued-m, 0), maxInFlight)))
}

// awaitQueue waits until at most n requests await a reply.
func (c *Conn) awaitQueue(n int32) error {
	if c.inFlight.Load() <= n {
		return nil
	}
	if err := c.requests.flush(); err != nil {
		return err
	}
	if c.hurry != nil {
		c.hurry()
	}
	defer c.watch.awaitingBroker.Stop()
	for c.inFlight.Load() > n {
		c.watch.awaitingBroker.Start()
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

// Throttle leaves the client's next request with the client, where it takes up
// no memory, for as long as the broker has said that it will not read it.
func (c *Conn) Throttle(d time.Duration) {
	if d > 0 {
		c.throttledUntil.Store(new(time.Now().Add(d)))
	}
}

func (c *Conn) throttleLeft() time.Duration {
	if until := c.throttledUntil.Load(); until != nil {
		return time.Until(*until)
	}
	return 0
}

// awaitThrottle gives way to a drain, which has no time for it.
func (c *Conn) awaitThrottle() error {
	for c.throttleLeft() > 0 && c.config.Stopping.Err() == nil { // an earlier request's reply may bring another
		if err := c.requests.flush(); err != nil {
			return err
		}
		select {
		case <-time.After(c.throttleLeft()):
		case <-c.config.Stopping.Done():
		case <-c.ctx.Done():
			return c.ctx.Err()
		}
	}
	return nil
}

// Sleep waits, unless the connection ends first.
func (c *Conn) Sleep(d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-c.ctx.Done():
		return c.ctx.Err()
	}
}

// replyLoop reads even when nothing is due, so that a broker's hang-up reaches
// the client at once.
func (c *Conn) replyLoop() error {
	for handled := int32(0); ; {
		p := c.peekOldest()
		if handled > 0 && (p == nil || p.promise != nil || !c.replies.hasWhole()) {
			if err := c.replies.flush(); err != nil {
				return err
			}
			c.delivered(handled)
			handled = 0
			continue
		}
		var err error
		if p.fulfilled() {
			c.noteBusy(time.Now())
			err = c.deliverPromised()
		} else if c.hungUp.Load() != nil {
			err = c.awaitWithoutBroker()
		} else if err = c.awaitReply(); err != nil {
			err = c.noteHangUp(err)
		} else if aside := c.aside.Swap(nil); aside != nil {
			err = c.takeReply(aside)
		} else if p = c.peekOldest(); p == nil {
			err = c.takeReply(nil)
		} else if p.promise != nil { // what has come is for a later request
			c.noteBusy(time.Now())
			err = c.awaitPromise(p)
		} else {
			err = c.takeReply(p)
			handled++
		}
		if err != nil && !errors.Is(err, sock.ErrInterrupted) {
			_ = c.replies.flush() // those that came before the fault are due
			return err
		}
	}
}

// takeReply gives the frame that has begun to p, which is nil if no reply is due.
func (c *Conn) takeReply(p *pending) error {
	return c.replies.handleNext(math.MaxInt32-wire.SizeLen, func(f *Frame) error { return c.handleReply(f, p) })
}

func (c *Conn) handleReply(f *Frame, p *pending) error {
	if p == nil && c.unasked.Load() {
		return Pass(f)
	}
	if p == nil {
		return fmt.Errorf("%w: a reply to no request", wire.ErrMalformed)
	}
	if !p.header.Headerless {
		id, err := wire.CorrelationID(f.Head())
		if err == nil && id != p.header.CorrelationID {
			err = fmt.Errorf("%w: a reply to request %d, where %d is due", wire.ErrMalformed, id, p.header.CorrelationID)
		}
		if err != nil {
			return err
		}
	}
	c.timeBroker(p)
	if f.Header = p.header; p == c.oldest {
		c.oldest = nil
		c.owed.Add(-1)
	}
	return p.handle(f)
}

// peekOldest returns the request whose reply is due, or nil.
func (c *Conn) peekOldest() *pending {
	if c.oldest == nil {
		select {
		case c.oldest = <-c.queue:
		default:
		}
	}
	return c.oldest
}

func (c *Conn) delivered(replies int32) {
	c.due.answered.Add(int64(replies))
	c.inFlight.Add(-replies)
	c.dismissIfDrained()
	hint(c.replied)
}

func hint(to chan<- struct{}) {
	select {
	case to <- struct{}{}:
	default:
	}
}

// finish winds up after the last request: the client gets the replies that are
// due, and the broker gets to read all that was sent.
func (c *Conn) finish(clientHalfClosed bool) {
	c.watch.inputEnded.Start()
	hint(c.woken)
	// The client may be gone, and the broker may never answer. A half-close lets
	// it hang up in that case, and Kafka still answers what it has begun.
	defer time.AfterFunc(c.config.StallTimeout, c.broker.CloseWrite).Stop()
	defer c.client.CloseWrite()
	if c.awaitQueue(0) != nil {
		return
	}
	if !clientHalfClosed {
		c.client.CloseWrite()
		c.client.Close()
	}
	c.broker.CloseWrite()
	// Giving up loses nothing: the kernel goes on sending after the close.
	_ = c.Sleep(c.config.StallTimeout)
}

// Abort ends the connection at once. Any goroutine may call it.
func (c *Conn) Abort(cause error) {
	c.end(metrics.Client, cause, nil)
	c.cancel()
	if c.client.Close(); c.connected.Load() {
		c.broker.Close()
	}
}

func (c *Conn) end(reading metrics.Peer, err error, oldest *pending) {
	e := &Ending{Err: err, Peer: reading, Draining: c.draining.Load(), Unanswered: int(c.inFlight.Load())}
	if failed, ok := errors.AsType[*sock.WriteError](err); ok {
		e.Peer = failed.Peer
	}
	if oldest != nil && oldest.promise == nil {
		e.Awaited = &oldest.header
	}
	if !c.ending.CompareAndSwap(nil, e) && errors.Is(err, ErrPanic) {
		c.ending.Store(e) // which is no echo
	}
}

// Recovering turns a panic in f into an error.
func Recovering(f func() error) (err error) {
	defer func() {
		if v := recover(); v != nil {
			err = fmt.Errorf("%w: %v\n%s", ErrPanic, v, debug.Stack())
		}
	}()
	return f()
}
