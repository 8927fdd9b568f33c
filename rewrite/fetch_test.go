package rewrite_test

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/batchtest"
	"kproxy/rewrite"
)

// textLog returns n batches of size records each.
func textLog(c codec.Codec, n, size int) (set []byte) {
	for i := range n {
		set = append(set, batchtest.V2(c, batchtest.Text(int64(i*size), size))...)
	}
	return set
}

func pick(records []batchtest.Record, indexes ...int) (picked []batchtest.Record) {
	for _, i := range indexes {
		picked = append(picked, records[i])
	}
	return picked
}

func TestCompactedBatchesKeepTheirHeaders(t *testing.T) {
	left := slices.Delete(batchtest.Text(105, 30), 10, 20)
	compacted := batchtest.V2(codec.Gzip, left, idempotent, func(b *kmsg.RecordBatch) {
		b.FirstOffset, b.LastOffsetDelta, b.PartitionLeaderEpoch = 100, 34, 6
		b.Attributes |= batchtest.DeleteHorizon
		b.FirstTimestamp = 1_800_000_000_000
	})
	tail := slices.Concat(batchtest.Emptied(135, 160), batchtest.Marker(161, 42))
	res, _ := fetch(t, slices.Concat(compacted, tail), rewrite.Policy{Target: to(codec.Zstd)})

	batchtest.Equal(t, batchtest.Records(t, res.Records()), left)
	got := res.Records()
	if !bytes.Equal(got[:8], compacted[:8]) || !bytes.Equal(got[12:17], compacted[12:17]) || !bytes.Equal(got[23:61], compacted[23:61]) ||
		got[22] != batchtest.DeleteHorizon|byte(codec.Zstd) {
		t.Errorf("the header is %x, was %x", got[:61], compacted[:61])
	}
	if !bytes.HasSuffix(got, tail) {
		t.Error("the empty batch or the marker was touched")
	}
}

func TestAFragmentIsNeverDecoded(t *testing.T) {
	whole, last := textLog(codec.Snappy, 2, 20), batchtest.V2(codec.LZ4, batchtest.Text(40, 5))
	for cut := range last {
		policy := rewrite.Policy{Peer: onlyGzip}
		out := run(t, rewriter.Fetch, noLimit,
			rewrite.Partition{Records: slices.Concat(whole, last[:cut]), Policy: policy},
			rewrite.Partition{Records: last[:cut], Policy: policy},
			rewrite.Partition{Records: last, Policy: policy})
		batchtest.Equal(t, batchtest.Records(t, out.Results[0].Records()), batchtest.Text(0, 40))
		batchtest.Equal(t, batchtest.Records(t, out.Results[2].Records()), batchtest.Text(40, 5))
		if lone := out.Results[1]; lone.Changed || lone.Err != nil || lone.In != 0 || out.Results[0].In != len(whole) {
			t.Fatalf("cut at %d: results %+v", cut, out.Results[:2])
		}
	}
}

func TestGoodBatchesAreDeliveredBeforeABadOne(t *testing.T) {
	for name, c := range map[string]struct {
		good, bad []byte
		reason    rewrite.Reason
		offset    int64
	}{
		"batch":   {textLog(codec.Zstd, 2, 5), batchtest.Damaged(batchtest.V2(codec.Zstd, batchtest.Text(10, 5))), rewrite.Damaged, 10},
		"marker":  {textLog(codec.Zstd, 2, 5), batchtest.Damaged(batchtest.Marker(10, 1)), rewrite.Damaged, 10},
		"bomb":    {textLog(codec.Zstd, 2, 5), batchtest.V2(codec.Zstd, []batchtest.Record{{Offset: 10, Value: make([]byte, 5<<20)}}), rewrite.Oversized, 10},
		"garbage": {textLog(codec.Zstd, 2, 5), make([]byte, 40), rewrite.Malformed, -1},
		"message": {batchtest.Legacy(1, codec.None, batchtest.Text(0, 10)), batchtest.Damaged(batchtest.Legacy(1, codec.None, batchtest.Text(10, 1))), rewrite.Damaged, 10},
	} {
		t.Run(name, func(t *testing.T) {
			after := batchtest.V2(codec.None, batchtest.Text(15, 5))
			policy := rewrite.Policy{Peer: onlyV0}
			out := run(t, rewriter.Fetch, noLimit,
				rewrite.Partition{Records: slices.Concat(c.bad, after), Policy: policy},
				rewrite.Partition{Records: slices.Concat(c.good, c.bad, after), Policy: policy})
			if wantError(t, out.Results[0], c.reason); out.Results[0].Err.Offset != c.offset {
				t.Errorf("the error is at offset %d, want %d", out.Results[0].Err.Offset, c.offset)
			}
			if res := out.Results[1]; res.Err != nil || res.Resume != 0 {
				t.Fatalf("error %v, resume at %d", res.Err, res.Resume)
			}
			batchtest.Equal(t, batchtest.Records(t, out.Results[1].Records()), batchtest.InFormat(0, batchtest.Text(0, 10)))
		})
	}
}

