package rewrite_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/batchtest"
	"kproxy/rewrite"
)

func idempotent(b *kmsg.RecordBatch) { b.ProducerID, b.ProducerEpoch, b.FirstSequence = 42, 3, 1000 }

func zeros(n int) []batchtest.Record { return []batchtest.Record{{Value: make([]byte, n)}} }

func TestRecompressionChangesOnlyCodecLengthAndChecksum(t *testing.T) {
	records := batchtest.Text(0, 50)
	for _, from := range batchtest.Codecs {
		for _, target := range batchtest.Codecs {
			in := batchtest.V2(from, records, idempotent, func(b *kmsg.RecordBatch) { b.Attributes |= batchtest.Transactional })
			res, _ := produce(t, in, rewrite.Policy{Target: to(target)})
			wantShape(t, res.Records(), 2, target)
			batchtest.Equal(t, batchtest.Records(t, res.Records()), records)
			if res.Changed != (from != target) || !bytes.Equal(res.Records()[23:61], in[23:61]) || res.Records()[22]&^7 != in[22]&^7 {
				t.Errorf("%v to %v: changed is %v, and the header is %x, was %x", from, target, res.Changed, res.Records()[:61], in[:61])
			}
		}
	}
}

func TestRecordsThatABrokerJudgesByTheirPackingGoOnAsTheyCame(t *testing.T) {
	type edit = func(*kmsg.RecordBatch)
	numbered := func(offsets ...int64) []batchtest.Record {
		records := batchtest.Text(0, len(offsets))
		for i := range records {
			records[i].Offset = offsets[i]
		}
		return records
	}
	early := batchtest.Text(0, 3)
	early[1].Timestamp = -2
	for name, c := range map[string]struct {
		records []batchtest.Record
		edit    edit
		reason  rewrite.Reason
	}{
		"every delta 0":     {numbered(0, 0, 0), covering(0, 2), rewrite.Irregular},
		"deltas swapped":    {numbered(1, 0, 2), covering(0, 2), rewrite.Irregular},
		"a gap":             {numbered(0, 1, 3), covering(0, 3), rewrite.Irregular},
		"a hole at the end": {numbered(0, 1, 2), covering(0, 4), rewrite.Irregular},
		"a base offset":     {numbered(5, 6, 7), covering(5, 7), rewrite.Irregular},
		"a time before -1":  {early, covering(0, 2), rewrite.Irregular},
		"an append time":    {numbered(0, 1, 2), func(b *kmsg.RecordBatch) { b.Attributes |= batchtest.LogAppendTime }, rewrite.Irregular},
		"a wrong count":     {numbered(0, 1, 2), func(b *kmsg.RecordBatch) { b.NumRecords-- }, rewrite.Malformed},
	} {
		t.Run(name, func(t *testing.T) {
			for _, from := range []codec.Codec{codec.None, codec.Gzip} {
				for _, target := range []rewrite.Target{to(codec.Gzip - from), to(codec.Zstd), {Format: rewrite.V1}} {
					res, tally := produce(t, batchtest.V2(from, c.records, c.edit), rewrite.Policy{Target: target})
					wantSkipped(t, res, tally, c.reason)
				}
			}
		})
	}
}

func TestATargetThatIsNoCodecOrFormatIsSkipped(t *testing.T) {
	for _, target := range []rewrite.Target{to(5), {Format: rewrite.V2 + 1}} {
		res, tally := produce(t, textLog(codec.Gzip, 1, 5), rewrite.Policy{Target: target})
		wantSkipped(t, res, tally, rewrite.Unsupported)
		res, tally = fetch(t, textLog(codec.Gzip, 1, 5), rewrite.Policy{Target: target, Peer: rewrite.Peer{Accept: []codec.Codec{5, codec.Gzip}}})
		wantSkipped(t, res, tally, rewrite.Unsupported)
	}
	res, _ := fetch(t, textLog(codec.Zstd, 1, 5), rewrite.Policy{Peer: rewrite.Peer{Accept: []codec.Codec{5}}})
	wantShape(t, res.Records(), 2, codec.None)
}

