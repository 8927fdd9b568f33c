package crowd

import (
	"testing"

	"kproxy/e2e/internal/kproxy"
)

// ConnectionCost is what each connection may add to kproxy's RSS, beside twice its budget.
const ConnectionCost = 128 << 10

// MaxDecompressed is the default of limits.max_decompressed_bytes. Bombs may add three times that.
const MaxDecompressed = 64 << 20

// RSSBound returns the most that a kproxy's RSS may have been, given the connections that it has had.
func RSSBound(t testing.TB, proxy *kproxy.Proxy) int {
	t.Helper()
	connections := proxy.Metric(t, "kproxy_connections") + proxy.Metric(t, "kproxy_connections_closed_total")
	return int(2*proxy.Metric(t, "kproxy_memory_limit_bytes") + connections*ConnectionCost)
}
