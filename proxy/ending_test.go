package proxy_test

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/brokertest"
	"kproxy/proxy"
)

func TestAnUnparsableRequestClosesOnlyItsConnection(t *testing.T) {
	t.Parallel()
	header := func(key kmsg.Key, version int16) []byte { return brokertest.RequestHeader(key, version, 1, nil) }
	// sized is the start of a frame: its size is enough for it to be refused.
	sized := func(n int, header []byte) []byte {
		return brokertest.Frame(header, make([]byte, n))[:proxy.WindowBytes]
	}
	whole := brokertest.RequestFrame(1, nil, brokertest.Produce(9, text(codec.None, 0, 1)))
	crowded := brokertest.Produce(9, make([][]byte, 1<<17)...)
	for name, tc := range map[string]struct {
		bytes         []byte
		reason, cause string
	}{
		"TLS":                    {[]byte{0x16, 3, 1, 2, 0}, "bad_request", "speaks TLS"},
		"HTTP":                   {[]byte("GET / HTTP/1.1\r\n\r\n"), "bad_request", "speaks HTTP"},
		"negative size":          {[]byte{0xff, 0xff, 0xff, 0xff}, "bad_request", "size -1"},
		"oversized":              {[]byte{0x10, 0, 0, 0}, "bad_request", "limits.max_frame_bytes"},
		"empty":                  {brokertest.Frame(), "bad_request", "cannot hold a request header"},
		"long client id":         {brokertest.Frame(header(kmsg.Metadata, 0)[:8], []byte{1, 0}), "bad_request", "client id"},
		"Produce cut short":      {brokertest.Frame(whole[4 : len(whole)-9]), "bad_request", "Produce v9"},
		"Fetch cut short":        {brokertest.Frame(header(kmsg.Fetch, 4), []byte{1}), "bad_request", "Fetch v4"},
		"too many partitions":    {brokertest.RequestFrame(1, nil, crowded), "bad_request", "topics and partitions"},
		"large login":            {sized(600<<10, header(kmsg.SASLAuthenticate, 1)), "bad_request", "before a login"},
		"large ApiVersions":      {sized(600<<10, header(kmsg.ApiVersions, 0)), "bad_request", "before a login"},
		"large Fetch":            {sized(5<<20, header(kmsg.Fetch, 4)), "bad_request", "without records is 4194304"},
		"large streamed request": {sized(17<<20, header(kmsg.SyncGroup, 3)), "bad_request", "without records is 16777216"},
		"future version":         {brokertest.Frame(header(kmsg.Metadata, 99)), "unsupported_version", "Metadata v99"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(t, proxy.Options{})
			healthy, c := r.dial(), r.dial()
			c.SendRaw(slices.Concat(c.Encode(ping()), tc.bytes))
			c.Receive() // what was due still comes
			c.ExpectClosed()
			r.awaitClosed(1, tc.reason)
			r.awaitLog("level=WARN", tc.cause)
			healthy.Do(ping())
		})
	}
}

func TestAnUnparsableReplyClosesOnlyItsConnection(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		bytes []byte
		cause string
	}{
		"TLS alert":        {[]byte{0x15, 3, 3, 0, 2, 2, 40}, "speaks TLS"},
		"negative size":    {[]byte{0x80, 0, 0, 0}, "is not within"},
		"no header":        {brokertest.Frame([]byte{0}), "cannot hold a reply header"},
		"another request":  {brokertest.Frame([]byte{0, 0, 0, 9}), "where 1 is due"},
		"cut short":        {brokertest.Frame([]byte{0, 0, 0, 1, 0}), "Fetch v"},
		"over frame limit": {[]byte{1, 0, 0, 0, 0, 0, 0, 1}, "limits.max_frame_bytes"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(t, proxy.Options{Limits: proxy.Limits{MaxFrameBytes: 1 << 20}})
			r.broker.Handle(kmsg.Fetch, func(req *brokertest.Request) {
				req.ReplyRaw(tc.bytes)
				req.Conn.Close()
			})
			healthy := r.dial()
			for i, version := range []int16{0, 12} { // exclusive and pipelined
				c := r.dial()
				c.Send(brokertest.Fetch(version, 0))
				c.ExpectClosed()
				r.awaitClosed(i+1, "bad_reply")
			}
			r.awaitLog("level=WARN", tc.cause)
			r.await(2, "upstream_errors_total", "reason=protocol")
			healthy.Do(ping())
		})
	}
}

func TestABrokerThatClosesAnIdleConnectionClosesItsClient(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{})
	c := r.dial()
	c.Do(ping())
	r.broker.HangUp()
	c.ExpectClosed()
	r.awaitClosed(1, "broker")
	equal(t, "upstream errors", r.metric("upstream_errors_total"), 0)
	r.dial().Do(ping())
}

