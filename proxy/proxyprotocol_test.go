package proxy_test

import (
	"context"
	"net"
	"net/netip"
	"testing"
	"time"

	proxyproto "github.com/pires/go-proxyproto"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/proxy"
)

func behind(network string) proxy.Options {
	return proxy.Options{ProxyProtocolFrom: []netip.Prefix{netip.MustParsePrefix(network)}}
}

func proxyHeader(t *testing.T, version byte, source string, tlvs ...proxyproto.TLV) string {
	t.Helper()
	addr := net.TCPAddrFromAddrPort(netip.MustParseAddrPort(source))
	header := proxyproto.HeaderProxyFromAddrs(version, addr, addr)
	if err := header.SetTLVs(tlvs); err != nil {
		t.Fatal(err)
	}
	raw, err := header.Format()
	if err != nil {
		t.Fatal(err)
	}
	return string(raw)
}

func TestABalancerStatesTheClientsAddress(t *testing.T) {
	t.Parallel()
	for header, want := range map[string]string{
		"PROXY TCP4 192.0.2.7 192.0.2.1 4000 9192\r\n":     "192.0.2.7",
		"PROXY TCP6 2001:db8::7 2001:db8::1 4000 9192\r\n": "2001:db8::7",
		"PROXY UNKNOWN\r\n":                     "127.0.0.1",
		proxyHeader(t, 2, "[2001:db8::8]:4000"): "2001:db8::8",
		proxyHeader(t, 2, "192.0.2.8:4000", proxyproto.TLV{Type: 0xEA, Value: make([]byte, 3000)}): "192.0.2.8",
		string(proxyproto.SIGV2) + "\x20\x00\x00\x00":                                              "127.0.0.1",
	} {
		for _, cut := range []int{0, 3, 14} { // in one piece with the first request, or in two
			r := start(t, behind("127.0.0.0/8"))
			c := r.dial()
			if c.SendRaw([]byte(header[:cut])); cut > 0 {
				r.await(1, "connections")
			}
			c.SendRaw(append([]byte(header[cut:]), c.Encode(ping())...))
			c.Receive()
			equal(t, "address", r.proxy.Clients().Clients[0].Address, want)
		}
	}
}

func TestABalancerMustSendAHeaderAndNobodyElseMay(t *testing.T) {
	t.Parallel()
	r := start(t, behind("127.0.0.0/8"))
	for i, start := range []string{string(r.dial().Encode(ping())), "PROXY TCP4 nonsense\r\n", "PROXY" + string(make([]byte, 200))} {
		r.dial().SendRaw([]byte(start))
		r.awaitClosed(i+1, "proxy_protocol")
	}
	r.awaitLog("listen.proxy_protocol.trusted")
	r.dial().Close() // as a health check does
	r.awaitClosed(1, "client")

	r = start(t, behind("10.0.0.0/8"))
	for version := byte(1); version <= 2; version++ {
		c := r.dial()
		c.SendRaw(append([]byte(proxyHeader(t, version, "192.0.2.7:4000")), c.Encode(ping())...))
		r.awaitClosed(int(version), "bad_request")
	}
	r.awaitLog("PROXY protocol")
	equal(t, "requests", len(r.broker.Requests(kmsg.Heartbeat)), 0)
	r.dial().Do(ping())
}

func TestAnUnfinishedProxyHeaderIsAStall(t *testing.T) {
	t.Parallel()
	o := behind("127.0.0.0/8")
	o.Limits.StallTimeout = 50 * time.Millisecond
	r := start(t, o)
	r.dial().SendRaw([]byte("PROXY TCP4"))
	r.awaitClosed(1, "stalled")
}

func TestASilentPeerDoesNotHoldUpShutdown(t *testing.T) {
	var r *rig
	proxy.WithDrainTimes(0, time.Millisecond, func() { r = start(t, behind("127.0.0.0/8")) })
	r.dial()
	r.await(1, "connections")
	sooner, cancel := context.WithTimeout(t.Context(), 9*time.Second) // than the handshake's own timeout
	defer cancel()
	equal(t, "Shutdown", r.proxy.Shutdown(sooner), nil)
	r.awaitClosed(1, "shutdown")
}