func TestOldProducersNumberingIsIgnored(t *testing.T) {
	want := batchtest.Text(0, 10)
	var inner []byte
	for _, r := range want {
		r.Offset, r.LogAppendTime = 0, true
		inner = append(inner, batchtest.Message(1, codec.None, r)...)
	}
	value, _ := codec.Snappy.Compress(nil, inner, codec.Options{})
	for name, set := range map[string][]byte{"plain": inner, "wrapped": batchtest.Message(1, codec.Snappy, batchtest.Record{Offset: 9, Value: value})} {
		res, _ := produce(t, set, rewrite.Policy{Peer: onlyV2})
		batchtest.Equal(t, batchtest.Records(t, res.Records()), want)
		batches := batchtest.Batches(t, res.Records())
		if h := batches[0].Header; len(batches) != 1 || h.LastOffsetDelta != 9 || h.ProducerID != -1 || h.ProducerEpoch != -1 ||
			h.FirstSequence != -1 || h.MaxTimestamp != want[9].Timestamp {
			t.Errorf("%s: %d batches, the first with header %+v", name, len(batches), h)
		}
	}
}

func TestAProducersWrapperTimestampCountsOnlyAsAnAppendTime(t *testing.T) {
	want := batchtest.Text(0, 3)
	in := batchtest.Legacy(1, codec.Gzip, want)
	binary.BigEndian.PutUint64(in[18:], 7)
	res, _ := produce(t, batchtest.Reseal(in), rewrite.Policy{Peer: onlyV2})
	batchtest.Equal(t, batchtest.Records(t, res.Records()), want)

	in[17] |= batchtest.LogAppendTime
	for i := range want {
		want[i].Timestamp = 7
	}
	res, _ = produce(t, batchtest.Reseal(in), rewrite.Policy{Peer: onlyV2})
	batchtest.Equal(t, batchtest.Records(t, res.Records()), want)
}

func TestConversionKeepsTheCodecEvenWhereItGainsNothing(t *testing.T) {
	res, _ := produce(t, batchtest.Legacy(0, codec.LZ4, zeros(1)), rewrite.Policy{Peer: onlyV2})
	wantShape(t, res.Records(), 2, codec.LZ4)
}

func TestRecordsThatANamedCodecWouldNotShrinkAreLeftUncompressed(t *testing.T) {
	noise := []batchtest.Record{{Timestamp: -1, Value: batchtest.Noise(rand.New(rand.NewPCG(1, 1)), 500)}}
	for magic := range int8(3) {
		for _, from := range []codec.Codec{codec.None, codec.Gzip} {
			res, _ := produce(t, encode(magic, from, noise), rewrite.Policy{Target: to(codec.Snappy)})
			wantShape(t, res.Records(), magic, codec.None)
			batchtest.Equal(t, batchtest.Records(t, res.Records()), noise)
			if res.Changed != (from != codec.None) {
				t.Errorf("v%d from %v: changed is %v", magic, from, res.Changed)
			}
		}
	}
}

func TestABatchThatWouldGrowPastTheLimitGoesOnAsItCame(t *testing.T) {
	res, tally := produce(t, batchtest.V2(codec.Zstd, zeros(2<<20)), rewrite.Policy{Target: to(codec.None)})
	wantSkipped(t, res, tally, rewrite.Oversized)

	// If it must change format, it keeps its codec.
	res, tally = produce(t, batchtest.Legacy(1, codec.Gzip, zeros(2<<20)), rewrite.Policy{Target: to(codec.None), Peer: onlyV2})
	if wantShape(t, res.Records(), 2, codec.Gzip); tally.Skipped(rewrite.Oversized) != 1 {
		t.Error("the skip was not counted")
	}

	// One that is above the limit, but has shrunk, is the broker's to judge.
	big := []batchtest.Record{{Value: append(batchtest.Noise(rand.New(rand.NewPCG(1, 1)), 1<<20), make([]byte, 1<<20)...)}}
	res, _ = produce(t, batchtest.V2(codec.None, big), rewrite.Policy{Target: to(codec.LZ4)})
	wantShape(t, res.Records(), 2, codec.LZ4)
}

