package rewrite_test

import (
	"bytes"
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/batchtest"
	"kproxy/rewrite"
)

func merging(c codec.Codec, m rewrite.Merge) rewrite.Policy {
	return rewrite.Policy{Target: rewrite.Target{Recompress: true, Codec: c, Merge: m}}
}

type abortedRange struct{ producer, first, marker int64 }

// transactionalLog interleaves plain, idempotent and transactional producers,
// across leader epochs, timestamp types and compaction.
func transactionalLog(rng *rand.Rand, n int) (log [][]byte, aborted []abortedRange) {
	var next, producer int64
	var epoch int32
	appendTime := false
	open := map[int64]int64{}
	for range n {
		switch rng.IntN(24) {
		case 0:
			epoch++
		case 1:
			appendTime = !appendTime
		case 2, 3, 4, 5, 6, 7:
			producer = rng.Int64N(5) - 1 // -1 is plain, 0 and 1 idempotent, 2 and 3 transactional
		case 8:
			next += rng.Int64N(3) // whole batches compacted away
		}
		if first, ok := open[producer]; ok && rng.IntN(4) == 0 {
			if rng.IntN(2) == 0 {
				aborted = append(aborted, abortedRange{producer, first, next})
			}
			log, next = append(log, batchtest.Marker(next, producer)), next+1
			delete(open, producer)
			continue
		}
		base := next
		records := batchtest.Text(base, 1+rng.IntN(3))
		next += int64(len(records))
		for i := range records {
			records[i].Headers = []kmsg.Header{{Key: "h", Value: randomBytes(rng)}}[:rng.IntN(2)]
			records[i].Timestamp = []int64{-1, 1e9, 1e12 - rng.Int64N(1e6)}[min(rng.IntN(40), 2)]
		}
		records = slices.DeleteFunc(records, func(batchtest.Record) bool { return rng.IntN(8) == 0 })
		if _, ok := open[producer]; !ok && producer >= 2 {
			open[producer] = base
		}
		c := batchtest.Codecs[rng.IntN(5)*min(len(records), 1)]
		log = append(log, batchtest.V2(c, records, func(b *kmsg.RecordBatch) {
			b.FirstOffset, b.LastOffsetDelta, b.PartitionLeaderEpoch, b.ProducerID = base, int32(next-1-base), epoch, producer
			if producer >= 0 {
				b.ProducerEpoch, b.FirstSequence = int16(base/100), int32(base)
			}
			if producer >= 2 {
				b.Attributes |= batchtest.Transactional
			}
			if appendTime {
				b.Attributes, b.MaxTimestamp = b.Attributes|batchtest.LogAppendTime, 2e12+base/10
			} else if rng.IntN(10) == 0 {
				b.Attributes, b.FirstTimestamp = b.Attributes|batchtest.DeleteHorizon, 3e12
			}
		}))
	}
	return log, aborted
}

// shown is all that a consumer shows of a record.
type shown struct {
	offset, timestamp, producer int64
	leaderEpoch                 int32
	producerEpoch, attributes   int16
}

// consume returns what a consumer shows of batches, and last its position after them.
// Clients differ in which of a batch's offsets they hold against an aborted range.
func consume(batches []batchtest.Batch, from int64, aborted []abortedRange, byLastOffset, withProducer bool) (seen []shown) {
	for _, b := range batches {
		h, at := b.Header, b.Header.FirstOffset
		if byLastOffset {
			at = lastOffset(b)
		}
		hidden := h.Attributes&batchtest.Control != 0 || h.Attributes&batchtest.Transactional != 0 &&
			slices.ContainsFunc(aborted, func(a abortedRange) bool {
				return a.producer == h.ProducerID && a.first <= at && h.FirstOffset < a.marker
			})
		if !withProducer && h.Attributes&batchtest.Transactional == 0 {
			h.ProducerID, h.ProducerEpoch = 0, 0
		}
		for _, r := range b.Records {
			if r.Offset >= from && !hidden {
				seen = append(seen, shown{r.Offset, r.Timestamp, h.ProducerID, h.PartitionLeaderEpoch, h.ProducerEpoch, h.Attributes & (batchtest.Transactional | batchtest.LogAppendTime)})
			}
		}
		from = max(from, lastOffset(b)+1)
	}
	return append(seen, shown{offset: from})
}

func recordsOf(batches []batchtest.Batch) (records []batchtest.Record) {
	for _, b := range batches {
		records = append(records, b.Records...)
	}
	return records
}

