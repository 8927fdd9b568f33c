// Package brokertest is a scriptable Kafka broker and a raw client, for tests.
// It does its own framing, so that it shares no mistake with package wire.
package brokertest

import (
	"cmp"
	"net"
	"slices"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// ownClientID marks the requests that kproxy makes for itself.
const ownClientID = "kproxy"

// Handler deals with one request. As on a real broker, the connection's next
// request is not read until it returns.
type Handler func(*Request)

// Broker is a broker on loopback. Left alone, it lists its versions, is node 0
// of a cluster of one, acknowledges every write, serves what was given to
// SetLog, and answers the rest with empty replies.
type Broker struct {
	listener net.Listener
	running  sync.WaitGroup
	closed   chan struct{}

	mu       sync.Mutex
	release  Release
	handlers map[kmsg.Key]Handler
	logs     map[int32][][]byte
	conns    map[*Conn]bool
	requests []*Request
	forgets  bool
	manners
}

// Start runs a broker on a free port until the test ends.
func Start(tb testing.TB, release Release) *Broker {
	tb.Helper()
	return StartAt(tb, release, "127.0.0.1:0")
}

// StartAt is Start on a given address.
func StartAt(tb testing.TB, release Release, address string) *Broker {
	tb.Helper()
	return serve(tb, release, listen(tb, address))
}

func listen(tb testing.TB, address string) net.Listener {
	tb.Helper()
	l, err := net.Listen("tcp", address)
	if err != nil {
		tb.Fatal(err)
	}
	return l
}

func serve(tb testing.TB, release Release, l net.Listener) *Broker {
	b := &Broker{
		listener: l, closed: make(chan struct{}), release: release,
		handlers: map[kmsg.Key]Handler{}, logs: map[int32][][]byte{}, conns: map[*Conn]bool{},
	}
	var accepting sync.WaitGroup
	accepting.Go(b.accept)
	tb.Cleanup(func() {
		close(b.closed)
		_ = l.Close()
		accepting.Wait()
		b.HangUp()
		b.running.Wait()
	})
	return b
}

// Addr returns the broker's host and port.
func (b *Broker) Addr() string { return b.listener.Addr().String() }

// Port returns the broker's port.
func (b *Broker) Port() int32 { return Port(b.listener.Addr()) }

// Handle replaces what the broker does with an API. Nil restores the default.
func (b *Broker) Handle(key kmsg.Key, h Handler) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.handlers[key] = h
}

// Answer makes the broker answer every request of resp's API with it.
func (b *Broker) Answer(resp kmsg.Response) {
	var encoding sync.Mutex // Reply sets the version
	b.Handle(kmsg.Key(resp.Key()), func(r *Request) {
		encoding.Lock()
		frame := r.Encode(resp)
		encoding.Unlock()
		r.ReplyRaw(frame)
	})
}

// Hold keeps an API's requests unanswered until the result is called.
func (b *Broker) Hold(key kmsg.Key) (resume func()) {
	resumed := make(chan struct{})
	b.Handle(key, func(r *Request) {
		select {
		case <-resumed:
			b.Default(r)
		case <-b.closed:
		}
	})
	return sync.OnceFunc(func() { close(resumed) })
}

// Upgrade changes the versions that the broker lists and serves.
func (b *Broker) Upgrade(release Release) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.release = release
}

// Forget stops the recording of requests, for tests that send very many.
func (b *Broker) Forget() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.forgets = true
}

// HangUp closes every connection.
func (b *Broker) HangUp() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for c := range b.conns {
		c.Close()
	}
}

// Requests returns the clients' requests of an API, in order of arrival.
func (b *Broker) Requests(key kmsg.Key) []*Request { return b.recorded(key, false) }

// OwnRequests returns those that kproxy made for itself.
func (b *Broker) OwnRequests(key kmsg.Key) []*Request { return b.recorded(key, true) }

// Last returns the latest of Requests.
func (b *Broker) Last(tb testing.TB, key kmsg.Key) *Request {
	tb.Helper()
	requests := b.Requests(key)
	if len(requests) == 0 {
		tb.Fatalf("the broker got no %s request", key.Name())
	}
	return requests[len(requests)-1]
}

func (b *Broker) recorded(key kmsg.Key, own bool) []*Request {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(b.requests), func(r *Request) bool { return r.Key != key || (r.ClientID == ownClientID) != own })
}

func (b *Broker) accept() {
	for {
		raw, err := b.listener.Accept()
		if err != nil {
			return
		}
		c := newConn(raw)
		b.mu.Lock()
		if b.refuses != nil && b.refuses(b.accepted, len(b.conns)) {
			c.Close()
		} else {
			b.conns[c] = true
			b.running.Go(func() { b.serve(c) })
		}
		b.accepted++
		b.mu.Unlock()
	}
}

func (b *Broker) serve(c *Conn) {
	defer func() {
		c.Close()
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.conns, c)
	}()
	b.awaitResumed()
	for login := new(login); ; {
		frame, err := c.ReadFrame()
		if b.awaitResumed(); err != nil {
			return
		}
		r, err := parseRequest(c, frame)
		if err != nil {
			return
		}
		b.mu.Lock()
		if !b.forgets {
			b.requests = append(b.requests, r)
		}
		handle, served := b.handlers[r.Key], b.release.serves(r.Key, r.Version)
		allowed := b.allows(login, r.Key)
		b.mu.Unlock()
		switch {
		case !allowed:
			return
		case handle != nil && (served || r.Body == nil):
			handle(r)
		case served || r.Key == kmsg.ApiVersions:
			b.Default(r)
		default:
			return // as Kafka does, without a word
		}
	}
}

// Port returns the port of a TCP address.
func Port(addr net.Addr) int32 {
	tcp, _ := addr.(*net.TCPAddr)
	return int32(cmp.Or(tcp, &net.TCPAddr{}).Port)
}
