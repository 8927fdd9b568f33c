package proxy_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/batchtest"
	"kproxy/internal/brokertest"
	"kproxy/proxy"
	"kproxy/rewrite"
)

// kafka010 serves what Kafka 0.10.0 does, or with later set, what 0.10.2 does.
func kafka010(later bool) brokertest.Release {
	var step int16
	if later {
		step = 1
	}
	return brokertest.Release{
		kmsg.Produce: {Max: 2}, kmsg.Fetch: {Max: 2 + step}, kmsg.ListOffsets: {Max: step}, kmsg.Metadata: {Max: 1 + step},
		kmsg.JoinGroup: {Max: step}, kmsg.Heartbeat: {}, kmsg.ApiVersions: {},
	}
}

func TestAnOldBrokerIsAdvertisedWithWhatCurrentClientsNeed(t *testing.T) {
	r := startWith(t, kafka010(false), proxy.Options{})
	got := map[kmsg.Key]int16{}
	for _, k := range r.dial().Do(brokertest.Empty(kmsg.ApiVersions, 0)).(*kmsg.ApiVersionsResponse).ApiKeys {
		got[kmsg.Key(k.ApiKey)] = k.MaxVersion
	}
	for key, want := range map[kmsg.Key]int16{kmsg.Produce: 7, kmsg.Fetch: 6, kmsg.ListOffsets: 2, kmsg.JoinGroup: 2, kmsg.Metadata: 1} {
		equal(t, key.Name(), got[key], want)
	}
}

func TestAnOldBrokerGetsV1OrTheProducerAnError(t *testing.T) {
	r := startWith(t, kafka010(true), proxy.Options{})
	withHeader := batchtest.Text(0, 3)
	withHeader[1].Headers = []kmsg.Header{{Key: "trace"}}
	idempotent := batchtest.V2(codec.None, batchtest.Text(0, 3), func(b *kmsg.RecordBatch) { b.ProducerID = 1 })
	c := r.dial()
	for version := int16(3); version <= 12; version++ {
		parts := produce(c, brokertest.Produce(version, text(codec.Zstd, 0, 10), batchtest.V2(codec.None, withHeader), idempotent, text(codec.None, 0, 3)[:30]))
		for partition, want := range []int16{0, 43, 43, 87} {
			equal(t, "error", parts[int32(partition)].ErrorCode, want)
		}
		upstream, stored := r.stored()
		equal(t, "upstream version", upstream, 2)
		equal(t, "partitions forwarded", len(stored), 1)
		holds(t, stored[0].Records, 1, codec.Gzip, batchtest.Text(0, 10))
	}
}

func TestCurrentConsumersReadAnOldBroker(t *testing.T) {
	for _, later := range []bool{false, true} {
		// The format rule must not lower v1, which read_committed forbids.
		r := startWith(t, kafka010(later), fetching(rewrite.Target{Format: rewrite.V0}))
		r.broker.SetLog(0, batchtest.Legacy(1, codec.Snappy, batchtest.Text(0, 10)))
		c := r.dial()
		for version := int16(4); version <= 12; version++ {
			req := brokertest.Fetch(version, 0)
			req.IsolationLevel, req.SessionEpoch = 1, 0
			p := fetch(c, req)[0]
			holds(t, p.RecordBatches, 1, codec.Snappy, batchtest.Text(0, 10))
			equal(t, "last stable offset", p.LastStableOffset, 10)
		}
	}
}

func TestAHardLimitIsRaisedForAMessageThatDoesNotFit(t *testing.T) {
	r := startWith(t, kafka010(false), proxy.Options{})
	r.broker.SetLog(0, batchtest.Legacy(1, codec.None, batchtest.Text(0, 1)))
	r.broker.SetLog(1, batchtest.Legacy(1, codec.LZ4, batchtest.Text(0, 200)))
	ask := func(version int16) []kmsg.FetchResponseTopicPartition {
		req := brokertest.Fetch(version, 0, 0)
		req.Topics[0].Partitions[1].PartitionMaxBytes = 100
		return fetch(r.dial(), req)
	}
	parts := ask(4)
	holds(t, parts[0].RecordBatches, 1, codec.None, batchtest.Text(0, 1))
	holds(t, parts[1].RecordBatches, 1, codec.LZ4, batchtest.Text(0, 200))
	equal(t, "the fragment for a client that knows hard limits", len(ask(2)[1].RecordBatches), 100)
}

func TestAnOldBrokersReplyStaysWithinAFrame(t *testing.T) {
	r := startWith(t, kafka010(false), proxy.Options{Limits: proxy.Limits{MaxFrameBytes: 64 << 10}})
	for partition := range int32(4) {
		r.broker.SetLog(partition, batchtest.Legacy(1, codec.None, batchtest.Text(0, 1)), batchtest.Legacy(1, codec.None, batchtest.Text(1, 1000)))
	}
	for _, p := range fetch(r.dial(), brokertest.Fetch(4, 0, 0, 0, 0)) {
		if len(p.RecordBatches) < 1000 {
			t.Errorf("partition %d got %d bytes", p.Partition, len(p.RecordBatches))
		}
	}
}

func TestPartitionsTakeTurnsWhenNotAllFirstMessagesFit(t *testing.T) {
	const partitions = 10
	r := startWith(t, kafka010(false), proxy.Options{Limits: proxy.Limits{MaxFrameBytes: 1 << 20}})
	message := batchtest.Legacy(1, codec.None, []batchtest.Record{{Value: make([]byte, 60_000)}})
	for p := range int32(partitions) {
		r.broker.SetLog(p, message)
	}
	for _, version := range []int16{2, 4} {
		c, served := r.dial(), map[int32]bool{}
		for range partitions {
			for _, p := range fetch(c, brokertest.Fetch(version, make([]int64, partitions)...)) {
				if len(p.RecordBatches) > 0 {
					sameBytes(t, "records", p.RecordBatches, message)
					served[p.Partition] = true
				}
			}
		}
		equal(t, "partitions served", len(served), partitions)
	}
}

func TestAThrottleThatAnOldBrokerHasWaitedOutIsNotReported(t *testing.T) {
	r := startWith(t, kafka010(true), proxy.Options{})
	r.broker.Handle(kmsg.Produce, func(req *brokertest.Request) {
		resp := brokertest.Acknowledge(req.Body.(*kmsg.ProduceRequest))
		resp.ThrottleMillis = 3_600_000
		req.Reply(resp)
	})
	for version, want := range map[int16]int32{5: 3_600_000, 6: 0} {
		resp := r.dial().Do(brokertest.Produce(version, text(codec.None, 0, 1))).(*kmsg.ProduceResponse)
		equal(t, "throttle", resp.ThrottleMillis, want)
	}
}
