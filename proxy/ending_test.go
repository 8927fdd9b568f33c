package proxy_test

import (
	"context"
	"errors"
	"slices"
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
	whole := brokertest.RequestFrame(1, nil, brokertest.Produce(9, text(codec.None, 0, 1)))
	crowded := brokertest.Produce(9, make([][]byte, 1<<17)...)
	for name, tc := range map[string]struct {
		bytes         []byte
		reason, cause string
	}{
		"TLS":                 {[]byte{0x16, 3, 1, 2, 0}, "bad_request", "speaks TLS"},
		"HTTP":                {[]byte("GET / HTTP/1.1\r\n\r\n"), "bad_request", "speaks HTTP"},
		"negative size":       {[]byte{0xff, 0xff, 0xff, 0xff}, "bad_request", "size -1"},
		"oversized":           {[]byte{0x10, 0, 0, 0}, "bad_request", "limits.max_frame_bytes"},
		"empty":               {brokertest.Frame(), "bad_request", "cannot hold a request header"},
		"long client id":      {brokertest.Frame(header(kmsg.Metadata, 0)[:8], []byte{1, 0}), "bad_request", "client id"},
		"Produce cut short":   {brokertest.Frame(whole[4 : len(whole)-9]), "bad_request", "Produce v9"},
		"Fetch cut short":     {brokertest.Frame(header(kmsg.Fetch, 4), []byte{1}), "bad_request", "Fetch v4"},
		"too many partitions": {brokertest.RequestFrame(1, nil, crowded), "bad_request", "topics and partitions"},
		"future version":      {brokertest.Frame(header(kmsg.Metadata, 99)), "unsupported_version", "Metadata v99"},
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
			r.broker.Handle(kmsg.Fetch, func(req *brokertest.Request) { req.ReplyRaw(tc.bytes) })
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
		c.ExpectClosed()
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

func TestConnectionsPastTheLimitAreRefused(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{Limits: proxy.Limits{MaxConnections: 2}})
	first, second := r.dial(), r.dial()
	r.dial().ExpectClosed()
	r.dial().ExpectClosed()
	r.awaitClosed(2, "max_connections")
	r.awaitLog("limits.max_connections")
	equal(t, "log lines", r.log.count("limits.max_connections"), 1)
	first.Close()
	r.await(1, "connections")
	second.Do(ping())
	r.dial().Do(ping())
}

func (r *rig) shutDown(ctx context.Context) <-chan error {
	done := make(chan error, 1)
	go func() { done <- r.proxy.Shutdown(ctx) }()
	return done
}

func TestShutdownDeliversWhatIsDueAndForwardsOnlyWhatCannotBeRepeated(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{})
	batch := text(codec.None, 0, 1)
	resume := r.broker.Hold(kmsg.Produce)
	busy, idle := r.dial(), r.dial()
	idle.Do(ping())
	busy.Send(brokertest.Produce(9, batch))
	r.awaitRequests(1, kmsg.Produce)

	done := r.shutDown(t.Context())
	idle.ExpectClosed()
	idle.Close()
	resume()
	busy.Receive()
	busy.ExpectClosed()
	busy.Send(brokertest.Produce(9, batch), ping(), brokertest.Fetch(0, 0), brokertest.Empty(kmsg.ApiVersions, 99), brokertest.OneWay(9, batch))
	busy.Close()
	equal(t, "Shutdown", <-done, nil)

	writes := r.broker.Requests(kmsg.Produce)
	equal(t, "writes forwarded", len(writes), 2)
	sameBytes(t, "the last one", writes[1].Frame, busy.Sent)
	equal(t, "fetches forwarded", len(r.broker.Requests(kmsg.Fetch)), 0)
	r.awaitClosed(2, "shutdown")
}

func TestShutdownCutsClientsOffWhenItsTimeIsUp(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{})
	r.broker.Hold(kmsg.Fetch)
	pipelined, exclusive, halfSent := r.dial(), r.dial(), r.dial()
	pipelined.Send(brokertest.Fetch(12, 0))
	exclusive.Send(brokertest.Fetch(0, 0))
	halfSent.SendRaw(halfSent.Encode(brokertest.Produce(9, make([]byte, 1<<20)))[:100<<10])
	r.awaitRequests(2, kmsg.Fetch)
	r.await(3, "connections")

	ctx, cancel := context.WithCancel(t.Context())
	done := r.shutDown(ctx)
	cancel()
	if err := <-done; !errors.Is(err, context.Canceled) {
		t.Fatalf("Shutdown returned %v", err)
	}
	for _, c := range []*brokertest.Client{pipelined, exclusive, halfSent} {
		c.ExpectClosed()
	}
}
