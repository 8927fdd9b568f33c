package proxy_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/batchtest"
	"kproxy/internal/brokertest"
	"kproxy/proxy"
	"kproxy/rewrite"
)

const errorPause = 500 * time.Millisecond

func TestNoFetchVersionGetsWhatItCannotCarry(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{})
	r.broker.SetLog(0, text(codec.Zstd, 0, 10))
	r.broker.SetLog(1, text(codec.LZ4, 0, 10))
	c := r.dial()
	for version := range int16(19) {
		forZstd, forLZ4 := codec.Zstd, codec.LZ4
		if version < 10 {
			forZstd = codec.Gzip
		}
		if version < 2 {
			forLZ4 = codec.Gzip
		}
		parts := fetch(c, brokertest.Fetch(version, 0, 0))
		holds(t, parts[0].RecordBatches, fetchMagic(version), forZstd, batchtest.Text(0, 10))
		holds(t, parts[1].RecordBatches, fetchMagic(version), forLZ4, batchtest.Text(0, 10))
	}
}

// Small batches are copied into one frame, and large ones leave from where they lie.
func TestRewrittenRepliesOfEverySizeArriveWhole(t *testing.T) {
	t.Parallel()
	plainAndTLS(t, fetching(to(codec.None)), func(t *testing.T, r *rig) {
		c := r.dialFast(4 << 20)
		for _, batches := range []int{1, 40} {
			const each = 100
			var plain, mixed [][]byte
			for i := range batches {
				plain = append(plain, text(codec.None, int64(i*each), each))
				mixed = append(mixed, text(batchtest.Codecs[i/8], int64(i*each), each))
			}
			r.broker.SetLog(0, plain...)
			r.broker.SetLog(2, append(mixed, text(codec.LZ4, int64(batches*each), 1))...)
			for _, version := range []int16{3, 11, 18} {
				parts := fetch(c, brokertest.Fetch(version, 0, 0, 0))
				holds(t, parts[0].RecordBatches, fetchMagic(version), codec.None, batchtest.Text(0, batches*each))
				sameBytes(t, "the empty partition", parts[1].RecordBatches, nil)
				holds(t, parts[2].RecordBatches, fetchMagic(version), codec.None, batchtest.Text(0, batches*each+1))
			}
		}
	})
}

func TestABrokerThatKeepsZstdFromOldVersionsIsAskedInANewOne(t *testing.T) {
	t.Parallel()
	r := startWith(t, brokertest.Kafka3(), proxy.Options{})
	r.broker.Handle(kmsg.Fetch, func(req *brokertest.Request) {
		resp := brokertest.Fetched(text(codec.Zstd, 0, 10))
		if req.Version < 10 {
			resp = brokertest.Fetched([]byte{})
			resp.Topics[0].Partitions[0].ErrorCode = kerr.UnsupportedCompressionType.Code
		}
		req.Reply(resp)
	})
	for version := range int16(10) {
		holds(t, fetch(r.dial(), brokertest.Fetch(version, 0))[0].RecordBatches, fetchMagic(version), codec.Gzip, batchtest.Text(0, 10))
	}
}

func TestAnOptionalFetchRewriteThatFailsDeliversTheOriginal(t *testing.T) {
	t.Parallel()
	r := start(t, fetching(to(codec.Gzip)))
	damaged := batchtest.Damaged(text(codec.LZ4, 0, 10))
	r.broker.SetLog(0, damaged, text(codec.LZ4, 10, 10))
	got := fetch(r.dial(), brokertest.Fetch(12, 0))[0].RecordBatches
	sameBytes(t, "the damaged batch", got[:len(damaged)], damaged)
	holds(t, got[len(damaged):], 2, codec.Gzip, batchtest.Text(10, 10))
	r.await(1, "rewrite_skipped_total", "direction=fetch", "reason=crc")
}

