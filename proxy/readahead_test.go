package proxy_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/batchtest"
	"kproxy/internal/brokertest"
	"kproxy/proxy"
)

// nothingDeliverable covers offsets 0 to 39, of which an old consumer at 5 can get none.
func nothingDeliverable() [][]byte {
	compacted := batchtest.V2(codec.Gzip, batchtest.Text(0, 5), func(b *kmsg.RecordBatch) { b.LastOffsetDelta = 9 })
	log := [][]byte{compacted, batchtest.Emptied(10, 29)}
	for offset := int64(30); offset < 40; offset++ {
		log = append(log, batchtest.Marker(offset, 7))
	}
	return log
}

// smallFetch takes in two markers and a fragment of the third.
func smallFetch(version int16, offsets ...int64) *kmsg.FetchRequest {
	req := brokertest.Fetch(version, offsets...)
	for i := range offsets {
		req.Topics[0].Partitions[i].PartitionMaxBytes = 200
	}
	return req
}

func (r *rig) upstreamOffset() int64 { return r.upstreamFetch().Topics[0].Partitions[0].FetchOffset }

func TestAnOldConsumerIsReadPastMarkersAndEmptyBatches(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{})
	r.broker.SetLog(0, append(nothingDeliverable(), text(codec.None, 40, 1))...)
	for version := range int16(4) {
		holds(t, fetch(r.dial(), smallFetch(version, 5))[0].RecordBatches, fetchMagic(version), codec.None, batchtest.Text(40, 1))
	}
}

func TestAJumpIsRememberedUntilTheConsumerMoves(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{})
	r.broker.SetLog(0, nothingDeliverable()...)
	c := r.dial()
	equal(t, "bytes at the end of the log", len(fetch(c, smallFetch(1, 5))[0].RecordBatches), 0)
	before := len(r.broker.Requests(kmsg.Fetch))
	fetch(c, smallFetch(1, 5))
	equal(t, "round trips", len(r.broker.Requests(kmsg.Fetch))-before, 1)
	equal(t, "offset", r.upstreamOffset(), 40)
	holds(t, fetch(c, brokertest.Fetch(1, 0))[0].RecordBatches, 0, codec.Gzip, batchtest.Text(0, 5))
}

func TestAJumpPastATruncatedLogDoesNotResetTheConsumer(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{})
	r.broker.SetLog(0, nothingDeliverable()...)
	c := r.dial()
	fetch(c, smallFetch(3, 5))
	r.broker.SetLog(0, text(codec.None, 5, 1))
	got := fetch(c, smallFetch(3, 5))[0]
	equal(t, "error", got.ErrorCode, 0)
	holds(t, got.RecordBatches, 1, codec.None, batchtest.Text(5, 1))
	equal(t, "the consumer's own error", fetch(c, smallFetch(3, 99))[0].ErrorCode, kerr.OffsetOutOfRange.Code)
}

func TestALargeBatchInALatePartitionDoesNotStarve(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{})
	r.broker.SetLog(0, text(codec.None, 0, 1))
	r.broker.SetLog(1, text(codec.None, 0, 1))
	r.broker.SetLog(2, text(codec.None, 0, 20))
	c := r.dial()
	served := false
	for range 9 {
		parts := fetch(c, smallFetch(2, 0, 0, 0))
		equal(t, "order", [3]int32{parts[0].Partition, parts[1].Partition, parts[2].Partition}, [3]int32{0, 1, 2})
		served = served || len(parts[2].RecordBatches) > 0
	}
	equal(t, "served", served, true)
}

func TestAThrottledOldConsumerGetsItsPartitions(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{})
	r.broker.Answer(&kmsg.FetchResponse{ThrottleMillis: 50})
	parts := fetch(r.dial(), brokertest.Fetch(0, 0, 0))
	equal(t, "partitions", len(parts), 2)
	equal(t, "records are null", parts[1].RecordBatches == nil, false)
}
