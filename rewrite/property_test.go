package rewrite_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/batchtest"
	"kproxy/rewrite"
)

func randomBytes(rng *rand.Rand) []byte {
	switch rng.IntN(8) {
	case 0:
		return nil
	case 1:
		return []byte{}
	case 2:
		return batchtest.Noise(rng, rng.IntN(300))
	case 3:
		return bytes.Repeat([]byte("long "), rng.IntN(1500))
	default:
		return fmt.Appendf(nil, "field %d of some text that repeats", rng.IntN(50))
	}
}

// randomRecords begins at or after first, and leaves gaps if asked to.
func randomRecords(rng *rand.Rand, first int64, gaps bool) []batchtest.Record {
	records := make([]batchtest.Record, 1+rng.IntN(25))
	for i := range records {
		if gaps {
			first += rng.Int64N(3)
		}
		r := batchtest.Record{Offset: first, Timestamp: 1e12 + rng.Int64N(1e10), Key: randomBytes(rng), Value: randomBytes(rng)}
		if rng.IntN(10) == 0 {
			r.Timestamp = -1
		}
		for range rng.IntN(4) / 2 {
			r.Headers = append(r.Headers, kmsg.Header{Key: "trace", Value: randomBytes(rng)})
		}
		records[i], first = r, first+1
	}
	return records
}

func randomShape(rng *rand.Rand) (int8, codec.Codec) {
	magic := int8(rng.IntN(3))
	if magic == 2 {
		return magic, batchtest.Codecs[rng.IntN(5)]
	}
	return magic, batchtest.Codecs[rng.IntN(4)]
}

// randomLog mixes formats, codecs, gaps, markers, emptied batches and append times.
func randomLog(rng *rand.Rand, n int) (batches [][]byte, records []batchtest.Record) {
	next := int64(rng.IntN(3))
	for range n {
		magic, c := randomShape(rng)
		recs := randomRecords(rng, next, true)
		next = recs[len(recs)-1].Offset + 1
		switch kind := rng.IntN(8); {
		case kind == 0:
			batches = append(batches, batchtest.Marker(next-1, 7))
			continue
		case kind == 1:
			batches = append(batches, batchtest.Emptied(recs[0].Offset, next-1))
			continue
		case kind == 2 && magic == 2:
			batches = append(batches, batchtest.V2(c, recs, func(b *kmsg.RecordBatch) {
				b.Attributes |= batchtest.LogAppendTime
				b.MaxTimestamp, b.LastOffsetDelta = 2e12, b.LastOffsetDelta+2
			}))
			next += 2
		case kind == 2:
			for i := range recs {
				recs[i].Timestamp, recs[i].LogAppendTime = 2e12+int64(i/5), true
			}
			fallthrough
		default:
			batches = append(batches, encode(magic, c, recs))
		}
		decoded, err := batchtest.Decode(batches[len(batches)-1])
		if err != nil {
			panic(err)
		}
		for _, b := range decoded {
			records = append(records, b.Records...)
		}
	}
	return batches, records
}

func TestProducedRecordsSurviveAnyChainOfCodecAndFormat(t *testing.T) {
	for seed := range uint64(150) {
		rng := rand.New(rand.NewPCG(seed, 1))
		magic, c := randomShape(rng)
		want := batchtest.InFormat(magic, randomRecords(rng, 0, false))
		set := encode(magic, c, want)
		for range 6 {
			magic, c = randomShape(rng)
			res, _ := produce(t, set, rewrite.Policy{Target: rewrite.Target{Recompress: true, Codec: c, Format: format(magic)}})
			set, want = res.Records(), batchtest.InFormat(magic, want)
			if got := batchtest.Batches(t, set)[0]; got.Magic != magic || got.Codec != c && got.Codec != codec.None {
				t.Fatalf("seed %d: got v%d in %v, want v%d in %v", seed, got.Magic, got.Codec, magic, c)
			}
			batchtest.Equal(t, batchtest.Records(t, set), want)
		}
	}
}