func TestARequestStopsGrowingAtItsLimit(t *testing.T) {
	part := rewrite.Partition{Records: batchtest.V2(codec.Zstd, zeros(100_000)), Policy: rewrite.Policy{Target: to(codec.None)}}
	out := run(t, rewriter.Produce, 350_000, slices.Repeat([]rewrite.Partition{part}, 10)...)
	for i, res := range out.Results {
		batchtest.Equal(t, batchtest.Records(t, res.Records()), zeros(100_000))
		if res.Changed != (i < 3) {
			t.Errorf("partition %d: changed is %v", i, res.Changed)
		}
	}
	if n := out.Tally.Skipped(rewrite.Oversized); n != 7 {
		t.Errorf("%d skipped, want 7", n)
	}
}

func TestBadInputIsPassedOnOrRefusedButNeverResealed(t *testing.T) {
	text := batchtest.Text(0, 5)
	plain, wrapper := batchtest.Legacy(1, codec.None, text), batchtest.Legacy(1, codec.Gzip, text)
	wrap := func(inner []byte) []byte {
		value, _ := codec.Gzip.Compress(nil, inner, codec.Options{})
		return batchtest.Message(1, codec.Gzip, batchtest.Record{Value: value})
	}
	zstdValue, _ := codec.Zstd.Compress(nil, plain, codec.Options{})
	for name, c := range map[string]struct {
		set    []byte
		reason rewrite.Reason
	}{
		"damaged message":       {batchtest.Damaged(plain), rewrite.Damaged},
		"damaged wrapper":       {batchtest.Damaged(wrapper), rewrite.Damaged},
		"damaged inner message": {wrap(batchtest.Damaged(plain)), rewrite.Damaged},
		"bomb":                  {batchtest.Legacy(1, codec.Gzip, zeros(5<<20)), rewrite.Oversized},
		"nested wrappers":       {wrap(wrapper), rewrite.Malformed},
		"inner format differs":  {wrap(batchtest.Legacy(0, codec.None, text)), rewrite.Malformed},
		"mixed formats":         {slices.Concat(plain, batchtest.Legacy(0, codec.None, text)), rewrite.Malformed},
		"two wrappers":          {slices.Concat(wrapper, wrapper), rewrite.Malformed},
		"cut tail":              {plain[:len(plain)-3], rewrite.Malformed},
		"cut inner tail":        {wrap(plain[:len(plain)-3]), rewrite.Malformed},
		"only a fragment":       {wrapper[:20], rewrite.Malformed},
		"empty wrapper":         {wrap(nil), rewrite.Malformed},
		"null wrapper":          {batchtest.Message(1, codec.Gzip, batchtest.Record{}), rewrite.Malformed},
		"not gzip":              {batchtest.Message(1, codec.Gzip, batchtest.Record{Value: plain}), rewrite.Malformed},
		"zstd before v2":        {batchtest.Message(1, codec.Zstd, batchtest.Record{Value: zstdValue}), rewrite.Malformed},
		"unknown codec":         {batchtest.Message(1, 6, batchtest.Record{Value: plain}), rewrite.Malformed},
	} {
		t.Run(name, func(t *testing.T) {
			res, _ := produce(t, c.set, rewrite.Policy{Target: to(codec.LZ4), Peer: onlyV2})
			wantError(t, res, c.reason)
			if name != "zstd before v2" { // which no peer can read
				res, tally := produce(t, c.set, rewrite.Policy{Target: to(codec.LZ4)})
				wantSkipped(t, res, tally, c.reason)
			}
		})
	}
	res, tally := produce(t, batchtest.Damaged(batchtest.V2(codec.None, text)), rewrite.Policy{Target: to(codec.Zstd)})
	wantSkipped(t, res, tally, rewrite.Damaged)
}

