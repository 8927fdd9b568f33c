package proxy_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/batchtest"
	"kproxy/internal/brokertest"
	"kproxy/proxy"
	"kproxy/rewrite"
)

func TestZstdIsStoredFromEveryProduceVersion(t *testing.T) {
	t.Parallel()
	for _, release := range []brokertest.Release{brokertest.Kafka3(), brokertest.Kafka4()} {
		r := startWith(t, release, producing(to(codec.Zstd)))
		c := r.dial()
		for version := range int16(14) {
			batch := textFor(version, codec.Snappy)
			equal(t, "offset", produce(c, brokertest.Produce(version, batch))[0].BaseOffset, brokertest.BaseOffset)
			upstream, parts := r.stored()
			equal(t, "version", upstream, max(version, 7))
			holds(t, parts[0].Records, 2, codec.Zstd, batchtest.Records(t, batch))
		}
	}
}

func TestZstdIsSkippedForABrokerThatCannotTakeIt(t *testing.T) {
	t.Parallel()
	release := brokertest.Kafka3()
	release[kmsg.Produce] = brokertest.Range{Max: 6}
	r := startWith(t, release, producing(to(codec.Zstd)))
	c := r.dial()
	for _, version := range []int16{2, 6} {
		c.Do(brokertest.Produce(version, textFor(version, codec.Snappy)))
		r.untouched(c, kmsg.Produce)
	}
	r.await(2, "rewrite_skipped_total", "direction=produce", "reason=peer")
}

func TestAnOptionalProduceRewriteThatFailsForwardsTheOriginal(t *testing.T) {
	t.Parallel()
	o := producing(to(codec.None))
	o.Limits = proxy.Limits{MaxBatchBytes: 4000, MaxDecompressedBytes: 20_000}
	r := start(t, o)
	c := r.dial()
	whole := text(codec.Gzip, 0, 10)
	c.Do(brokertest.Produce(9, batchtest.Damaged(whole), text(codec.Gzip, 0, 100), text(codec.Gzip, 0, 1000), whole[:40]))
	r.untouched(c, kmsg.Produce)
	r.await(1, "rewrite_skipped_total", "reason=crc")
	r.await(2, "rewrite_skipped_total", "reason=size")
	equal(t, "errors", r.metric("rewrite_errors_total"), 0)
}

func TestARequiredProduceRewriteThatFailsIsThatPartitionsError(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{Limits: proxy.Limits{MaxDecompressedBytes: 20_000}})
	good := textFor(2, codec.Gzip)
	c := r.dial()
	for _, tc := range []struct {
		records []byte
		want    *kerr.Error
		reason  string
	}{
		{batchtest.Damaged(good), kerr.CorruptMessage, "crc"},
		{batchtest.Legacy(1, codec.Gzip, batchtest.Text(0, 1000)), kerr.MessageTooLarge, "size"},
		{batchtest.Message(1, codec.Gzip, batchtest.Record{Value: []byte("not gzip")}), kerr.InvalidRecord, "malformed"},
	} {
		got := produce(c, brokertest.Produce(2, good, tc.records, good))
		equal(t, "errors", [3]int16{got[0].ErrorCode, got[1].ErrorCode, got[2].ErrorCode}, [3]int16{1: tc.want.Code})
		equal(t, "offset after the bad one", got[2].BaseOffset, brokertest.BaseOffset)
		_, parts := r.stored()
		equal(t, "partitions forwarded", len(parts), 2)
		equal(t, "the second", parts[1].Partition, 2)
		holds(t, parts[1].Records, 2, codec.Gzip, batchtest.Text(0, 10))

		forwarded := len(r.broker.Requests(kmsg.Produce))
		equal(t, "error when alone", produce(c, brokertest.Produce(2, tc.records))[0].ErrorCode, tc.want.Code)
		equal(t, "requests forwarded", len(r.broker.Requests(kmsg.Produce)), forwarded)
		r.await(2, "rewrite_errors_total", "direction=produce", "reason="+tc.reason)
	}
	r.awaitLog("level=ERROR", "client_id=test", "topic=orders", "partition=1", "offset=", "checksum")
}