func TestFetchedRecordsSurviveAnyChainOfCodecAndFormat(t *testing.T) {
	for seed := range uint64(60) {
		rng := rand.New(rand.NewPCG(seed, 2))
		batches, want := randomLog(rng, 12)
		set := slices.Concat(batches...)
		for range 4 {
			magic, c := randomShape(rng)
			res, _ := fetch(t, set, rewrite.Policy{Target: rewrite.Target{Recompress: rng.IntN(4) > 0, Codec: c, Format: format(magic)}})
			set, want = res.Records(), batchtest.InFormat(magic, want)
			batchtest.Equal(t, batchtest.Records(t, set), want)
		}
	}
}

// A consumer of several partitions, with any limits, gets every record once and
// in order, and no reply passes a limit by more than its first batch.
func TestTrimmedFetchesLoseNothing(t *testing.T) {
	for seed := range uint64(30) {
		rng := rand.New(rand.NewPCG(seed, 3))
		peer := []rewrite.Peer{onlyV0, upToV1, {Accept: []codec.Codec{}}}[rng.IntN(3)]
		magic := map[rewrite.Format]int8{rewrite.V0: 0, rewrite.V1: 1, rewrite.AnyFormat: 2}[peer.MaxFormat]
		maxBytes, partitionMax := 1<<(10+rng.IntN(10)), rng.IntN(2)<<(10+rng.IntN(7))

		consumers := make([]*consumer, 3)
		for i := range consumers {
			consumers[i] = &consumer{}
			consumers[i].log, consumers[i].want = randomLog(rng, 25)
		}
		for turn := 0; slices.ContainsFunc(consumers, func(c *consumer) bool { return len(c.got) < len(c.want) }); turn++ {
			if turn > 2000 {
				t.Fatalf("seed %d: no progress", seed)
			}
			consumers = append(consumers[1:], consumers[0])
			parts, input := make([]rewrite.Partition, len(consumers)), 0
			for i, c := range consumers {
				parts[i] = rewrite.Partition{Records: c.read(t, maxBytes/3), Policy: rewrite.Policy{Peer: peer}, Offset: c.position, MaxBytes: partitionMax}
				input += len(parts[i].Records)
			}
			total, batches := 0, 0
			for i, res := range run(t, rewriter.Fetch, maxBytes, parts...).Results {
				if res.Err != nil {
					t.Fatalf("seed %d: %v", seed, res.Err)
				}
				total += len(res.Records())
				batches += consumers[i].take(t, res)
			}
			if total > max(maxBytes, input) && batches > 1 {
				t.Fatalf("seed %d: %d bytes from %d batches, where the limit is %d", seed, total, batches, maxBytes)
			}
		}
		for _, c := range consumers {
			batchtest.Equal(t, c.got, batchtest.InFormat(magic, c.want))
		}
	}
}

type consumer struct {
	log       [][]byte
	want, got []batchtest.Record
	position  int64
}

func lastOffset(b batchtest.Batch) int64 {
	if b.Magic == 2 {
		return b.Header.FirstOffset + int64(b.Header.LastOffsetDelta)
	}
	return b.Records[len(b.Records)-1].Offset
}

// read plays the broker: the batch that holds the position, and more up to n bytes.
func (c *consumer) read(t *testing.T, n int) (set []byte) {
	for len(c.log) > 0 && lastOffset(batchtest.Batches(t, c.log[0])[0]) < c.position {
		first := batchtest.Batches(t, c.log[0])[0]
		if c.log[0] = c.log[0][len(first.Bytes):]; len(c.log[0]) == 0 {
			c.log = c.log[1:]
		}
	}
	for _, b := range c.log {
		if len(set) > 0 && len(set)+len(b) > n {
			break
		}
		set = append(set, b...)
	}
	return set
}

// take plays the client, and returns how many of the stored batches it was given.
func (c *consumer) take(t *testing.T, res rewrite.Result) (stored int) {
	for _, b := range batchtest.Batches(t, res.Records()) {
		for _, r := range b.Records {
			if r.Offset >= c.position && b.Header.Attributes&batchtest.Control == 0 {
				c.got = append(c.got, r)
			}
		}
		c.position = max(c.position, lastOffset(b)+1)
	}
	c.position = max(c.position, res.Resume)
	if res.Out == 0 {
		return 0
	}
	taken := 0
	for _, b := range c.log {
		if taken < res.In && len(batchtest.Records(t, b)) > 0 {
			stored++
		}
		taken += len(b)
	}
	return stored
}
