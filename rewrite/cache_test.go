package rewrite_test

import (
	"bytes"
	"math/rand/v2"
	"reflect"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/batchtest"
	"kproxy/rewrite"
)

func caching(bytes int) *rewrite.Rewriter {
	return rewrite.New(rewrite.Limits{MaxDecompressedBytes: 4 << 20, MaxBatchBytes: 1 << 20, CacheBytes: bytes})
}

// sameAsUncached returns the tally of a fetch that the cache must not have changed.
func sameAsUncached(t testing.TB, cached *rewrite.Rewriter, part rewrite.Partition) rewrite.Tally {
	t.Helper()
	got, want := run(t, cached.Fetch, noLimit, part), run(t, rewriter.Fetch, noLimit, part)
	if !reflect.DeepEqual(got.Results, want.Results) || got.Tally.Shortfall != want.Tally.Shortfall || !slices.Equal(got.Tally.Out, want.Tally.Out) {
		t.Errorf("%+v from offset %d within %d: the cache changed the result", part.Policy, part.Offset, part.MaxBytes)
	}
	return got.Tally
}

func TestTheCacheChangesNoResultWhoeverAskedBefore(t *testing.T) {
	rng := rand.New(rand.NewPCG(8, 8))
	headed := batchtest.Text(30, 10)
	headed[3].Headers = []kmsg.Header{{Key: "trace"}}
	noise := []batchtest.Record{{Offset: 50, Value: batchtest.Noise(rng, 500)}}
	log := slices.Concat(
		encode(1, codec.None, batchtest.Text(0, 10)), encode(1, codec.Snappy, batchtest.Text(10, 10)), encode(2, codec.Zstd, batchtest.Text(20, 10)),
		encode(2, codec.LZ4, headed), encode(2, codec.LZ4, batchtest.Text(40, 10)), encode(2, codec.None, noise), batchtest.Marker(51, 1),
		batchtest.Damaged(encode(2, codec.Zstd, batchtest.Text(52, 10))))
	cached, hits := caching(1<<20), 0
	for range 1500 {
		policy := rewrite.Policy{
			Target: rewrite.Target{Recompress: rng.IntN(3) > 0, Codec: batchtest.Codecs[rng.IntN(5)], Format: rewrite.Format(rng.IntN(4))},
			Peer:   []rewrite.Peer{{}, onlyV0, upToV1, onlyGzip}[rng.IntN(4)],
		}
		if policy.Target.Codec == codec.Gzip {
			policy.Target.Level = 1 + 8*rng.IntN(2)
		}
		part := rewrite.Partition{Records: log, Policy: policy, Offset: int64(rng.IntN(2) * rng.IntN(55)), MaxBytes: rng.IntN(2) * rng.IntN(3000)}
		if skip := rng.IntN(4); skip > 0 { // so that each kind of batch leads, and may be cut
			batches := batchtest.Batches(t, log[:len(log)-len(encode(2, codec.Zstd, batchtest.Text(52, 10)))])
			one := batches[10+rng.IntN(len(batches)-10)]
			if len(one.Records) > 0 && one.Magic == 2 {
				part.Records = encode(2, one.Codec, one.Records)
				part.MaxBytes = rng.IntN(2) * (len(part.Records) + rng.IntN(50))
			}
		}
		hits += sameAsUncached(t, cached, part).CacheHits
	}
	if hits < 500 {
		t.Errorf("only %d hits", hits)
	}
}

func TestTheCacheTellsBatchesApartByEveryByte(t *testing.T) {
	cached, batch := caching(8<<20), encode(2, codec.Gzip, batchtest.Text(0, 10))
	part := func(b []byte) rewrite.Partition {
		return rewrite.Partition{Records: b, Policy: rewrite.Policy{Target: to(codec.Zstd)}}
	}
	sameAsUncached(t, cached, part(batch))
	if tally := sameAsUncached(t, cached, part(batch)); tally.CacheHits != 1 || len(tally.Work) != 0 {
		t.Fatalf("a second consumer cost %+v", tally.Work)
	}
	for i := range batch { // the offset and the leader epoch, which no checksum covers, too
		other := bytes.Clone(batch)
		other[i] ^= 1
		if sameAsUncached(t, cached, part(other)).CacheHits != 0 {
			t.Errorf("byte %d is not part of the key", i)
		}
	}
	if out := run(t, cached.Produce, noLimit, part(batch)); out.Tally.CacheHits+out.Tally.CacheMisses != 0 {
		t.Error("a producer's batch was looked up")
	}
}

func TestTheCacheKeepsToItsSizeAndEmptiesWhenUnused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cached := caching(32 << 10)
		isKept := func(offset int64) bool {
			batch := encode(2, codec.None, batchtest.Text(offset, 100))
			return sameAsUncached(t, cached, rewrite.Partition{Records: batch, Policy: rewrite.Policy{Target: to(codec.Snappy)}}).CacheHits == 1
		}
		for offset := range int64(100) {
			isKept(offset)
			isKept(offset) // for a second group
		}
		if !isKept(99) || isKept(50) {
			t.Error("the cache does not hold just the latest batches")
		}
		time.Sleep(time.Minute)
		if isKept(99) {
			t.Error("an unused cache keeps its batches")
		}
	})
}

func TestTheCacheRestsForALoneGroupAndWakesForASecond(t *testing.T) {
	cached := caching(1 << 20)
	// read has each group read each batch in turn.
	read := func(first, end int64, groups int) (hits, misses int) {
		for offset := first; offset < end; offset++ {
			part := rewrite.Partition{Records: encode(2, codec.None, batchtest.Text(offset, 10)), Policy: rewrite.Policy{Target: to(codec.Snappy)}}
			for range groups {
				tally := sameAsUncached(t, cached, part)
				hits, misses = hits+tally.CacheHits, misses+tally.CacheMisses
			}
		}
		return hits, misses
	}
	read(0, 1000, 1)
	if _, misses := read(1000, 2000, 1); misses == 0 || misses > 100 {
		t.Errorf("%d of a lone group's 1,000 batches were hashed", misses)
	}
	if hits, _ := read(2000, 3000, 2); hits < 800 {
		t.Errorf("%d of a second group's 1,000 batches were hits", hits)
	}
}

// stuckMemory blocks its first caller.
type stuckMemory struct{ entered, resume chan struct{} }

func (m stuckMemory) Alloc(n int) ([]byte, error) {
	select {
	case m.entered <- struct{}{}:
		<-m.resume
	case <-m.resume:
	}
	return make([]byte, 0, n), nil
}

func (stuckMemory) Free([]byte) {}

func TestConsumersShareWorkUnderWayButNeverWaitLongForIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cached := caching(1 << 20)
		part := rewrite.Partition{Records: encode(2, codec.None, batchtest.Text(0, 100)), Policy: rewrite.Policy{Target: to(codec.Snappy)}}
		stuck := stuckMemory{make(chan struct{}), make(chan struct{})}
		var all sync.WaitGroup
		all.Go(func() { _, _ = cached.Fetch(stuck, []rewrite.Partition{part}, noLimit) })
		<-stuck.entered
		if sameAsUncached(t, cached, part).CacheMisses != 1 {
			t.Error("no miss while the first consumer waits for memory")
		}
		all.Go(func() {
			if sameAsUncached(t, cached, part).CacheHits != 1 {
				t.Error("work that was under way was done again")
			}
		})
		synctest.Wait()
		close(stuck.resume)
		all.Wait()
	})
}