func TestAConsumerStopsAtABatchThatItCannotBeGiven(t *testing.T) {
	t.Parallel()
	for name, version := range map[string]int16{"exclusive": 3, "pipelined": 9} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(t, proxy.Options{})
			r.broker.SetLog(0, text(codec.Zstd, 0, 10), batchtest.Damaged(text(codec.Zstd, 10, 10)), text(codec.Zstd, 20, 10))
			r.broker.SetLog(1, text(codec.Zstd, 0, 10))
			c := r.dial()
			before := fetch(c, brokertest.Fetch(version, 0))[0]
			equal(t, "error before the bad batch", before.ErrorCode, 0)
			holds(t, before.RecordBatches, fetchMagic(version), codec.Gzip, batchtest.Text(0, 10))

			parts := fetch(c, brokertest.Fetch(version, 10, 0))
			equal(t, "error", parts[0].ErrorCode, kerr.UnknownServerError.Code)
			equal(t, "records are empty, and not null", len(parts[0].RecordBatches) == 0 && parts[0].RecordBatches != nil, true)
			holds(t, parts[1].RecordBatches, fetchMagic(version), codec.Gzip, batchtest.Text(0, 10))

			began := time.Now()
			equal(t, "error when alone", fetch(c, brokertest.Fetch(version, 10))[0].ErrorCode, kerr.UnknownServerError.Code)
			equal(t, "paused", time.Since(began) >= errorPause, true)
			r.await(2, "rewrite_errors_total", "direction=fetch", "reason=crc")
			r.awaitLog("level=ERROR", "client_id=test", "topic=orders", "partition=0", "offset=10", "checksum")
		})
	}
}

func TestAFetchCutAtAnyByteDeliversItsWholeBatches(t *testing.T) {
	t.Parallel()
	r := start(t, fetching(to(codec.None)))
	whole, cut := text(codec.Snappy, 0, 2), text(codec.Snappy, 2, 1)
	c := r.dial()
	for n := range cut {
		r.broker.Answer(brokertest.Fetched(slices.Concat(whole, cut[:n]), cut[:n], whole))
		for _, version := range []int16{1, 12} {
			parts := fetch(c, brokertest.Fetch(version, 0, 2, 0))
			equal(t, "errors", [3]int16{parts[0].ErrorCode, parts[1].ErrorCode, parts[2].ErrorCode}, [3]int16{})
			holds(t, parts[0].RecordBatches, fetchMagic(version), codec.None, batchtest.Text(0, 2))
			holds(t, parts[2].RecordBatches, fetchMagic(version), codec.None, batchtest.Text(0, 2))
			if version < 4 {
				equal(t, "bytes of a v2 fragment", len(parts[1].RecordBatches), 0)
			} else {
				sameBytes(t, "a lone fragment", parts[1].RecordBatches, cut[:n])
			}
		}
	}
	equal(t, "faults", r.metric("rewrite_errors_total")+r.metric("rewrite_skipped_total"), 0)
}

func TestAReplyThatGrowsIsTrimmedFairlyAndLosesNothing(t *testing.T) {
	t.Parallel()
	const partitions, batches, perBatch = 4, 3, 100
	for _, version := range []int16{3, 12} {
		r := start(t, fetching(to(codec.None)))
		for p := range int32(partitions) {
			var log [][]byte
			for i := range int64(batches) {
				log = append(log, text(codec.Zstd, i*perBatch, perBatch))
			}
			r.broker.SetLog(p, log...)
		}
		c := r.dial()
		offsets := make([]int64, partitions)
		for round := 1; round <= partitions*batches; round++ {
			req := brokertest.Fetch(version, offsets...)
			req.MaxBytes = 15_000 // all that is stored, but only one batch once it has grown
			parts := fetch(c, req)
			equal(t, "partitions listed", len(parts), partitions)
			for i, p := range parts {
				if len(p.RecordBatches) > 0 {
					holds(t, p.RecordBatches, fetchMagic(version), codec.None, batchtest.Text(offsets[i], perBatch))
					offsets[i] += perBatch
				}
			}
			if round == partitions && slices.Min(offsets) != perBatch {
				t.Fatalf("v%d: after a turn each, the offsets are %v", version, offsets)
			}
		}
		equal(t, "lowest offset", slices.Min(offsets), batches*perBatch)
		r.await(partitions*batches, "batches_total", "peer=broker")
	}
}

func TestTheFirstBatchIsDeliveredWhateverItsSize(t *testing.T) {
	t.Parallel()
	r := start(t, fetching(rewrite.Target{}, codec.None))
	r.broker.SetLog(0, text(codec.Zstd, 0, 100), text(codec.Zstd, 100, 100))
	for _, version := range []int16{0, 3, 12} {
		req := brokertest.Fetch(version, 0)
		req.MaxBytes, req.Topics[0].Partitions[0].PartitionMaxBytes = 10, 10
		holds(t, fetch(r.dial(), req)[0].RecordBatches, fetchMagic(version), codec.None, batchtest.Text(0, 100))
	}
}

