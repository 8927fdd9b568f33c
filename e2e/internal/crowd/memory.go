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
	return 2*int(proxy.Metric(t, "kproxy_memory_limit_bytes")) + Connections(t, proxy)*ConnectionCost
}

// Connections returns how many a kproxy has accepted. One that closes meanwhile may be missed, but none counts twice.
func Connections(t testing.TB, proxy *kproxy.Proxy) int {
	t.Helper()
	closed := proxy.Metric(t, "kproxy_connections_closed_total")
	return int(closed + proxy.Metric(t, "kproxy_connections"))
}