func TestAWrapperOffsetBelowItsMessagesIsAnErrorAndNoSkip(t *testing.T) {
	wrapper := batchtest.Legacy(1, codec.Gzip, batchtest.Text(0, 10))
	wrapper[7] = 3 // which would put six of them before offset 0
	res, _ := fetch(t, wrapper, rewrite.Policy{Peer: onlyV0})
	wantError(t, res, rewrite.Malformed)
}

func TestADamagedBatchPassesAmongOptionalRewrites(t *testing.T) {
	good, bad := textLog(codec.None, 1, 20), batchtest.Damaged(batchtest.V2(codec.None, batchtest.Text(20, 20)))
	res, tally := fetch(t, slices.Concat(good, bad, good), rewrite.Policy{Target: to(codec.Zstd)})
	before, after, found := bytes.Cut(res.Records(), bad)
	if !found || tally.Skipped(rewrite.Damaged) != 1 {
		t.Fatalf("passed: %v, skipped: %d", found, tally.Skipped(rewrite.Damaged))
	}
	wantShape(t, before, 2, codec.Zstd)
	wantShape(t, after, 2, codec.Zstd)
}

func TestStandInCodecs(t *testing.T) {
	accept := func(codecs ...codec.Codec) []codec.Codec { return append([]codec.Codec{}, codecs...) }
	for name, c := range map[string]struct {
		stored codec.Codec
		policy rewrite.Policy
		magic  int8
		want   codec.Codec
	}{
		"gzip first":           {codec.Zstd, rewrite.Policy{Peer: rewrite.Peer{Accept: accept(codec.LZ4, codec.Gzip)}}, 2, codec.Gzip},
		"else the first entry": {codec.Zstd, rewrite.Policy{Peer: rewrite.Peer{Accept: accept(codec.LZ4, codec.Snappy)}}, 2, codec.LZ4},
		"that is usable":       {codec.Gzip, rewrite.Policy{Peer: rewrite.Peer{MaxFormat: rewrite.V0, Accept: accept(codec.Zstd, codec.LZ4, codec.Snappy)}}, 0, codec.Snappy},
		"else none":            {codec.Gzip, rewrite.Policy{Peer: rewrite.Peer{Accept: accept()}}, 2, codec.None},
		"none stays":           {codec.None, rewrite.Policy{Peer: onlyGzip}, 2, codec.None},
		"zstd in v1":           {codec.Zstd, rewrite.Policy{Peer: upToV1}, 1, codec.Gzip},
		"lz4 in v1":            {codec.LZ4, rewrite.Policy{Peer: upToV1}, 1, codec.LZ4},
		"lz4 in v0":            {codec.LZ4, rewrite.Policy{Peer: onlyV0}, 0, codec.Gzip},
		"for a named codec":    {codec.None, rewrite.Policy{Target: rewrite.Target{Recompress: true, Codec: codec.Zstd, Level: 19}, Peer: upToV1}, 1, codec.Gzip},
	} {
		t.Run(name, func(t *testing.T) {
			res, _ := fetch(t, textLog(c.stored, 1, 30), c.policy)
			wantShape(t, res.Records(), c.magic, c.want)
		})
	}
}

func TestWrapperOffsets(t *testing.T) {
	records := pick(batchtest.Text(100, 10), 0, 3, 9)
	for magic, want := range [][]int64{{100, 103, 109}, {0, 3, 9}} {
		res, _ := fetch(t, batchtest.V2(codec.Gzip, records), rewrite.Policy{Peer: rewrite.Peer{MaxFormat: format(int8(magic))}})
		if got := batchtest.Batches(t, res.Records())[0].InnerOffsets; !slices.Equal(got, want) || res.Records()[7] != 109 {
			t.Errorf("v%d: the wrapper has offset %d and holds %v, want 109 and %v", magic, res.Records()[7], got, want)
		}
	}
}

