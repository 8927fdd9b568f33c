//go:build e2e

package e2e

import (
	"bytes"
	"slices"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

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

// streamedBatch is twice the largest reply that kproxy looks at whole when no rule applies.
func streamedBatch() batch.Batch {
	records := batch.Sample(16)
	for i := range records {
		records[i].Value = bytes.Repeat([]byte{'a' + byte(i)}, 4<<10)
	}
	return batch.New(batch.V2, batch.None, records)
}

func TestConsumersFollowALeaderThatMovesDuringLargeReplies(t *testing.T) {
	t.Parallel()
	// Hints come from Fetch v16 on, which librdkafka 2.3.0 lacks.
	forEach(t, []client.Client{client.Franz, client.Java, client.Librdkafka261}, func(t *testing.T, c client.Client) {
		cluster := threeBrokers(t)
		partitions := cluster.CreateTopic(t, kafka.TopicSpec{Replicas: slices.Repeat([][]int32{{1, 2, 3}}, 3)})
		proxy := kproxy.Start(t, cluster.Addr(), "")
		consumer := c.Consumer(t, client.Config{Bootstrap: proxy.Addr, Topic: partitions[0].Topic, Group: cluster.NewGroup(t)})
		defer proxy.Signal(syscall.SIGCONT) // or after a failure the consumer could not close

		large := streamedBatch()
		var log, consumed []batch.Record // every partition has the same log
		send := func() {
			for _, p := range partitions {
				p.Append(t, large)
			}
			log = batch.At(0, append(log, large.Records...))
		}
		drain := func() {
			consumed = append(consumed, consumer.Read(len(partitions)*len(log)-len(consumed))...)
		}
		send()
		drain()
		for _, leader := range []int32{2, 3} {
			// With kproxy paused, no client can read ahead or learn of the move. So
			// node 1 names the new leader in a reply that holds partition 0's backlog.
			proxy.Signal(syscall.SIGSTOP)
			send() // This answers the fetch that was under way.
			send()
			partitions[leader-1].MoveLeader(t, leader)
			proxy.Signal(syscall.SIGCONT)
			drain()
		}

		wantRecordsInAnyOrder(t, "consumed", consumed, slices.Repeat(log, len(partitions)))
		// Had the client gone round kproxy, a batch would be uncounted.
		proxy.AwaitAtLeast(t, "kproxy_batch_bytes_total direction=fetch peer=broker", len(partitions)*batch.Size(partitions[0].Stored(t)))
	})
}

// A client may ignore the address of a broker that it knows, so this looks at the reply itself.
func TestALargeReplyNamesTheNewLeaderButNotItsAddress(t *testing.T) {
	t.Parallel()
	cluster := threeBrokers(t)
	partitions := cluster.CreateTopic(t, kafka.TopicSpec{Replicas: [][]int32{{1, 2}, {1, 2}}})
	stays, moves, leader, large := partitions[0], partitions[1], cluster.Broker(2), streamedBatch()
	stays.Append(t, large)
	moves.MoveLeader(t, leader.ID)
	proxy := kproxy.Start(t, cluster.Addr(), "")

	stale := kafka.FetchRequest(16, moves, 0).Topics[0].Partitions[0]
	stale.CurrentLeaderEpoch = 0 // Without it, the old leader serves as a follower.
	fetch := kafka.FetchRequest(16, stays, 0)
	fetch.Topics[0].Partitions = append(fetch.Topics[0].Partitions, stale)
	direct := kafka.Do[*kmsg.FetchResponse](kafka.Dial(t, cluster.Addr()), fetch)
	wantEqual(t, "direct hints", len(endpoints(direct)), 1)

	resp := kafka.Do[*kmsg.FetchResponse](kafka.Dial(t, proxy.Addr), fetch)
	if bytes.Contains(resp.AppendTo(nil), []byte(leader.Addr.Addr().String())) {
		t.Fatalf("the reply names the broker's own host: %v", endpoints(resp))
	}
	answers := resp.Topics[0].Partitions
	wantRecords(t, "fetched", batch.Records(kafka.Batches(t, answers[0])), large.Records)
	wantEqual(t, "new leader", answers[1].CurrentLeader.LeaderID, leader.ID)
}
