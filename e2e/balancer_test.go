//go:build e2e

package e2e

import (
	"net/netip"
	"strings"
	"testing"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/haproxy"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
)

// HAProxy connects from 127.0.0.2, and its clients from 127.0.0.1.
func TestZonesSeeTheClientBehindHAProxy(t *testing.T) {
	t.Parallel()
	const settings = `
metrics: {zones: {balancer: [127.0.0.2], clients: [127.0.0.1]}}
rules: [{zones: [balancer], produce: {codec: lz4}}, {zones: [clients], percent: 0, produce: {codec: gzip}}, {zones: [clients], produce: {codec: zstd}}]
`
	cluster := oneBroker(t)
	ca, own := frontCA(t)
	for _, sends := range []string{"send-proxy", "send-proxy-v2"} {
		listen := strings.Replace(listenTLS(own, ""), "listen: {", "listen: {proxy_protocol: {trusted: [127.0.0.2]}, ", 1)
		proxy := kproxy.Start(t, cluster.Addr(), settings+listen)
		proxy.AwaitLog(t, "routing to a broker")
		for _, port := range []netip.AddrPort{proxy.Addr, proxy.Broker(1)} {
			before := proxy.Metric(t, "kproxy_connections_closed_total")
			balancer, addr := haproxy.Balance(t, port, sends+" source 127.0.0.2 check inter 50ms fall 1")
			proxy.AwaitAtLeast(t, "kproxy_connections_closed_total", int(before)+10) // the health checks

			p, records := cluster.NewPartition(t), batch.Sample(100)
			kafka.DialTLS(t, addr, ca.Client(nil)).MustProduce(9, p, batch.New(batch.V2, batch.None, records).Encode())
			wantBatches(t, "stored", p.Stored(t), batch.V2, batch.Zstd, records)
			if strings.Contains(balancer.Log(), "DOWN") {
				t.Error("a health check failed")
			}
		}
		wantEqual(t, "connections closed for another cause than the client",
			proxy.Metric(t, "kproxy_connections_closed_total reason=proxy_protocol")+proxy.Metric(t, "kproxy_connections_closed_total reason=tls"), 0)
		if clients, err := proxy.Get("/clients"); !strings.Contains(clients, "127.0.0.1") || strings.Contains(clients, "127.0.0.2") {
			t.Errorf("/clients has %s; error %v", clients, err)
		}
	}
}
