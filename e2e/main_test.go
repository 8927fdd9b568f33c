//go:build e2e

package e2e

import (
	"testing"

	"kproxy/e2e/internal/client"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/suite"
)

func TestMain(m *testing.M) { suite.Main(m) }

// A broker takes seconds to start and kproxy milliseconds, so tests share these
// clusters, and each brings its own topics and its own kproxy.
var (
	oneBroker = suite.Shared(func(t testing.TB) *kafka.Cluster {
		return kafka.Start(t, kafka.Options{Version: kafka.Latest, Brokers: 1, Secure: true, Listeners: []kafka.Listener{
			kafka.TLS, kafka.MutualTLS, kafka.MisnamedTLS, kafka.SASLOverTLS, kafka.BriefSASL,
		}})
	})
	threeBrokers = suite.Shared(func(t testing.TB) *kafka.Cluster {
		return kafka.Start(t, kafka.Options{Version: kafka.Latest, Brokers: 3, OwnHosts: true, Secure: true, Listeners: []kafka.Listener{kafka.MutualTLS}})
	})
	// kafka400 is the strictest release: it alone refuses JoinGroup v0 and v1.
	kafka400 = suite.Shared(func(t testing.TB) *kafka.Cluster {
		return kafka.Start(t, kafka.Options{Version: kafka.First4, Brokers: 1, Secure: true})
	})
	// kafka391 is the last release that serves old clients itself.
	kafka391 = suite.Shared(func(t testing.TB) *kafka.Cluster {
		return kafka.Start(t, kafka.Options{Version: kafka.Last3, Brokers: 1, Secure: true})
	})
)

// mainClients are three independent implementations of the whole protocol.
var mainClients = []client.Client{client.Franz, client.Java, client.Librdkafka}

// forEach runs a parallel subtest for each client.
func forEach(t *testing.T, clients []client.Client, test func(*testing.T, client.Client)) {
	t.Helper()
	for _, c := range clients {
		t.Run(c.Name, func(t *testing.T) {
			t.Parallel()
			test(t, c)
		})
	}
}
