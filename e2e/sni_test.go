//go:build e2e

package e2e

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/client"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/pki"
)

// wantLeadsTo checks where a connection ends: partition i is on node i+1 alone.
func wantLeadsTo(t *testing.T, conn *kafka.Conn, node int32, partitions []*kafka.Partition) {
	t.Helper()
	for _, p := range partitions {
		served := listOffsets(conn, kafka.ListOffsetsRequest(5, p, kafka.LatestOffset)).ErrorCode == 0
		wantEqual(t, fmt.Sprintf("the way to node %d leads to node %d", node, p.Leader().ID), served, p.Leader().ID == node)
	}
}

var onePerBroker = kafka.TopicSpec{Replicas: [][]int32{{1}, {2}, {3}}}

func TestServerNamesLeadToTheirNodesThroughOnePort(t *testing.T) {
	t.Parallel()
	cluster, ca := threeBrokers(t), pki.NewCA(t)
	own := ca.Issue(t, "kproxy", client.Domain, "*."+client.Domain)
	name := func(node int32) string { return fmt.Sprintf("b%d.%s", node, client.Domain) }
	start := func(t *testing.T) *kproxy.Proxy {
		proxy := kproxy.Start(t, cluster.Addr(), recompressBothWays+listenTLS(own, "")+`routing: {mode: sni, host_template: "b{id}.`+client.Domain+`"}`)
		for _, b := range cluster.Brokers { // It is ready before it has listed them.
			config := ca.Client(nil)
			config.ServerName = name(b.ID)
			proxy.WaitFor(t, func() error { return kafka.ProbeTLS(proxy.Addr, config) })
		}
		return proxy
	}

	t.Run("even before any Metadata has passed", func(t *testing.T) {
		partitions, proxy := cluster.CreateTopic(t, onePerBroker), start(t)
		var conn *kafka.Conn
		for _, node := range []int32{3, 2, 1} {
			config := ca.Client(nil)
			config.ServerName = name(node)
			conn = kafka.DialTLS(t, proxy.Addr, config)
			wantLeadsTo(t, conn, node, partitions)
		}
		brokers := endpoints(kafka.Do[*kmsg.MetadataResponse](conn, kafka.MetadataRequest(9)))
		wantEqual(t, "brokers", len(brokers), 3)
		for _, e := range brokers {
			wantEqual(t, "advertised", e, endpoint{e.node, name(e.node), int32(proxy.Addr.Port())})
		}
	})
	t.Run("and that of no node leads nowhere", func(t *testing.T) {
		proxy, config := start(t), ca.Client(nil)
		config.ServerName = name(9)
		wantEqual(t, "served", kafka.ProbeTLS(proxy.Addr, config) == nil, false)
		proxy.AwaitLog(t, "node 9 is not known")
	})
	forEach(t, []client.Client{client.Java, client.Franz}, func(t *testing.T, c client.Client) {
		proxy := start(t)
		for _, p := range cluster.CreateTopic(t, onePerBroker) {
			wantRecompressed(t, c, proxy, p, client.Config{Host: client.Domain, TLS: client.Trusting(ca, nil)})
		}
	})
}
