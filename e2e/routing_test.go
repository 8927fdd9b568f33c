//go:build e2e

package e2e

import (
	"fmt"
	"net/netip"
	"testing"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/client"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/loopback"
	"kproxy/e2e/internal/suite"
)

// The sidecars run the configuration of deploy/kustomize, with only its addresses replaced.
func TestSidecarsSendClientsToEachOther(t *testing.T) {
	t.Parallel()
	_, deployed := kustomized(t)
	// The rig fills in those that are empty.
	yaml := relocated(t, deployed, "127.0.0.1:9092", "", "0.0.0.0:9192", "", "0.0.0.0:9190", "")
	forEach(t, mainClients, func(t *testing.T, c client.Client) {
		cluster := threeBrokers(t)
		port := loopback.Reserve(t)
		var sidecars []*kproxy.Proxy
		for _, b := range cluster.Brokers {
			listen := netip.AddrPortFrom(b.Addr.Addr(), port)
			sidecars = append(sidecars, kproxy.StartAt(t, listen, b.Addr, yaml))
		}

		for i, p := range cluster.CreateTopic(t, kafka.TopicSpec{Replicas: [][]int32{{1}, {2}, {3}}}) {
			config := client.Config{Bootstrap: sidecars[0].Addr, Topic: p.Topic, Partition: p.Index, Codec: batch.Gzip}
			records := batch.Sample(50)
			c.Produce(t, config, records)
			wantRecords(t, "consumed", c.Consume(t, config, len(records)), records)

			stored := p.Stored(t)
			wantBatches(t, "stored", stored, batch.V2, batch.Zstd, records)
			sidecars[i].AwaitMetric(t, "kproxy_batch_bytes_total direction=produce peer=broker", batch.Size(stored))
			sidecars[i].AwaitAtLeast(t, "kproxy_batch_bytes_total direction=fetch peer=broker", batch.Size(stored))
		}
	})
}

func TestDirectModeRewritesForClientsButNotForFollowers(t *testing.T) {
	t.Parallel()
	port := loopback.Reserve(t)
	advertised := map[int32]netip.AddrPort{
		1: netip.AddrPortFrom(loopback.Localhost, port),
		2: netip.AddrPortFrom(loopback.Localhost, port+1),
	}
	cluster := kafka.Start(t, kafka.Options{Version: kafka.Latest, Brokers: 2, Advertised: advertised})
	const yaml = "routing: {mode: direct}\n" + recompressing
	other := kproxy.StartAt(t, advertised[1], cluster.Broker(1).Addr, yaml)
	leader := kproxy.StartAt(t, advertised[2], cluster.Broker(2).Addr, yaml)

	p := cluster.CreateTopic(t, kafka.TopicSpec{Replicas: [][]int32{{2, 1}}})[0]
	config := client.Config{Bootstrap: other.Addr, Topic: p.Topic, Codec: batch.Gzip}
	records := batch.Sample(500)
	client.Franz.Produce(t, config, records)
	stored := p.Stored(t)
	wantBatches(t, "stored", stored, batch.V2, batch.Zstd, records)

	follower := kafka.Dial(t, cluster.Broker(1).Addr)
	suite.WaitFor(t, func() error {
		if have := len(follower.ReadLog(11, p)); have < len(stored) {
			return fmt.Errorf("the follower has %d batches of %d", have, len(stored))
		}
		return nil
	})
	wantUntouched(t, "the follower's copy", follower.ReadLog(11, p), stored)
	// There has been no consumer yet, so this was the follower.
	leader.AwaitAtLeast(t, "kproxy_requests_total api=Fetch", 1)
	leader.AwaitAtLeast(t, "kproxy_network_bytes_total peer=client flow=sent", batch.Size(stored))
	leader.AwaitMetric(t, "kproxy_batches_total direction=fetch", 0)

	wantRecords(t, "consumed", client.Franz.Consume(t, config, len(records)), records)
	leader.AwaitAtLeast(t, "kproxy_batches_total direction=fetch peer=client codec=lz4", len(stored))
}
