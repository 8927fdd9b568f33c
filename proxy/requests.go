package proxy

import (
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/compat"
	"kproxy/internal/exchange"
	"kproxy/internal/wire"
)

// This file is the request goroutine, and the exchange.Relay that it offers.

func (c *conn) forwardRequests() error {
	host := c.client.tcp.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
	session := c.proxy.exchanges.NewSession(c, host, c.log)
	for {
		c.checkDrain()
		n, err := c.nextFrame()
		if errors.Is(err, errInterrupted) {
			continue
		}
		if err != nil {
			return err
		}
		start, err := wire.Peek(c.requests, n)
		if err != nil {
			return err
		}
		if passed, err := c.passRequests(session); err != nil {
			return err
		} else if passed {
			continue
		}
		c.backlog.bytes -= n
		previous := *c.lastClientID.Load()
		header, err := wire.ParseHeader(start, previous)
		if err != nil {
			return err
		}
		if header.ClientID != previous {
			c.lastClientID.Store(new(header.ClientID))
		}
		if err := c.handle(session, header, n); err != nil {
			return err
		}
	}
}

// nextFrame waits for as long as it takes for a frame to begin, and returns its
// length. From then on the client has the stall timeout to send the rest.
func (c *conn) nextFrame() (int, error) {
	if err := c.requests.Await(); err != nil {
		return 0, err
	}
	c.awaitThrottle()
	c.fromClient.beginFrame()
	return wire.PeekLen(c.requests, c.proxy.limits.MaxFrameBytes)
}

// awaitThrottle leaves a request with its client, where it takes up no memory,
// for as long as the broker would not read it. A drain has no time for that.
func (c *conn) awaitThrottle() {
	for c.throttledUntil.Load() != nil { // the reply to an earlier request may bring another
		pause(c.proxy.stopping, time.Until(*c.throttledUntil.Swap(nil)), c.ctx.Done())
	}
}

func (c *conn) handle(session *exchange.Session, header wire.Header, n int) error {
	// Room in the queue comes first, so that nothing waits for it holding memory.
	if err := c.awaitQueue(maxInFlight - 1); err != nil {
		return err
	}
	if err := c.renewLogin(); err != nil {
		return err
	}
	c.header, c.unread = header, n
	if err := session.Handle(header); err != nil && !errors.Is(err, exchange.ErrDraining) {
		return err
	}
	_, err := c.requests.Discard(c.unread)
	return err
}

// expect queues a reply. It must be called before the request is written.
func (c *conn) expect(p pending) {
	p.sent = time.Now()
	c.inFlight.Add(1)
	c.queue <- &p
}

func (c *conn) Stream(edit exchange.Edit) error {
	return c.stream(pending{key: c.header.Key, cause: c.header, edit: edit})
}

func (c *conn) StreamToken() error {
	n, err := c.nextFrame()
	if errors.Is(err, errInterrupted) {
		return errStopping // nothing is lost with a login
	}
	if err == nil {
		err = exchange.CheckToken(n)
	}
	if err != nil {
		return err
	}
	c.unread = n
	return c.stream(pending{key: kmsg.SASLAuthenticate, cause: c.header, headerless: true})
}

func (c *conn) StreamTokensUntilRequest() error {
	c.uncountedTokens.Store(true)
	defer c.uncountedTokens.Store(false)
	for {
		n, err := c.nextFrame()
		if errors.Is(err, errInterrupted) {
			return nil // the login may well be over
		}
		if err != nil {
			return err
		}
		start, err := wire.Peek(c.requests, n)
		if err != nil || wire.MayBeRequest(start) {
			return err
		}
		if err := exchange.CheckToken(n); err != nil {
			return err
		}
		c.unread = n
		if err := c.copyFrame(); err != nil {
			return err
		}
	}
}

func (c *conn) stream(p pending) error {
	if c.draining.Load() {
		return exchange.ErrDraining
	}
	c.expect(p)
	return c.copyFrame()
}

func (c *conn) copyFrame() error {
	n := c.unread
	c.unread = 0
	err := wire.Copy(c.broker, c.requests, n)
	if _, writing := errors.AsType[*writeError](err); err != nil && !writing {
		return fmt.Errorf("%w: %w", errHalfForwarded, err)
	}
	return err
}

func (c *conn) Read() (exchange.Frame, error) {
	n := c.unread
	c.unread = 0
	return readFrame(c.requests, n, c.proxy.requestMemory.Open(c.ctx))
}

func (c *conn) Send(request exchange.Frame, edit exchange.Edit) error {
	if c.draining.Load() {
		request.Lease.Release()
		return exchange.ErrDraining
	}
	c.expect(pending{key: c.header.Key, cause: c.header, edit: edit})
	return c.SendOneWay(request)
}

func (c *conn) SendOneWay(request exchange.Frame) error {
	defer request.Lease.Release()
	c.toBroker.beginFrame()
	_, err := c.toBroker.Write(request.Bytes)
	return err
}

func (c *conn) RoundTrip(key kmsg.Key, request exchange.Frame) (exchange.Frame, error) {
	defer request.Lease.Release()
	if c.draining.Load() {
		return exchange.Frame{}, exchange.ErrDraining
	}
	if err := c.renewLogin(); err != nil { // one request may take many round trips
		return exchange.Frame{}, err
	}
	return c.roundTrip(request, pending{key: key, cause: c.header})
}

func (c *conn) roundTrip(request exchange.Frame, p pending) (exchange.Frame, error) {
	if err := c.awaitQueue(0); err != nil {
		return exchange.Frame{}, err
	}
	handOver := make(chan exchange.Frame)
	p.handOver = handOver
	c.expect(p)
	if err := c.SendOneWay(request); err != nil {
		return exchange.Frame{}, err
	}
	select {
	case reply := <-handOver:
		return reply, nil
	case <-c.ctx.Done():
		return exchange.Frame{}, c.ctx.Err()
	}
}

func (c *conn) Answer(reply exchange.Frame) error {
	defer reply.Lease.Release()
	if c.draining.Load() {
		return exchange.ErrDraining
	}
	if err := c.awaitQueue(0); err != nil {
		return err
	}
	return c.writeReply(reply)
}

func (c *conn) Draining() bool { return c.draining.Load() }

func (c *conn) BrokerVersions() compat.Versions { return c.link.Versions }