func TestDowngradesOnProduce(t *testing.T) {
	withHeaders := batchtest.Text(0, 4)
	withHeaders[2].Headers = []kmsg.Header{{Key: "trace", Value: []byte("1")}}
	sequenced, headed := batchtest.V2(codec.None, batchtest.Text(0, 4), idempotent), batchtest.V2(codec.Zstd, withHeaders)
	v0 := rewrite.Target{Format: rewrite.V0}

	res, tally := produce(t, sequenced, rewrite.Policy{Target: v0})
	wantSkipped(t, res, tally, rewrite.Unrepresentable)
	res, _ = produce(t, sequenced, rewrite.Policy{Target: v0, Peer: upToV1})
	wantError(t, res, rewrite.Unrepresentable)
	res, _ = produce(t, headed, rewrite.Policy{Peer: upToV1})
	wantError(t, res, rewrite.Unrepresentable)
	res, tally = produce(t, headed, rewrite.Policy{Target: v0, Peer: onlyV2})
	wantSkipped(t, res, tally, rewrite.Unsupported)

	res, tally = produce(t, headed, rewrite.Policy{Target: v0, Peer: upToV1})
	wantShape(t, res.Records(), 0, codec.Gzip)
	if tally.LostHeaders != 1 || tally.LostTimestamps != 4 {
		t.Errorf("lost %d headers and %d timestamps, want 1 and 4", tally.LostHeaders, tally.LostTimestamps)
	}
}

func TestABrokerWithoutZstdGetsTheOriginal(t *testing.T) {
	res, tally := produce(t, batchtest.V2(codec.None, batchtest.Text(0, 20)), rewrite.Policy{Target: to(codec.Zstd), Peer: onlyGzip})
	wantSkipped(t, res, tally, rewrite.Unsupported)
}

func TestOldBrokersGetTheirOwnLZ4HeaderChecksum(t *testing.T) {
	for magic, want := range []byte{0x1a, 0x82} {
		res, _ := produce(t, batchtest.Legacy(int8(magic), codec.None, batchtest.Text(0, 20)), rewrite.Policy{Target: to(codec.LZ4)})
		if got := res.Records()[26+8*magic+6]; got != want {
			t.Errorf("v%d: header checksum %#x, want %#x", magic, got, want)
		}
	}
}

func TestTallyIsExactInBytes(t *testing.T) {
	records := batchtest.Text(0, 200)
	in, raw := batchtest.V2(codec.Gzip, records), len(batchtest.V2(codec.None, records))-61
	res, tally := produce(t, in, rewrite.Policy{Target: rewrite.Target{Recompress: true, Codec: codec.Zstd, Level: 1}})
	for i := range tally.Work {
		tally.Work[i].CPU = 0
	}
	got := fmt.Sprint(tally.In, tally.Out, tally.Work, res.In, res.Out)
	want := fmt.Sprint(
		[]rewrite.Batches{{Format: rewrite.V2, Codec: codec.Gzip, Count: 1, Bytes: len(in)}},
		[]rewrite.Batches{{Format: rewrite.V2, Codec: codec.Zstd, Count: 1, Bytes: len(res.Records())}},
		[]rewrite.Work{
			{Op: rewrite.Decompress, Codec: codec.Gzip, RawBytes: raw, CompressedBytes: len(in) - 61},
			{Op: rewrite.Compress, Codec: codec.Zstd, Level: 1, RawBytes: raw, CompressedBytes: len(res.Records()) - 61},
		}, len(in), len(res.Records()))
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
