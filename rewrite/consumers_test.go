package rewrite_test

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/batchtest"
	"kproxy/rewrite"
)

func codecsOf(t *testing.T, set []byte) (codecs []codec.Codec) {
	t.Helper()
	for _, b := range batchtest.Batches(t, set) {
		codecs = append(codecs, b.Codec)
	}
	return codecs
}

func TestOnlyTheBatchesOfAnAbortedTransactionStayUncompressed(t *testing.T) {
	of := func(producer, first int64) []byte {
		return batchtest.V2(codec.None, batchtest.Text(first, 10), func(b *kmsg.RecordBatch) {
			b.ProducerID, b.Attributes = producer, batchtest.Transactional
		})
	}
	// Producer 1 commits, aborts and commits. Producer 2's abort began before this reply.
	set := slices.Concat(of(2, 100), of(1, 110), batchtest.Marker(120, 1), of(1, 121), of(1, 131), batchtest.V2(codec.None, batchtest.Text(141, 10)),
		batchtest.Marker(151, 1), of(1, 152), of(2, 162))
	aborted := []rewrite.Transaction{{ProducerID: 1, FirstOffset: 121}, {ProducerID: 2, FirstOffset: 40}}
	const none, lz4 = codec.None, codec.LZ4
	for mode, want := range map[rewrite.Merge][]codec.Codec{
		rewrite.MergeNone: {none, lz4, none, none, none, lz4, none, lz4, none},
		rewrite.MergeAll:  {none, lz4, none, none, lz4, none, lz4, none},
	} {
		out := run(t, rewriter.Fetch, noLimit, rewrite.Partition{Records: set, Policy: merging(lz4, mode), Aborted: aborted})
		if got := codecsOf(t, out.Results[0].Records()); !slices.Equal(got, want) || out.Tally.Skipped(rewrite.Incompatible) == 0 {
			t.Errorf("merge %v: got %v with %d skipped, want %v", mode, got, out.Tally.Skipped(rewrite.Incompatible), want)
		}
	}
}

func TestNoMessageFollowsAnEmptyBatchUnderAFormatRule(t *testing.T) {
	last := batchtest.Emptied(30, 39)
	set := slices.Concat(textLog(codec.None, 1, 10), batchtest.Emptied(10, 19), batchtest.V2(codec.None, batchtest.Text(20, 10)), last)
	res, _ := fetch(t, set, rewrite.Policy{Target: rewrite.Target{Format: rewrite.V1}})
	messages, ends := bytes.CutSuffix(res.Records(), last) // which takes a consumer to the end of the log
	if wantShape(t, messages, 1, codec.None); !ends {
		t.Error("the last batch is gone")
	}
}

func TestABatchThatEndsInAHoleIsNeitherCompressedNorMerged(t *testing.T) {
	misnumbered := batchtest.Text(20, 5)
	misnumbered[4].Offset = 20
	for _, from := range []codec.Codec{codec.None, codec.Gzip} {
		for _, records := range [][]batchtest.Record{batchtest.Text(20, 3), misnumbered} {
			holed := batchtest.V2(from, records, covering(20, 24))
			set := slices.Concat(textLog(from, 2, 10), holed, batchtest.V2(from, pick(batchtest.Text(25, 9), 2, 3, 4, 8), covering(25, 33)))
			for _, mode := range []rewrite.Merge{rewrite.MergeNone, rewrite.MergeAll} {
				res, tally := fetch(t, set, merging(codec.Zstd, mode))
				before, after, found := bytes.Cut(res.Records(), holed)
				if !found || tally.Skipped(rewrite.Incompatible) != 1 {
					t.Fatalf("%v, merge %v: passed: %v, skipped: %d", from, mode, found, tally.Skipped(rewrite.Incompatible))
				}
				wantShape(t, before, 2, codec.Zstd)
				wantShape(t, after, 2, codec.Zstd) // whose holes are elsewhere
			}
		}
	}
}

func TestAHoleDoesNotStopARequiredRewrite(t *testing.T) {
	cached, holed := caching(1<<20), batchtest.V2(codec.Zstd, batchtest.Text(0, 20), covering(0, 24))
	out := run(t, cached.Fetch, noLimit, rewrite.Partition{Records: holed, Policy: rewrite.Policy{Target: to(codec.Gzip), Peer: onlyGzip}})
	wantShape(t, out.Results[0].Records(), 2, codec.Gzip)
	out = run(t, cached.Fetch, noLimit, rewrite.Partition{Records: holed, Policy: rewrite.Policy{Target: to(codec.Gzip)}})
	wantSkipped(t, out.Results[0], out.Tally, rewrite.Incompatible)
}

