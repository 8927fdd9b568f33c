//go:build e2e

package e2e

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/client"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/loopback"
)

// restartElsewhere restarts kproxy with its brokers' ports unchanged, and nothing
// where its clients bootstrapped. They have only the addresses that they cached.
func restartElsewhere(t *testing.T, proxy *kproxy.Proxy, signal os.Signal, yaml string) {
	t.Helper()
	proxy.Stop(t, signal)
	elsewhere := netip.AddrPortFrom(proxy.Addr.Addr(), loopback.Reserve(t))
	proxy.Configure(t, yaml+fmt.Sprintf("listen: {address: %q}\nrouting: {first_port: %d}\n", elsewhere, proxy.Broker(0).Port()))
	proxy.Run(t)
}

// wantMapping checks the address that a connection's Metadata gives for each node.
func wantMapping(t *testing.T, conn *kafka.Conn, proxy *kproxy.Proxy, nodes ...int32) {
	t.Helper()
	var want []endpoint
	for _, node := range nodes {
		want = append(want, endpointAt(node, proxy.Broker(node)))
	}
	got := endpoints(kafka.Do[*kmsg.MetadataResponse](conn, kafka.MetadataRequest(9)))
	slices.SortFunc(got, func(a, b endpoint) int { return int(a.node - b.node) })
	wantEqual(t, "brokers", fmt.Sprint(got), fmt.Sprint(want))
}

func TestRestartedInstancesServeCachedAddressesOfAClusterThatTheyCannotAsk(t *testing.T) {
	t.Parallel()
	cluster := threeBrokers(t)
	var brokers []string
	for _, b := range cluster.Brokers {
		brokers = append(brokers, fmt.Sprintf("%d: %q", b.ID, b.SASLAddr))
	}
	// A Java consumer between two polls does not hang up, and would be waited for.
	yaml := recompressBothWays + "shutdown: {drain: 1s}\n" + upstream("brokers: {"+strings.Join(brokers, ", ")+"}")
	port := loopback.Reserve(t)
	partitions := cluster.CreateTopic(t, onePerBroker)

	// They have the same ports on two hosts, as two replicas have.
	var proxies []*kproxy.Proxy
	var loads []*steadyLoad
	for i, c := range []client.Client{client.Java, client.Librdkafka261} {
		proxy := kproxy.StartAt(t, netip.AddrPortFrom(loopback.Host(t, byte(i+1)), port), cluster.Broker(1).SASLAddr, yaml)
		config := client.Config{Bootstrap: proxy.Addr, BootstrapOnce: true, Idempotent: true, Login: client.AdminLogin(kafka.Scram256)}
		proxies, loads = append(proxies, proxy), append(loads, startSteadyLoad(t, c, partitions[i+1], config))
	}
	for _, signals := range [][]os.Signal{{syscall.SIGKILL, syscall.SIGTERM}, {syscall.SIGTERM, syscall.SIGKILL}} {
		for i, proxy := range proxies {
			restartElsewhere(t, proxy, signals[i], yaml)
		}
		for _, load := range loads {
			load.awaitProgress(t)
		}
	}
	for i, proxy := range proxies {
		loads[i].finish(t)
		for _, b := range cluster.Brokers {
			conn := kafka.Dial(t, proxy.Broker(b.ID))
			conn.Login(1, kafka.Admin)
			wantLeadsTo(t, conn, b.ID, partitions)
			wantMapping(t, conn, proxy, 1, 2, 3)
		}
		wantEqual(t, "mentions of upstream.brokers", strings.Count(proxy.Log(), "upstream.brokers"), 0)
	}
}

func TestOneWarningAsksForUpstreamBrokers(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	proxy := kproxy.Start(t, cluster.Broker(1).SASLAddr, recompressBothWays)
	proxy.AwaitLog(t, "WARN", "upstream.brokers")
	wantRecompressed(t, client.Java, proxy, cluster.NewPartition(t), client.Config{Login: client.AdminLogin(kafka.Scram256)})
	wantEqual(t, "warnings", strings.Count(proxy.Log(), "WARN"), 1)
}

func TestNodesKeepTheirPortsWhenBrokersAreAddedAndMoved(t *testing.T) {
	t.Parallel()
	const added = 1001
	cluster := kafka.Start(t, kafka.Options{Version: kafka.Latest, Brokers: 1, Settings: map[string]string{
		"broker.session.timeout.ms": "6000", // A node's new process may have to outwait the session of its old one.
	}})
	// That node's port lies outside the reserved ones, so these hosts are this test's alone.
	port := loopback.Reserve(t)
	proxy := kproxy.StartAt(t, netip.AddrPortFrom(loopback.Host(t, 8), port), cluster.Addr(), recompressBothWays)
	p := cluster.NewPartition(t)
	load := startSteadyLoad(t, client.Franz, p, client.Config{Bootstrap: proxy.Addr, Idempotent: true})
	restartElsewhere(t, proxy, syscall.SIGKILL, recompressBothWays)
	load.awaitProgress(t)

	cluster.AddBrokerAs(t, added)
	p.MoveLeader(t, added)
	load.awaitProgress(t)

	cluster.Move(t, added)
	p.MoveLeader(t, added)
	load.finish(t)

	second := kproxy.StartAt(t, netip.AddrPortFrom(loopback.Host(t, 9), port), cluster.Addr(), recompressBothWays)
	wantMapping(t, kafka.Dial(t, proxy.Broker(1)), proxy, 1, added)
	wantMapping(t, kafka.Dial(t, second.Addr), second, 1, added)
	for _, instance := range []*kproxy.Proxy{proxy, second} {
		wantRawRecompressed(t, kafka.Dial(t, instance.Broker(added)), p) // Only the leader takes a write.
	}
}