func TestAFormatThatItsVersionCannotCarryIsTheBrokersToJudge(t *testing.T) {
	t.Parallel()
	r := startWith(t, brokertest.Kafka3(), producing(to(codec.Gzip)))
	c := r.dial()
	for version, formatOf := range map[int16]int16{2: 3, 3: 2} {
		c.Do(brokertest.Produce(version, textFor(formatOf, codec.None)))
		r.untouched(c, kmsg.Produce)
	}
}

func TestAFailedWriteWithoutAcksForwardsTheRestAndCloses(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{})
	good := textFor(0, codec.None)
	c := r.dial()
	c.Send(ping(), brokertest.OneWay(0, batchtest.Damaged(good), good))
	c.Receive()
	c.ExpectClosed()
	r.awaitClosed(1, "write_refused")
	r.awaitRequests(1, kmsg.Produce)
	_, parts := r.stored()
	equal(t, "partitions forwarded", len(parts), 1)
	holds(t, parts[0].Records, 2, codec.None, batchtest.Records(t, good))
}

func TestAnEmptyMessageSetIsNoError(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{})
	got := produce(r.dial(), brokertest.Produce(1, []byte{}, textFor(1, codec.None)))
	equal(t, "partitions answered", len(got), 2)
	equal(t, "error", got[0].ErrorCode, 0)
	_, parts := r.stored()
	equal(t, "partitions forwarded", len(parts), 1)
}

func TestAFormatRuleChangesTheProduceVersionWhereTheBrokerAllows(t *testing.T) {
	t.Parallel()
	withHeader := batchtest.Text(0, 10)
	withHeader[0].Headers = []kmsg.Header{{Key: "trace"}}
	plain := batchtest.V2(codec.Gzip, withHeader)
	idempotent := batchtest.V2(codec.Gzip, withHeader, func(b *kmsg.RecordBatch) { b.ProducerID, b.ProducerEpoch, b.FirstSequence = 7, 0, 0 })

	t.Run("down", func(t *testing.T) {
		t.Parallel()
		for magic, format := range []rewrite.Format{rewrite.V0, rewrite.V1} {
			r := startWith(t, brokertest.Kafka3(), producing(rewrite.Target{Format: format}))
			equal(t, "offset", produce(r.dial(), brokertest.Produce(12, plain))[0].BaseOffset, brokertest.BaseOffset)
			version, parts := r.stored()
			equal(t, "version", version, 2)
			holds(t, parts[0].Records, int8(magic), codec.Gzip, withHeader)
			r.await(1, "conversion_losses_total", "direction=produce", "what=headers")
		}
	})
	t.Run("up", func(t *testing.T) {
		t.Parallel()
		r := startWith(t, brokertest.Kafka3(), producing(rewrite.Target{Format: rewrite.V2}))
		c := r.dial()
		c.Do(brokertest.Produce(2, textFor(2, codec.LZ4)))
		version, parts := r.stored()
		equal(t, "version", version, 3)
		holds(t, parts[0].Records, 2, codec.LZ4, batchtest.Text(0, 10))
		c.Do(brokertest.Produce(2, batchtest.Damaged(textFor(2, codec.LZ4))))
		r.untouched(c, kmsg.Produce)
	})
	transactional := brokertest.Produce(9, plain)
	transactional.TransactionID = new("txn")
	for name, tc := range map[string]struct {
		release brokertest.Release
		req     *kmsg.ProduceRequest
	}{
		"not on Kafka 4":           {brokertest.Kafka4(), brokertest.Produce(9, plain)},
		"not if idempotent":        {brokertest.Kafka3(), brokertest.Produce(9, idempotent)},
		"not beside an idempotent": {brokertest.Kafka3(), brokertest.Produce(9, plain, idempotent)},
		"not if transactional":     {brokertest.Kafka3(), transactional},
		"not if damaged":           {brokertest.Kafka3(), brokertest.Produce(9, batchtest.Damaged(plain))},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startWith(t, tc.release, producing(rewrite.Target{Format: rewrite.V1}))
			c := r.dial()
			c.Do(tc.req)
			r.untouched(c, kmsg.Produce)
			r.await(len(tc.req.Topics[0].Partitions), "rewrite_skipped_total", "direction=produce")
			equal(t, "losses", r.metric("conversion_losses_total"), 0)
		})
	}
}

func TestAnOldProducerHearsOldErrors(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{})
	req := brokertest.Produce(0, textFor(0, codec.None))
	resp := brokertest.Acknowledge(req)
	resp.Topics[0].Partitions[0].ErrorCode = kerr.KafkaStorageError.Code
	r.broker.Answer(resp)
	equal(t, "error", produce(r.dial(), req)[0].ErrorCode, kerr.NotLeaderForPartition.Code)
}

