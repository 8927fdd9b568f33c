package proxy_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/batchtest"
	"kproxy/internal/brokertest"
	"kproxy/proxy"
)

func TestStreamedFramesOfEverySizePassAsTheyAreAndAreCounted(t *testing.T) {
	t.Parallel()
	plainAndTLS(t, proxy.Options{Limits: proxy.Limits{Memory: 8 << 20}}, func(_ *testing.T, r *rig) {
		rng, c, batches := rand.New(rand.NewPCG(14, 1)), r.dial(), 0
		for range 60 {
			fields := make([][]byte, 1+rng.IntN(4))
			for i := range fields {
				fields[i] = batchtest.V2(codec.None, []batchtest.Record{{Value: batchtest.Noise(rng, rng.IntN(1<<rng.IntN(20)))}})
			}
			batches += len(fields)
			c.Do(brokertest.Produce(int16(3+rng.IntN(11)), fields...))
			r.untouched(c, kmsg.Produce)
			r.broker.Answer(brokertest.Fetched(fields...))
			c.Do(brokertest.Fetch(int16(10+rng.IntN(9)), make([]int64, len(fields))...))
			r.untouched(c, kmsg.Fetch)
		}
		r.await(batches, "batches_total", "direction=produce", "peer=client")
		r.await(batches, "batches_total", "direction=fetch", "peer=client")
	})
}

func TestAStreamedFrameTakesNothingFromTheBudget(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{Rules: []proxy.Rule{{Topics: []string{"other"}, Produce: new(to(codec.Zstd)), Fetch: &proxy.FetchRule{Target: to(codec.Zstd)}}}})
	large := batchtest.V2(codec.None, []batchtest.Record{{Value: make([]byte, 2*overSocketBuffers)}})
	r.broker.SetLog(0, large)
	reader, writer := r.dial(), r.dial()
	reader.Send(brokertest.Fetch(12, 0))
	write := writer.Encode(brokertest.Produce(9, large))
	writer.SendRaw(write[:len(write)-1])
	brokertest.Eventually(t, "both are under way", func() bool {
		return r.metric("network_bytes_total", "peer=broker", "flow=sent") > overSocketBuffers && r.metric("network_bytes_total", "peer=broker", "flow=received") > proxy.WindowBytes
	})
	equal(t, "memory used", r.metric("memory_used_bytes"), 0)

	writer.SendRaw(write[len(write)-1:])
	writer.Receive()
	sameBytes(t, "records", reader.Receive().(*kmsg.FetchResponse).Topics[0].Partitions[0].RecordBatches, large)
}

func TestNoSizeOfFetchReplyShowsABrokersAddress(t *testing.T) {
	t.Parallel()
	const host = "broker.internal"
	r := start(t, proxy.Options{})
	c := r.dial()
	sizes := []int{0, 1 << 20}
	for size := proxy.WindowBytes - 250; size < proxy.WindowBytes; size++ { // the hint crosses the window's end
		sizes = append(sizes, size)
	}
	for _, size := range sizes {
		batch := batchtest.V2(codec.None, []batchtest.Record{{Value: make([]byte, size)}})
		reply := brokertest.Fetched(batch, []byte{})
		reply.Topics[0].Partitions[1].CurrentLeader = kmsg.FetchResponseTopicPartitionCurrentLeader{LeaderID: 1, LeaderEpoch: 2}
		reply.Brokers = []kmsg.FetchResponseBroker{{NodeID: 1, Host: host, Port: 9092}}
		r.broker.Answer(reply)

		got := c.Do(brokertest.Fetch(16, 0, 0)).(*kmsg.FetchResponse)
		equal(t, "the broker's host is shown", bytes.Contains(c.Received, []byte(host)), false)
		equal(t, "has an address", len(got.Brokers) == 1, len(r.broker.Last(t, kmsg.Fetch).Replied()) <= proxy.WindowBytes)
		equal(t, "leader", got.Topics[0].Partitions[1].CurrentLeader.LeaderID, 1)
		sameBytes(t, "records", got.Topics[0].Partitions[0].RecordBatches, batch)
	}
}

func TestALargeMetadataReplyChangesOnlyInItsAddresses(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{})
	reply := &kmsg.MetadataResponse{Brokers: []kmsg.MetadataResponseBroker{{Host: "127.0.0.1", Port: r.broker.Port(), Rack: new("a")}}}
	r.broker.Answer(reply)
	c := r.dial()
	routed := c.Do(brokertest.Empty(kmsg.Metadata, 12)).(*kmsg.MetadataResponse).Brokers
	equal(t, "the port is the broker's", routed[0].Port == r.broker.Port(), false)

	large := &kmsg.MetadataResponse{Brokers: reply.Brokers}
	for i := range 5000 {
		large.Topics = append(large.Topics, kmsg.MetadataResponseTopic{Topic: new(fmt.Sprint("topic-", i))})
	}
	r.broker.Answer(large)
	for version := range int16(14) {
		c.Do(brokertest.Empty(kmsg.Metadata, version))
		want := &kmsg.MetadataResponse{Version: version, Brokers: routed, Topics: slices.Clone(large.Topics)}
		sameBytes(t, "reply", c.Received[8:], brokertest.ReplyFrame(0, want)[8:])
	}
}