func TestAFetchAsksForNoMoreThanAFrameCanHold(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{Limits: proxy.Limits{MaxFrameBytes: 8000}})
	r.broker.SetLog(0, text(codec.None, 0, 50), text(codec.None, 50, 50))
	for _, version := range []int16{0, 12} {
		if len(fetch(r.dial(), brokertest.Fetch(version, 0))[0].RecordBatches) == 0 {
			t.Errorf("v%d got no records", version)
		}
		equal(t, "partition limit", r.upstreamFetch().Topics[0].Partitions[0].PartitionMaxBytes, 32<<20)
	}
}

func TestFetchSessionsPassThroughARecompression(t *testing.T) {
	t.Parallel()
	r := start(t, fetching(to(codec.Gzip)))
	reply := brokertest.Fetched(text(codec.LZ4, 0, 10))
	reply.SessionID = 77
	r.broker.Answer(reply)
	req := brokertest.Fetch(11)
	req.SessionID, req.SessionEpoch, req.Topics, req.MaxBytes = 77, 5, nil, 1<<16
	c := r.dial()
	resp := c.Do(req).(*kmsg.FetchResponse)
	sameBytes(t, "request", r.broker.Last(t, kmsg.Fetch).Frame, c.Sent)
	equal(t, "session", resp.SessionID, 77)
	holds(t, resp.Topics[0].Partitions[0].RecordBatches, 2, codec.Gzip, batchtest.Text(0, 10))
}

func TestDownConversionDeclinesFetchSessions(t *testing.T) {
	t.Parallel()
	r := start(t, fetching(rewrite.Target{Format: rewrite.V1}))
	r.broker.SetLog(0, text(codec.None, 0, 10))
	c := r.dial()
	req := brokertest.Fetch(11, 3)
	req.SessionID, req.SessionEpoch = 77, 5
	equal(t, "error", c.Do(req).(*kmsg.FetchResponse).ErrorCode, kerr.FetchSessionIDNotFound.Code)

	req.SessionID, req.SessionEpoch = 0, 0
	resp := c.Do(req).(*kmsg.FetchResponse)
	equal(t, "session", resp.SessionID, 0)
	equal(t, "epoch upstream", r.upstreamFetch().SessionEpoch, -1)
	holds(t, resp.Topics[0].Partitions[0].RecordBatches, 1, codec.None, batchtest.Text(3, 7))
}

func TestAFormatRuleNeverDowngradesWhereAbortedRecordsWouldShow(t *testing.T) {
	t.Parallel()
	r := start(t, fetching(rewrite.Target{Format: rewrite.V1}))
	r.broker.SetLog(0, text(codec.None, 0, 10))
	r.broker.Answer(brokertest.ShareFetched(text(codec.None, 0, 10)))
	committed := brokertest.Fetch(11, 0)
	latest := brokertest.Fetch(12, 0)
	committed.IsolationLevel, committed.MaxBytes, latest.MaxBytes = 1, 1<<16, 1<<16 // or kproxy would lower it
	c := r.dial()
	for _, req := range []kmsg.Request{committed, latest, brokertest.ShareFetch(1)} {
		c.Do(req)
		r.untouched(c, kmsg.Key(req.Key()))
	}
	r.await(3, "rewrite_skipped_total", "direction=fetch")
}

func shareFetch(c *brokertest.Client, req *kmsg.ShareFetchRequest) []kmsg.ShareFetchResponseTopicPartition {
	return c.Do(req).(*kmsg.ShareFetchResponse).Topics[0].Partitions
}

func TestAShareFetchThatFailsAcquiresNothing(t *testing.T) {
	t.Parallel()
	r := start(t, fetching(rewrite.Target{}, codec.Gzip))
	good := text(codec.Zstd, 0, 10)
	r.broker.Answer(brokertest.ShareFetched(slices.Concat(batchtest.Damaged(good), text(codec.Zstd, 10, 10)), good))
	parts := shareFetch(r.dial(), brokertest.ShareFetch(1))
	equal(t, "error", parts[0].ErrorCode, kerr.UnknownServerError.Code)
	equal(t, "records and ranges", len(parts[0].Records)+len(parts[0].AcquiredRecords), 0)
	equal(t, "records are null", parts[0].Records == nil, false)
	holds(t, parts[1].Records, 2, codec.Gzip, batchtest.Text(0, 10))
	equal(t, "ranges of the other partition", len(parts[1].AcquiredRecords), 1)
}

