//go:build e2e

package e2e

import (
	"testing"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/client"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
)

func TestClientsFollowAMovingLeaderThroughKproxy(t *testing.T) {
	t.Parallel()
	forEach(t, mainClients, func(t *testing.T, c client.Client) {
		cluster := threeBrokers(t)
		p := cluster.CreateTopic(t, kafka.TopicSpec{Replicas: [][]int32{{1, 2, 3}}})[0]
		proxy := kproxy.Start(t, cluster.Addr(), recompressing)
		config := client.Config{Bootstrap: proxy.Addr, Topic: p.Topic, Codec: batch.Gzip, Idempotent: true}
		producer, consumer := c.Producer(t, config), c.Consumer(t, config)

		var sent, consumed []batch.Record
		send := func() {
			records := batch.Sample(200)
			producer.Send(records)
			sent = batch.At(0, append(sent, records...))
		}
		drain := func() {
			producer.Flush()
			consumed = append(consumed, consumer.Read(len(sent)-len(consumed))...)
		}
		send()
		drain() // Both clients now know the leader that is about to change.
		for _, leader := range []int32{2, 3, 1} {
			send()
			p.MoveLeader(t, leader)
			send()
			drain()
		}

		wantRecords(t, "consumed", consumed, sent)
		// Had either client gone round kproxy, a batch would be gzip or uncounted.
		stored := p.Stored(t)
		wantBatches(t, "stored", stored, batch.V2, batch.Zstd, sent)
		proxy.AwaitAtLeast(t, "kproxy_batch_bytes_total direction=fetch peer=broker", batch.Size(stored))
	})
}