func TestABrokerLostInMidReplyIsReported(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{})
	r.broker.Handle(kmsg.Fetch, func(req *brokertest.Request) {
		req.ReplyRaw(req.Encode(brokertest.Fetched(make([]byte, 1<<20)))[:300<<10])
		req.Conn.Close()
	})
	for _, version := range []int16{0, 12} {
		c := r.dial()
		c.Send(brokertest.Fetch(version, 0))
		if _, err := c.Next(); err == nil {
			t.Errorf("v%d got a whole reply", version)
		}
	}
	r.await(2, "upstream_errors_total", "reason=disconnect")
	r.awaitLog("level=WARN", "1 unanswered")
}

// Kafka 0.9 meets a request that it does not know with silence.
func TestAClientThatGivesUpOnASilentBrokerIsLetGo(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{Limits: proxy.Limits{StallTimeout: 50 * time.Millisecond}})
	r.broker.Handle(kmsg.ApiVersions, func(*brokertest.Request) {})
	c := r.dial()
	c.Send(brokertest.Empty(kmsg.ApiVersions, 0))
	c.Close()
	r.awaitClosed(1, "client")
}

// expectReset allows for a reset that comes before the dial has returned.
func expectReset(t *testing.T, address string) {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	if err == nil {
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(brokertest.Patience)) // it fails after a reset, as the read will
		_, err = conn.Read(make([]byte, 1))
	}
	if !errors.Is(err, syscall.ECONNRESET) {
		t.Fatalf("got %v, want a reset", err)
	}
}

func TestConnectionsPastTheLimitAreRefused(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{Limits: proxy.Limits{MaxConnections: 2}})
	first, second := r.dial(), r.dial()
	expectReset(t, r.proxy.Addr().String())
	expectReset(t, r.proxy.Addr().String())
	equal(t, "limit", r.metric("connections_limit"), 2)
	r.awaitClosed(2, "max_connections")
	r.awaitLog("limits.max_connections")
	equal(t, "log lines", r.log.count("limits.max_connections"), 1)
	first.Close()
	r.await(1, "connections")
	second.Do(ping())
	r.dial().Do(ping())
}

// panicky is a log that panics when it is asked about an error, but not about the report of that panic.
type panicky struct {
	slog.Handler
	errors *atomic.Int32
}

func (p panicky) WithAttrs(attrs []slog.Attr) slog.Handler {
	return panicky{p.Handler.WithAttrs(attrs), p.errors}
}

func (p panicky) Enabled(ctx context.Context, level slog.Level) bool {
	if level == slog.LevelError && p.errors.Add(1)%2 == 1 {
		panic("planted")
	}
	return p.Handler.Enabled(ctx, level)
}

func TestAPanicEndsOnlyItsConnection(t *testing.T) {
	t.Parallel()
	broker := brokertest.Start(t, brokertest.Kafka4())
	var log logBuffer
	p, err := proxy.Start(proxy.Options{
		Bootstrap: []string{broker.Addr()}, Listen: "127.0.0.1:0", Rules: fetching(to(codec.None), codec.None).Rules,
		Logger: slog.New(panicky{slog.NewTextHandler(&log, nil), new(atomic.Int32)}),
	})
	equal(t, "Start", err, nil)
	damaged := func(b []byte) []byte { b[len(b)-1]++; return b }
	broker.SetLog(0, damaged(text(codec.Gzip, 0, 10)))

	healthy := brokertest.Dial(t, p.Addr().String())
	for i, req := range []kmsg.Request{brokertest.Fetch(12, 0), brokertest.Produce(2, damaged(textFor(2, codec.None)))} { // one for each goroutine
		c := brokertest.Dial(t, p.Addr().String())
		c.Send(req)
		c.ExpectClosed()
		brokertest.Eventually(t, "the panic is logged", func() bool { return log.count("planted") > i })
		healthy.Do(ping())
	}
	healthy.Close()
	equal(t, "Shutdown", p.Shutdown(t.Context()), nil)
	equal(t, "log lines", log.count("level=ERROR", "reason=panic", "planted"), 2)
}

// exhausted is out of descriptors for its first accepts.
type exhausted struct {
	net.Listener
	failures int
}

func (l *exhausted) Accept() (net.Conn, error) {
	if l.failures--; l.failures >= 0 {
		return nil, syscall.EMFILE
	}
	return l.Listener.Accept()
}

func TestAnAcceptErrorDoesNotEndAListener(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{})
	address := r.proxy.ServeWrapped(t, r.broker.Addr(), func(l net.Listener) net.Listener { return &exhausted{l, 3} })
	brokertest.Dial(t, address).Do(ping())
	equal(t, "log lines", r.log.count("too many open files"), 3)
}