func TestMergedEqualsUnmergedFromEveryOffset(t *testing.T) {
	before, after := 0, 0
	for seed := range uint64(8) {
		log, aborted := transactionalLog(rand.New(rand.NewPCG(seed, 4)), 40)
		mode := []rewrite.Merge{rewrite.MergeAll, rewrite.MergeSameProducer}[seed%2]
		policy := merging(batchtest.Codecs[1+seed/2], mode)
		policy.Target.Recompress = seed != 2
		stored, offset := batchtest.Batches(t, slices.Concat(log...)), int64(0)
		for i := range log {
			res, _ := fetch(t, slices.Concat(log[i:]...), policy)
			direct, merged := stored[i:], batchtest.Batches(t, res.Records())
			batchtest.Equal(t, recordsOf(merged), recordsOf(direct))
			before, after = before+len(direct), after+len(merged)
			for ; offset <= lastOffset(direct[0]); offset++ {
				for level, hidden := range [][]abortedRange{nil, aborted, aborted} {
					want := consume(direct, offset, hidden, level == 2, mode == rewrite.MergeSameProducer)
					if got := consume(merged, offset, hidden, level == 2, mode == rewrite.MergeSameProducer); !slices.Equal(got, want) {
						t.Fatalf("seed %d, offset %d, reader %d:\ngot  %v\nwant %v", seed, offset, level, got, want)
					}
				}
			}
		}
	}
	if after > before*9/10 {
		t.Errorf("%d batches became %d, so little was merged", before, after)
	}
}

func TestOldConsumersGetMergedBatchesToo(t *testing.T) {
	for seed := range uint64(20) {
		log, _ := transactionalLog(rand.New(rand.NewPCG(seed, 5)), 40)
		set, magic := slices.Concat(log...), int8(seed%2)
		policy := merging(codec.Gzip, rewrite.MergeAll)
		policy.Peer.MaxFormat = format(magic)
		res := run(t, rewriter.Fetch, noLimit, rewrite.Partition{Records: set, Policy: policy, Offset: 2}).Results[0]
		want := slices.DeleteFunc(batchtest.Records(t, set), func(r batchtest.Record) bool { return r.Offset < 2 })
		batchtest.Equal(t, batchtest.Records(t, res.Records()), batchtest.InFormat(magic, want))
	}
	policy := merging(codec.Snappy, rewrite.MergeAll)
	policy.Peer = onlyV0
	res, _ := fetch(t, textLog(codec.None, 100, 1), policy)
	if n := len(batchtest.Batches(t, res.Records())); n != 1 {
		t.Errorf("100 batches became %d", n)
	}
}

func TestWhatEndsAMergedBatch(t *testing.T) {
	type edit = func(*kmsg.RecordBatch)
	none := func(*kmsg.RecordBatch) {}
	transactional := func(b *kmsg.RecordBatch) { b.ProducerID, b.Attributes = 1, batchtest.Transactional }
	appendTime := func(b *kmsg.RecordBatch) { b.Attributes, b.MaxTimestamp = batchtest.LogAppendTime, 5 }
	for name, c := range map[string]struct {
		both, second edit
		gap, time    int64
		all, same    int
	}{
		"nothing":                {both: idempotent, second: none, gap: 5, all: 1, same: 1},
		"another producer":       {both: idempotent, second: func(b *kmsg.RecordBatch) { b.ProducerID++ }, all: 1, same: 2},
		"another producer epoch": {both: idempotent, second: func(b *kmsg.RecordBatch) { b.ProducerEpoch++ }, all: 1, same: 2},
		"another leader epoch":   {both: none, second: func(b *kmsg.RecordBatch) { b.PartitionLeaderEpoch++ }, all: 2, same: 2},
		"one transaction":        {both: transactional, second: none, all: 1, same: 1},
		"room for a marker":      {both: transactional, second: none, gap: 1, all: 2, same: 2},
		"one append time":        {both: appendTime, second: none, all: 1, same: 1},
		"another append time":    {both: appendTime, second: func(b *kmsg.RecordBatch) { b.MaxTimestamp++ }, all: 2, same: 2},
		"no timestamp":           {both: none, second: none, time: -1, all: 2, same: 2},
		"a month later":          {both: none, second: none, time: 1_703_000_000_000, all: 2, same: 2},
		"offsets far apart":      {both: none, second: none, gap: 1 << 31, all: 2, same: 2},
		"a wrong count":          {both: none, second: func(b *kmsg.RecordBatch) { b.NumRecords++ }, all: 2, same: 2},
	} {
		second := batchtest.Text(1+c.gap, 1)
		second[0].Timestamp = cmp.Or(c.time, 1_700_000_000_001)
		set := slices.Concat(batchtest.V2(codec.None, batchtest.Text(0, 1), c.both), batchtest.V2(codec.None, second, c.both, c.second))
		for mode, want := range map[rewrite.Merge]int{rewrite.MergeAll: c.all, rewrite.MergeSameProducer: c.same} {
			if _, tally := fetch(t, set, rewrite.Policy{Target: rewrite.Target{Merge: mode}}); tally.Out[0].Count != want {
				t.Errorf("%s, merge %v: %d batches, want %d", name, mode, tally.Out[0].Count, want)
			}
		}
	}
}