func TestAReplyNeverEndsWithWhatCouldHoldAConsumerBack(t *testing.T) {
	noise := []batchtest.Record{{Offset: 10, Key: batchtest.Noise(rand.New(rand.NewPCG(1, 1)), 70_000), Value: make([]byte, 200_000)}}
	next := batchtest.V2(codec.Gzip, noise)
	for name, lead := range map[string][]byte{
		"a hole":        batchtest.V2(codec.Gzip, batchtest.Text(0, 3), covering(0, 9)),
		"empty batches": slices.Concat(batchtest.Emptied(0, 4), batchtest.Emptied(5, 9)),
	} {
		part := rewrite.Partition{Records: slices.Concat(lead, next), Policy: rewrite.Policy{Target: to(codec.LZ4)}}
		for limit := 2 * len(part.Records); limit < 2*len(part.Records)+3000; limit += 100 {
			part.MaxBatchBytes = limit
			for i, res := range run(t, rewriter.Fetch, limit, part, part).Results {
				got := batchtest.Batches(t, res.Records())
				if res.In != len(part.Records) && (i == 0 || len(got) > 0) {
					t.Fatalf("%s, limit %d: partition %d has only %d batches", name, limit, i, len(got))
				}
			}
		}
	}
}

func TestAWrapperThatARuleMakesHoldsConsecutiveOffsets(t *testing.T) {
	records := slices.Concat(batchtest.Text(3, 20), batchtest.Text(27, 20))
	for name, c := range map[string]struct {
		set    []byte
		target rewrite.Target
	}{
		"from a batch":     {batchtest.V2(codec.None, records), to(codec.Gzip)},
		"from messages":    {batchtest.Legacy(1, codec.None, records), to(codec.Gzip)},
		"in another codec": {batchtest.V2(codec.Snappy, records), to(codec.Gzip)},
		"by merging":       {slices.Concat(batchtest.V2(codec.Gzip, records[:10]), batchtest.V2(codec.Gzip, records[10:20]), batchtest.V2(codec.Gzip, records[20:])), rewrite.Target{Merge: rewrite.MergeAll}},
	} {
		t.Run(name, func(t *testing.T) {
			res, _ := fetch(t, c.set, rewrite.Policy{Target: c.target, Peer: upToV1})
			wantShape(t, res.Records(), 1, codec.Gzip)
			batchtest.Equal(t, batchtest.Records(t, res.Records()), records)
			for _, b := range batchtest.Batches(t, res.Records()) {
				if n := len(b.InnerOffsets); b.InnerOffsets[0] != 0 || b.InnerOffsets[n-1] != int64(n-1) {
					t.Errorf("a wrapper holds %v", b.InnerOffsets)
				}
			}
		})
	}
}

// plainThenWrapped reports whether a wrapper follows a plain message.
func plainThenWrapped(t *testing.T, set []byte) bool {
	t.Helper()
	plain := false
	for _, b := range batchtest.Batches(t, set) {
		if b.Magic < 2 && b.Codec != codec.None && plain {
			return true
		}
		plain = plain || b.Magic < 2 && b.Codec == codec.None
	}
	return false
}

func TestARuleNeverMakesAWrapperFollowAPlainMessage(t *testing.T) {
	wrapped := 0
	for seed := range uint64(300) {
		rng := rand.New(rand.NewPCG(seed, 6))
		var set []byte
		stored, noisy := batchtest.Codecs[:1+rng.IntN(3)], 1+rng.IntN(4)
		for next := range int64(2 + rng.IntN(12)) {
			records := batchtest.Text(next*1000, 1+rng.IntN(1<<rng.IntN(10)))
			if rng.IntN(noisy) == 0 {
				records = []batchtest.Record{{Offset: next * 1000, Value: batchtest.Noise(rng, rng.IntN(1<<rng.IntN(17)))}}
			}
			set = append(set, encode(int8(2-seed%5/4), stored[len(stored)-1-rng.IntN(len(stored))*int(seed%2)], records)...)
		}
		part := rewrite.Partition{Records: set, Policy: rewrite.Policy{Peer: []rewrite.Peer{onlyV0, upToV1, {}}[rng.IntN(3)]}, MaxBatchBytes: rng.IntN(2) * 20_000}
		without := run(t, rewriter.Fetch, noLimit, part).Results[0].Records()
		part.Policy.Target = rewrite.Target{Recompress: rng.IntN(4) > 0, Codec: batchtest.Codecs[rng.IntN(3)], Format: rewrite.Format(rng.IntN(3)), Merge: rewrite.Merge(rng.IntN(3))}
		with := run(t, rewriter.Fetch, noLimit, part).Results[0].Records()

		if plainThenWrapped(t, with) && !plainThenWrapped(t, without) {
			t.Fatalf("seed %d: %+v made %v of %v", seed, part.Policy, slices.Compact(codecsOf(t, with)), slices.Compact(codecsOf(t, without)))
		}
		got := batchtest.InFormat(0, batchtest.Records(t, with))
		batchtest.Equal(t, got, batchtest.InFormat(0, batchtest.Records(t, set))[:max(len(got), 1)])
		if len(with) < len(without)/2 {
			wrapped++
		}
	}
	if wrapped < 30 {
		t.Errorf("only %d replies were much smaller for their rule", wrapped)
	}
}

