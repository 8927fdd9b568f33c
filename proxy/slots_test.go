package proxy_test

import (
	"net"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/brokertest"
	"kproxy/proxy"
)

func TestFreeingSlotsDropsNoWriteWithoutAcks(t *testing.T) {
	t.Parallel()
	const limit, writers = 10, 10 + proxy.MaxAbandoned
	r := start(t, proxy.Options{Limits: proxy.Limits{MaxConnections: limit}})
	first := r.dial()
	first.Do(ping())
	first.Close()
	r.await(0, "connections")
	resume := r.broker.Pause()
	// write reports whether the client was let in.
	write := func() bool {
		refused := func() int { return r.metric("connections_closed_total", "reason=max_connections") }
		read := func() int { return r.metric("network_bytes_total", "peer=client", "flow=received") }
		readBefore, refusedBefore := read(), refused()
		if c, err := new(net.Dialer).DialContext(t.Context(), "tcp", r.proxy.Addr().String()); err == nil { // a reset may come at any step
			_, _ = c.Write(brokertest.RequestFrame(1, nil, brokertest.OneWay(9, text(codec.None, 0, 1))))
			_ = c.Close()
		}
		brokertest.Eventually(t, "it is let in, or not", func() bool { return read() > readBefore || refused() > refusedBefore })
		return refused() == refusedBefore
	}
	for range writers {
		brokertest.Eventually(t, "a slot is free", write)
	}
	equal(t, "let in when none can be let go", write(), false)
	resume()
	r.awaitRequests(writers, kmsg.Produce)
}
