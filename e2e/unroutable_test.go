//go:build e2e

package e2e

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/client"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/loopback"
)

func TestABrokerWithNoPortLeavesTheOthersWorking(t *testing.T) {
	t.Parallel()
	const far = 70001
	const series = "kproxy_broker_unroutable node=70001"
	cluster := kafka.Start(t, kafka.Options{Version: kafka.Latest, Brokers: 2, OwnHosts: true})
	cluster.NewGroup(t) // so that the coordinators are on the first two
	cluster.AddBrokerAs(t, far)
	newTopic := func(t *testing.T) []*kafka.Partition {
		return cluster.CreateTopic(t, kafka.TopicSpec{Replicas: [][]int32{{1, 2}, {2, far}, {far, 1}}})
	}
	clients := append([]client.Client{client.Sarama, client.KafkaPython}, mainClients...)
	old := []client.Client{client.Java09, client.KafkaPythonAs09, client.KcatAs09, client.Sarama123}
	records := batch.V1.Keep(textSample(20))
	wantValues := func(t *testing.T, got []batch.Record) {
		t.Helper()
		wantRecords(t, "consumed", batch.V0.Keep(got), batch.V0.Keep(records))
	}

	t.Run("with no port", func(t *testing.T) {
		proxy := kproxy.Start(t, cluster.Addr(), "")
		proxy.AwaitMetric(t, series, 1)
		for _, c := range append(old, clients...) {
			t.Run(c.Name, func(t *testing.T) {
				for _, p := range newTopic(t)[:2] {
					config := client.Config{Bootstrap: proxy.Addr, Topic: p.Topic, Partition: p.Index}
					c.Produce(t, config, records)
					wantValues(t, c.Consume(t, config, len(records)))
				}
			})
		}
		for _, c := range mainClients {
			t.Run(c.Name+" in a group", func(t *testing.T) {
				p := newTopic(t)[1]
				p.Append(t, batch.New(batch.V2, batch.None, records))
				wantValues(t, c.Consume(t, client.Config{Bootstrap: proxy.Addr, Topic: p.Topic, Group: cluster.NewGroup(t)}, len(records)))
			})
		}

		conn, led := kafka.Dial(t, proxy.Broker(1)), newTopic(t)[2]
		write := kafka.ProduceRequest(10, led, batch.New(batch.V2, batch.None, batch.Sample(1)).Encode())
		wantEqual(t, "direct hints", len(endpoints(kafka.Do[kmsg.Response](kafka.Dial(t, cluster.Addr()), write))), 1)
		for _, req := range []kmsg.Request{kafka.MetadataRequest(0), kafka.MetadataRequest(12), kmsg.NewPtrDescribeClusterRequest(), write} {
			for _, e := range endpoints(kafka.Do[kmsg.Response](conn, req)) {
				wantEqual(t, kmsg.NameForKey(req.Key()), e, endpointAt(e.node, proxy.Broker(min(e.node, 2))))
			}
		}
		wantEqual(t, "log lines", strings.Count(proxy.Log(), "node=70001"), 1)
		wantEqual(t, "closed connections", proxy.Metric(t, "kproxy_connections_closed_total reason=no_route"), 0)
		page, err := proxy.Get("/")
		wantEqual(t, "the status page names it", err == nil && strings.Contains(page, "Broker 70001 has no address"), true)
	})

	for _, c := range mainClients {
		t.Run(c.Name+" waits for a busy port", func(t *testing.T) {
			port := loopback.Reserve(t)
			squatter, err := net.Listen("tcp", netip.AddrPortFrom(loopback.Localhost, port).String())
			if err != nil {
				t.Fatal(err)
			}
			defer squatter.Close()
			proxy := kproxy.Start(t, cluster.Addr(), fmt.Sprintf(`routing: {node_ports: {"70001": %d}}`, port))
			proxy.AwaitLog(t, "node=70001", "address already in use")

			p := newTopic(t)[2]
			config := client.Config{Bootstrap: proxy.Addr, Topic: p.Topic, Partition: p.Index, Idempotent: true}
			producer := c.Producer(t, config)
			producer.Send(records)
			proxy.AwaitAtLeast(t, "kproxy_requests_total api=Metadata", 2)
			wantEqual(t, "batches meanwhile", len(p.Stored(t)), 0)

			squatter.Close()
			producer.Flush()
			wantValues(t, c.Consume(t, config, len(records)))
			proxy.AwaitMetric(t, series, 0)
		})
	}
}