func TestMessagesThatWouldNotShrinkAreWrappedOnlyBesideOthersThatDo(t *testing.T) {
	noise := batchtest.V2(codec.None, []batchtest.Record{{Value: batchtest.Noise(rand.New(rand.NewPCG(1, 1)), 500)}})
	policy := rewrite.Policy{Target: to(codec.Gzip), Peer: upToV1}
	res, _ := fetch(t, noise, policy)
	wantShape(t, res.Records(), 1, codec.None)
	res, _ = fetch(t, slices.Concat(noise, batchtest.V2(codec.None, batchtest.Text(1, 50))), policy)
	wantShape(t, res.Records(), 1, codec.Gzip)
}

func TestARuleMakesNoBatchThatTheConsumerCannotTake(t *testing.T) {
	const limit = 100_000
	large, cached := batchtest.V2(codec.Gzip, zeros(limit+1)), caching(1<<20)
	for range 2 { // the second time from the cache
		for _, c := range []codec.Codec{codec.None, codec.Zstd} {
			out := run(t, cached.Fetch, limit, rewrite.Partition{Records: large, Policy: rewrite.Policy{Target: to(c)}, MaxBatchBytes: limit})
			wantSkipped(t, out.Results[0], out.Tally, rewrite.Oversized)
		}
	}
	out := run(t, cached.Fetch, limit, rewrite.Partition{Records: large, Policy: rewrite.Policy{Target: to(codec.LZ4)}, MaxBatchBytes: limit})
	wantShape(t, out.Results[0].Records(), 2, codec.LZ4)

	out = run(t, cached.Fetch, limit, rewrite.Partition{Records: textLog(codec.Zstd, 100, 30), Policy: merging(codec.Zstd, rewrite.MergeAll), MaxBatchBytes: limit})
	merged := batchtest.Batches(t, out.Results[0].Records())
	for _, b := range merged {
		if content := codec.Zstd.SizeHint(b.Header.Records); content > limit || len(merged) > 5 {
			t.Errorf("one of %d merged batches holds %d bytes", len(merged), content)
		}
	}
}

func TestAShareFetchKeepsTheLeadingBatchesIfAskedTo(t *testing.T) {
	good := textLog(codec.Zstd, 300, 30)
	part := rewrite.Partition{Policy: rewrite.Policy{Peer: onlyGzip}, KeepLeading: true}
	part.Records = slices.Concat(good, batchtest.Damaged(batchtest.V2(codec.Zstd, batchtest.Text(9000, 5))), batchtest.V2(codec.Zstd, batchtest.Text(9005, 5)))
	res := run(t, rewriter.ShareFetch, noLimit, part).Results[0]
	if batchtest.Equal(t, batchtest.Records(t, res.Records()), batchtest.Text(0, 9000)); res.Err == nil || res.Err.Offset != 9000 || res.In != len(good) {
		t.Errorf("error %v after %d bytes, want one at offset 9000 after %d", res.Err, res.In, len(good))
	}
}

func TestABatchWithAHoleAndTheNextShareTheConsumersLimit(t *testing.T) {
	const limit = 100_000
	holed := batchtest.V2(codec.Zstd, []batchtest.Record{{Value: make([]byte, 1<<20)}, {Offset: 2}})
	next := batchtest.V2(codec.Zstd, []batchtest.Record{{Offset: 3, Value: batchtest.Noise(rand.New(rand.NewPCG(1, 1)), 70_000)}})
	part := rewrite.Partition{Records: slices.Concat(holed, next), Policy: rewrite.Policy{Target: to(codec.Snappy)}, MaxBatchBytes: limit}
	if res := run(t, rewriter.Fetch, limit, part).Results[0]; res.Out > limit || res.In != len(part.Records) {
		t.Errorf("%d of %d bytes became %d", res.In, len(part.Records), res.Out)
	}
}