func TestOldFormatsLeaveOutWhatLiesBeforeThePosition(t *testing.T) {
	records := pick(batchtest.Text(100, 10), 0, 3, 9)
	for _, c := range []codec.Codec{codec.None, codec.Snappy} {
		out := run(t, rewriter.Fetch, noLimit, rewrite.Partition{Records: batchtest.V2(c, records), Policy: rewrite.Policy{Peer: upToV1}, Offset: 103})
		batchtest.Equal(t, batchtest.Records(t, out.Results[0].Records()), records[1:])
	}
}

func TestResumeSaysWhereToGoOnWhenNothingIsDeliverable(t *testing.T) {
	tailRemoved := batchtest.V2(codec.Gzip, batchtest.Text(0, 5), func(b *kmsg.RecordBatch) { b.LastOffsetDelta = 9 })
	set := slices.Concat(tailRemoved, batchtest.Emptied(10, 19), batchtest.Marker(20, 1))
	res := run(t, rewriter.Fetch, noLimit, rewrite.Partition{Records: set, Policy: rewrite.Policy{Peer: upToV1}, Offset: 5}).Results[0]
	if res.Resume != 21 || len(res.Records()) != 0 || res.Records() == nil || res.Err != nil {
		t.Errorf("got %+v, want empty records and to resume at 21", res)
	}
}

func TestAppendTimeIsOnTheWrapperAndOnEachMessage(t *testing.T) {
	in := batchtest.V2(codec.Gzip, batchtest.Text(0, 3), func(b *kmsg.RecordBatch) {
		b.Attributes, b.MaxTimestamp = b.Attributes|batchtest.LogAppendTime, 99
	})
	res, _ := fetch(t, in, rewrite.Policy{Peer: upToV1})
	inner, err := codec.Gzip.Decompress(nil, res.Records()[34:], 1<<20)
	if err != nil {
		t.Fatal(err)
	}
	for _, r := range append(batchtest.Records(t, res.Records()), batchtest.Records(t, inner)...) {
		if r.Timestamp != 99 || !r.LogAppendTime {
			t.Errorf("offset %d has time %d (append time: %v)", r.Offset, r.Timestamp, r.LogAppendTime)
		}
	}
}

func TestNoDowngradeStillUpgrades(t *testing.T) {
	policy := rewrite.Policy{Target: rewrite.Target{Format: rewrite.V1}, NoDowngrade: true}
	res, tally := fetch(t, textLog(codec.None, 1, 5), policy)
	wantSkipped(t, res, tally, rewrite.Unsupported)
	res, _ = fetch(t, batchtest.Legacy(0, codec.None, batchtest.Text(0, 5)), policy)
	wantShape(t, res.Records(), 1, codec.None)
}

func TestAGrownReplyLosesWholeTrailingBatches(t *testing.T) {
	part := rewrite.Partition{Records: textLog(codec.Zstd, 10, 100), Policy: rewrite.Policy{Target: to(codec.None)}}
	three := len(textLog(codec.None, 3, 100))
	out := run(t, rewriter.Fetch, three+100, part, part)
	batchtest.Equal(t, batchtest.Records(t, out.Results[0].Records()), batchtest.Text(0, 300))
	if second := out.Results[1]; len(second.Records()) != 0 || second.Records() == nil || out.Tally.In[0].Count != 3 || out.Tally.Out[0].Bytes != three {
		t.Errorf("the second partition is %+v, and the tally %+v", second, out.Tally)
	}
	if work := out.Tally.Work[0]; work.RawBytes > 2*three {
		t.Errorf("decompressed %d bytes to deliver %d", work.RawBytes, three)
	}

	out = run(t, rewriter.Fetch, 1, part)
	batchtest.Equal(t, batchtest.Records(t, out.Results[0].Records())[:100], batchtest.Text(0, 100))
}

func TestLargePartitionsShareAReply(t *testing.T) {
	part := rewrite.Partition{Records: textLog(codec.Snappy, 200, 50), Policy: rewrite.Policy{Target: to(codec.None)}}
	for i, res := range run(t, rewriter.Fetch, 3*len(part.Records), part, part, part).Results {
		if n := len(batchtest.Records(t, res.Records())); n == 0 || n == 200*50 {
			t.Errorf("partition %d got %d records", i, n)
		}
	}
}