func TestRulesGoByEachRequestsClientIDAndCanBeSwitchedOff(t *testing.T) {
	t.Parallel()
	rules := []proxy.Rule{{ClientIDs: []string{"billing-*"}, Produce: new(to(codec.Gzip))}}
	for _, off := range []bool{false, true} {
		r := start(t, proxy.Options{Rules: rules, RequiredOnly: off})
		c := r.dial()
		for _, id := range []string{"billing-1", "other", "billing-2"} {
			c.ID = &id
			c.Do(brokertest.Produce(9, text(codec.None, 0, 10)))
			_, parts := r.stored()
			equal(t, fmt.Sprint(id, " rewritten"), batchtest.Batches(t, parts[0].Records)[0].Codec == codec.Gzip, !off && id != "other")
		}
		equal(t, "rewrite_enabled", r.metric("rewrite_enabled") == 1, !off)
	}
}

func TestOnceLabelsAreTakenTopicIDsAreLookedUpOnlyForRules(t *testing.T) {
	t.Parallel()
	section := proxy.Rule{Produce: new(to(codec.Gzip)), Fetch: &proxy.FetchRule{Target: to(codec.Gzip)}}
	named := section
	named.Topics = []string{brokertest.Topic}
	batch := text(codec.None, 0, 10)
	byName := &kmsg.MetadataRequest{Version: 10, Topics: []kmsg.MetadataRequestTopic{{Topic: new(brokertest.Topic)}}}
	for _, tc := range []struct {
		rule    proxy.Rule
		first   kmsg.Request
		lookups int
	}{{section, ping(), 0}, {named, ping(), 1}, {named, byName, 0}} {
		for _, req := range []kmsg.Request{brokertest.Produce(13, batch), brokertest.Fetch(13, 0), brokertest.ShareFetch(1)} {
			r := start(t, proxy.Options{Rules: []proxy.Rule{tc.rule}})
			r.broker.SetLog(0, batch)
			r.broker.Answer(brokertest.ShareFetched(batch))
			c := r.dial()
			for i := range maxTopics {
				r.metrics.Flow("fetch", "(other)").Topic(fmt.Sprint(i), true)
			}
			c.Do(tc.first)
			c.Do(req)
			c.Do(req)
			r.await(2, "batches_total", "codec=gzip")
			lookups := slices.DeleteFunc(r.broker.Requests(kmsg.Metadata), func(req *brokertest.Request) bool { return req.Version != 12 })
			equal(t, "look-ups", len(lookups), tc.lookups)
		}
	}
}

func TestATopicIDThatDoesNotResolveGetsRequiredRewritesOnly(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{Rules: []proxy.Rule{{
		Topics: []string{"*"}, Produce: new(to(codec.Gzip)),
		Fetch: &proxy.FetchRule{Target: to(codec.Snappy), Accept: []codec.Codec{codec.Gzip, codec.Snappy}},
	}}})
	r.broker.SetLog(0, text(codec.Zstd, 0, 10))
	r.broker.SetLog(1, batchtest.Damaged(text(codec.Zstd, 0, 10)))
	write, read := brokertest.Produce(13, text(codec.None, 0, 10)), brokertest.Fetch(13, 0, 0)
	write.Topics[0].TopicID, read.Topics[0].TopicID = [16]byte{9}, [16]byte{9}
	c := r.dial()
	c.Do(write)
	r.untouched(c, kmsg.Produce)
	holds(t, fetch(c, read)[0].RecordBatches, 2, codec.Gzip, batchtest.Text(0, 10))
	r.awaitLog("level=ERROR", "topic=CQAAAAAAAAAAAAAAAAAAAA", "partition=1") // the id, as Kafka's tools print it
}

func TestNullRecordsBesideARewrittenPartitionStayNull(t *testing.T) {
	t.Parallel()
	r := start(t, producing(to(codec.Zstd)))
	produce(r.dial(), brokertest.Produce(9, text(codec.None, 0, 10), nil))
	_, stored := r.stored()
	holds(t, stored[0].Records, 2, codec.Zstd, batchtest.Text(0, 10))
	equal(t, "null", stored[1].Records == nil, true)
}