func TestAMergedBatchCoversWhatCompactionRemovedBeforeItsRecords(t *testing.T) {
	set := slices.Concat(batchtest.V2(codec.None, batchtest.Text(7, 1), covering(2, 7)), batchtest.V2(codec.None, batchtest.Text(19, 1), covering(8, 19)))
	res, _ := fetch(t, set, rewrite.Policy{Target: rewrite.Target{Merge: rewrite.MergeAll}})
	if b := batchtest.Batches(t, res.Records())[0]; b.Header.FirstOffset != 2 || lastOffset(b) != 19 {
		t.Errorf("it covers %d to %d, want 2 to 19", b.Header.FirstOffset, lastOffset(b))
	}
}

func TestADamagedBatchIsNeverMerged(t *testing.T) {
	good, bad := textLog(codec.None, 5, 1), batchtest.Damaged(batchtest.V2(codec.None, batchtest.Text(5, 1)))
	tail := slices.Concat(batchtest.V2(codec.None, batchtest.Text(6, 1)), batchtest.V2(codec.None, batchtest.Text(7, 1)))
	for _, policy := range []rewrite.Policy{{Target: rewrite.Target{Merge: rewrite.MergeAll}}, merging(codec.Zstd, rewrite.MergeAll)} {
		res, tally := fetch(t, slices.Concat(good, bad, tail), policy)
		before, after, found := bytes.Cut(res.Records(), bad)
		if !found || len(batchtest.Batches(t, before)) != 1 || len(batchtest.Batches(t, after)) != 1 || tally.Skipped(rewrite.Damaged) != 1 {
			t.Errorf("passed: %v, tally %+v", found, tally)
		}
	}
}

func TestMergingThatWouldNotShrinkIsNotDone(t *testing.T) {
	// Wider deltas cost these more than their headers do.
	if res, _ := fetch(t, textLog(codec.None, 50, 60), merging(codec.None, rewrite.MergeAll)); len(res.Records()) > len(textLog(codec.None, 50, 60)) {
		t.Errorf("merging made %d bytes of %d", len(res.Records()), res.In)
	}
	res, tally := fetch(t, textLog(codec.Zstd, 50, 50), merging(codec.None, rewrite.MergeAll))
	if n := len(batchtest.Batches(t, res.Records())); n != 50 || tally.Work[0].RawBytes > len(res.Records()) {
		t.Errorf("%d batches, for %d bytes of work on %d", n, tally.Work[0].RawBytes, len(res.Records()))
	}
}

func TestMergingIsWeighedAgainstWhatWouldBeSentOtherwise(t *testing.T) {
	set, policy := textLog(codec.Zstd, 100, 30), merging(codec.Gzip, rewrite.MergeNone)
	policy.Peer = upToV1
	apart, _ := fetch(t, set, policy)
	policy.Target.Merge = rewrite.MergeAll
	if together, _ := fetch(t, set, policy); together.Out <= len(set) || together.Out >= apart.Out {
		t.Errorf("stored: %d, apart: %d, together: %d bytes", len(set), apart.Out, together.Out)
	}
	if res := run(t, rewriter.Fetch, noLimit, rewrite.Partition{Records: set, Policy: policy, MaxBytes: len(set)}).Results[0]; res.Out > len(set) {
		t.Errorf("%d bytes, where the limit is %d", res.Out, len(set))
	}
}

func TestMergedBatchesStayModest(t *testing.T) {
	res, _ := fetch(t, textLog(codec.Gzip, 400, 100), merging(codec.Zstd, rewrite.MergeAll))
	batches := batchtest.Batches(t, res.Records())
	for _, b := range batches {
		if raw, _ := codec.Zstd.Decompress(nil, b.Header.Records, 1<<30); len(raw) > 1<<20 || len(batches) > 6 {
			t.Fatalf("one of %d batches holds %d bytes", len(batches), len(raw))
		}
	}
	batchtest.Equal(t, batchtest.Records(t, res.Records()), batchtest.Text(0, 40_000))
}

func TestProducedBatchesAreNeverMerged(t *testing.T) {
	if res, _ := produce(t, textLog(codec.None, 5, 1), rewrite.Policy{Target: rewrite.Target{Merge: rewrite.MergeAll}}); res.Changed {
		t.Error("they were")
	}
}

// BenchmarkMerge merges a fetch of one-record batches into zstd 1. Run it with
// -cpu 1 for the speed of one core.
func BenchmarkMerge(b *testing.B) {
	var set []byte
	for _, r := range benchRecords(b, 1<<20) {
		if batch := batchtest.V2(codec.None, []batchtest.Record{r}); len(set)+len(batch) <= 1<<20 {
			set = append(set, batch...)
		}
	}
	part := rewrite.Partition{Records: set, Policy: merging(codec.Zstd, rewrite.MergeAll)}
	part.Policy.Target.Level = 1
	r := rewrite.New(rewrite.Limits{})
	merge := caller(b, r.Fetch, part)
	b.SetBytes(int64(len(set)))
	b.ReportAllocs()
	for b.Loop() {
		merge()
	}
	b.ReportMetric(float64(len(set))/float64(run(b, r.Fetch, noLimit, part).Results[0].Out), "x-smaller")
}