func TestAShareFetchDeliversTheBatchesBeforeABadOneAndAcquiresOnlyThose(t *testing.T) {
	t.Parallel()
	type acquired = []kmsg.ShareFetchResponseTopicPartitionAcquiredRecord
	r := start(t, fetching(rewrite.Target{}, codec.Gzip))
	log := slices.Concat(text(codec.Zstd, 0, 10), text(codec.Zstd, 10, 10), batchtest.Damaged(text(codec.Zstd, 20, 10)), text(codec.Zstd, 30, 10))
	resp := brokertest.ShareFetched(log, log)
	resp.Topics[0].Partitions[0].AcquiredRecords = acquired{{LastOffset: 4, DeliveryCount: 2}, {FirstOffset: 8, LastOffset: 25, DeliveryCount: 1}, {FirstOffset: 30, LastOffset: 39}}
	resp.Topics[0].Partitions[1].AcquiredRecords = acquired{{FirstOffset: 20, LastOffset: 39}}
	r.broker.Answer(resp)

	parts := shareFetch(r.dial(), brokertest.ShareFetch(1))
	equal(t, "error", parts[0].ErrorCode, 0)
	holds(t, parts[0].Records, 2, codec.Gzip, batchtest.Text(0, 20))
	equal(t, "ranges", fmt.Sprint(parts[0].AcquiredRecords), fmt.Sprint(acquired{{LastOffset: 4, DeliveryCount: 2}, {FirstOffset: 8, LastOffset: 19, DeliveryCount: 1}}))
	equal(t, "error where no good record was acquired", parts[1].ErrorCode, kerr.UnknownServerError.Code)
	equal(t, "its records and ranges", len(parts[1].Records)+len(parts[1].AcquiredRecords), 0)
	r.await(2, "rewrite_errors_total", "direction=fetch", "reason=crc")
}

func TestAFetchRuleKeepsToTheBrokersAbortedListAndTheClientsLimit(t *testing.T) {
	t.Parallel()
	r := start(t, fetching(to(codec.Zstd)))
	aborted := batchtest.V2(codec.None, batchtest.Text(0, 10), func(b *kmsg.RecordBatch) { b.Attributes, b.ProducerID = batchtest.Transactional, 7 })
	large := text(codec.Gzip, 0, 500)
	resp := brokertest.Fetched(aborted, large)
	resp.Topics[0].Partitions[0].AbortedTransactions = []kmsg.FetchResponseTopicPartitionAbortedTransaction{{ProducerID: 7}}
	r.broker.Answer(resp)
	req := brokertest.Fetch(11, 0, 0)
	req.IsolationLevel, req.MaxBytes = 1, 20_000
	parts := fetch(r.dial(), req)
	sameBytes(t, "the aborted batch", parts[0].RecordBatches, aborted)
	sameBytes(t, "the batch that holds more than the limit", parts[1].RecordBatches, large)
	r.await(1, "rewrite_skipped_total", "reason=compatibility")
	r.await(1, "rewrite_skipped_total", "reason=size")
}

func TestAShareFetchIsNeverTrimmed(t *testing.T) {
	t.Parallel()
	r := start(t, fetching(to(codec.None)))
	records := slices.Concat(text(codec.Zstd, 0, 50), text(codec.Zstd, 50, 50))
	r.broker.Answer(brokertest.ShareFetched(records, records, records))
	req := brokertest.ShareFetch(2)
	req.MaxBytes = 16_000
	size := 0
	for _, p := range shareFetch(r.dial(), req) {
		batchtest.Equal(t, batchtest.Records(t, p.Records), batchtest.Text(0, 100))
		size += len(p.Records)
	}
	if size <= 3*len(records) || size > int(req.MaxBytes) {
		t.Errorf("%d bytes became %d", 3*len(records), size)
	}
}

func TestARuleKeepsToThePartitionLimitOfAFetchThatHasNoOther(t *testing.T) {
	t.Parallel()
	r := start(t, fetching(to(codec.None)))
	large := []batchtest.Record{{Value: make([]byte, 200_000)}}
	r.broker.SetLog(0, batchtest.V2(codec.Gzip, large))
	req := brokertest.Fetch(2, 0)
	req.Topics[0].Partitions[0].PartitionMaxBytes = 100_000
	holds(t, fetch(r.dial(), req)[0].RecordBatches, 1, codec.Gzip, large)
}