func TestConversionDoesNotPushABatchOverItsPartitionLimit(t *testing.T) {
	for _, c := range []codec.Codec{codec.None, codec.Snappy} {
		in := textLog(c, 1, 300)
		part := rewrite.Partition{Records: in, Policy: rewrite.Policy{Peer: upToV1}, MaxBytes: len(in)}
		res := run(t, rewriter.Fetch, noLimit, part).Results[0]
		got := batchtest.Records(t, res.Records())
		if batchtest.Equal(t, got, batchtest.Text(0, len(got))); len(res.Records()) > len(in) || len(got) < 100 {
			t.Errorf("%v: %d records in %d bytes, where the limit is %d", c, len(got), len(res.Records()), len(in))
		}

		// One that was over the limit as stored goes whole, or each fetch would
		// convert it again for a few records.
		part.MaxBytes = 100
		batchtest.Equal(t, batchtest.Records(t, run(t, rewriter.Fetch, noLimit, part).Results[0].Records()), batchtest.Text(0, 300))
	}
}

func TestShareFetchIsNeverTrimmed(t *testing.T) {
	set := textLog(codec.Zstd, 10, 100)
	optional := rewrite.Partition{Records: set, Policy: rewrite.Policy{Target: to(codec.None)}}
	required := rewrite.Partition{Records: set, Policy: rewrite.Policy{Peer: onlyGzip}}
	broken := rewrite.Partition{Records: batchtest.Damaged(set), Policy: required.Policy}
	out := run(t, rewriter.ShareFetch, 4*len(set), optional, required, broken)
	wantShape(t, out.Results[0].Records(), 2, codec.Zstd)
	wantShape(t, out.Results[1].Records(), 2, codec.Gzip)
	for _, res := range out.Results[:2] {
		batchtest.Equal(t, batchtest.Records(t, res.Records()), batchtest.Text(0, 1000))
	}
	wantError(t, out.Results[2], rewrite.Damaged)
}

func TestAShareFetchThatCannotFitInAFrameIsAnError(t *testing.T) {
	plainOnly := rewrite.Policy{Peer: rewrite.Peer{Accept: []codec.Codec{}}}
	bombs := bytes.Repeat(batchtest.V2(codec.Zstd, zeros(300_000)), 4)
	out := run(t, rewrite.New(rewrite.Limits{MaxOutputBytes: 1 << 20}).ShareFetch, 1000,
		rewrite.Partition{Records: bombs, Policy: plainOnly}, rewrite.Partition{Records: textLog(codec.Zstd, 2, 50), Policy: plainOnly})
	wantError(t, out.Results[0], rewrite.Oversized)
	batchtest.Equal(t, batchtest.Records(t, out.Results[1].Records()), batchtest.Text(0, 100))
}

func TestMemoryErrorsEndTheCallAndBlameNoBatch(t *testing.T) {
	parts := []rewrite.Partition{{Records: textLog(codec.Snappy, 100, 100), Policy: rewrite.Policy{Target: to(codec.LZ4), Peer: upToV1}}}
	for failAt := 1; ; failAt++ {
		mem := &strictMemory{t: t, failAt: failAt}
		out, err := rewriter.Fetch(mem, parts, noLimit)
		if err == nil {
			if wantShape(t, out.Results[0].Records(), 1, codec.LZ4); failAt < 5 || mem.calls >= failAt {
				t.Fatalf("call %d failed unnoticed", failAt)
			}
			return
		}
		if !errors.Is(err, errNoMemory) {
			t.Fatal(err)
		}
	}
}

func TestABombTakesNoMoreThanTheLimits(t *testing.T) {
	bomb := batchtest.V2(codec.Zstd, zeros(3<<20))
	mem := &strictMemory{t: t}
	parts := []rewrite.Partition{{Records: bytes.Repeat(bomb, 2000), Policy: rewrite.Policy{Target: to(codec.None)}}}
	out, err := rewriter.Fetch(mem, parts, 1<<20)
	if err != nil {
		t.Fatal(err)
	}
	// Each of the frame's three or four spans may get a worker, with three buffers.
	if n := len(batchtest.Batches(t, out.Results[0].Records())); n != 1 || mem.peak > 60<<20 {
		t.Errorf("delivered %d batches, with a peak of %d bytes", n, mem.peak)
	}
}
