//go:build e2e

package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
)

var fetchRules = []rule{
	"", "codec: none", "codec: gzip", "codec: snappy", "codec: lz4", "codec: zstd", "codec: auto", "accept: [snappy]", "accept: []",
	"merge: all", "merge: same_producer, codec: gzip", "merge: all, codec: zstd", "format: v2, codec: zstd", "format: v1", "format: v0, codec: gzip, merge: all",
}

// oddLog has holes and emptied batches from the broker's own cleaner, and then
// every codec, padding, records that do not shrink, and transactions of both outcomes.
func oddLog(t *testing.T, cluster *kafka.Cluster, rng *rand.Rand, cleaned batch.Codec) *kafka.Partition {
	t.Helper()
	// With times that lie ahead, no marker closes the last segment.
	p, start := cluster.CreateTopic(t, compactingTopic)[0], time.Now().Add(30*time.Minute)
	keys := make([][]int, 8)
	for i := range keys {
		for range 1 + rng.IntN(6) {
			keys[i] = append(keys[i], rng.IntN(14))
		}
	}
	compact(t, cluster, p, cleaned, start, keys...)

	conn := kafka.Dial(t, cluster.Addr())
	next := func() batch.Batch { // in the open segment, which the cleaner leaves alone
		records := batch.Random(rng, 1+rng.IntN(6), start.Add(10*time.Minute))
		for i := range records {
			records[i].Key = fmt.Append(nil, rng.Uint64())
		}
		if rng.IntN(3) == 0 {
			records, records[0].Value = records[:1], nil
		}
		return batch.New(batch.V2, oneOf(rng, cleaned, cleaned, oneOf(rng, batch.Codecs...)), records)
	}
	for range 4 {
		p.Append(t, next(), next(), next())
		p.Abort(t, next(), next())
		conn.MustProduce(9, p, oddity{pack: followedBy(asGzip, zeros(5)...)}.encode(next()))
		p.Commit(t, next(), next())
	}
	p.Append(t, next())
	return p
}

// reading is one consumer's way through a log.
type reading struct {
	version  int16
	from     int64
	maxBytes int32
	// committed is 1 for read_committed.
	committed int8
}

// read returns all that a consumer is shown, having given check each reply.
func (r reading) read(t *testing.T, conn *kafka.Conn, p *kafka.Partition, check func([]batch.Batch, map[int64]bool)) (shown []batch.Record) {
	t.Helper()
	for offset := r.from; ; {
		req := kafka.FetchRequest(r.version, p, offset)
		req.MaxBytes, req.IsolationLevel = r.maxBytes, r.committed
		answer := kafka.Do[*kmsg.FetchResponse](conn, req).Topics[0].Partitions[0]
		if offset >= answer.HighWatermark {
			return shown
		}
		batches := kafka.Batches(t, answer)
		if len(batches) == 0 || batches[len(batches)-1].LastOffset < offset {
			t.Fatalf("%+v is stuck at offset %d", r, offset)
		}
		aborted := abortedIn(batches, answer.AbortedTransactions)
		for _, b := range batches {
			if b.Flags&batch.Control == 0 && !aborted[b.LastOffset] {
				shown = append(shown, recordsFrom(offset, b.Records)...)
			}
			offset = max(offset, b.LastOffset+1)
		}
		check(batches, aborted)
	}
}

// abortedIn returns the last offsets of the batches that read_committed hides.
func abortedIn(batches []batch.Batch, listed []kmsg.FetchResponseTopicPartitionAbortedTransaction) map[int64]bool {
	aborted := map[int64]bool{}
	for _, a := range listed { // Each producer here has one transaction.
		for _, b := range batches {
			if b.Format == batch.V2 && b.Producer.ID == a.ProducerID {
				aborted[b.LastOffset] = true
			}
		}
	}
	return aborted
}

// misread lists the shapes in a reply that some consumer gets wrong, each with its offset.
func misread(batches []batch.Batch, aborted map[int64]bool) (shapes []string) {
	plain := false
	for _, b := range batches {
		plain = plain || b.Format < batch.V2 && b.Codec == batch.None
		if b.Codec == batch.None {
			continue
		}
		first, last := b.Records[0].Offset, b.Records[len(b.Records)-1].Offset
		switch {
		case aborted[b.LastOffset]:
			shapes = append(shapes, fmt.Sprint("compressed and aborted at ", first))
		case last < b.LastOffset:
			shapes = append(shapes, fmt.Sprint("compressed with a hole after ", last))
		case b.Format == batch.V1 && last-first >= int64(len(b.Records)):
			shapes = append(shapes, fmt.Sprint("a wrapper over a gap, up to ", last))
		}
		if b.Format < batch.V2 && plain {
			shapes = append(shapes, "a wrapper after a plain message")
		}
	}
	return shapes
}

func TestNoFetchRuleChangesWhatAConsumerIsShown(t *testing.T) {
	t.Parallel()
	for name, cluster := range map[string]func(testing.TB) *kafka.Cluster{"3.9": kafka391, "4": oneBroker} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster, rng := cluster(t), rand.New(rand.NewPCG(rulesSeed, 4))
			direct := kafka.Dial(t, cluster.Addr())
			proxy, conns := ruledConns(t, cluster.Addr(), "fetch", fetchRules)
			versions := []int16{4, 9, 11, 12, 16}
			if name == "4" { // Kafka 3.9 converts by itself, and with faults of its own.
				versions = append(versions, 0, 2, 3)
			}
			for _, cleaned := range []batch.Codec{batch.None, batch.Gzip} {
				p := oddLog(t, cluster, rng, cleaned)
				for _, version := range versions {
					for _, r := range []reading{{version, 0, 1 << 20, 0}, {version, rng.Int64N(40), 1 << (10 + rng.IntN(5)), 0}, {version, rng.Int64N(40), 1 << 20, 1}} {
						if version < 4 {
							r.committed = 0
						}
						wantSameUnderEveryRule(t, direct, conns, p, r)
					}
				}
			}
			proxy.AwaitAtLeast(t, "kproxy_rewrite_skipped_total reason=compatibility", 1)
			wantEqual(t, "errors", proxy.Metric(t, "kproxy_rewrite_errors_total"), 0)
		})
	}
}

func TestNoFetchRuleChangesWhatAConsumerIsShownOfAnOldLog(t *testing.T) {
	t.Parallel()
	broker, rng, start := kafka0102(t), rand.New(rand.NewPCG(rulesSeed, 5)), time.Now().Add(-time.Hour)
	direct, p := broker.Dial(t), broker.NewPartition(t)
	for range 20 {
		b := batch.New(batch.V1, oneOf(rng, batch.LegacyCodecs...), batch.Random(rng, 1+rng.IntN(5), start))
		direct.MustProduce(2, p.Partition, oneOf(rng, oddity{}, oddity{}, oddity{pack: followedBy(asGzip, zeros(5)...)}).encode(b))
	}
	_, conns := ruledConns(t, broker.Addr, "fetch", fetchRules)
	for _, version := range []int16{0, 2, 3, 6} {
		r := reading{version: version, from: rng.Int64N(10), maxBytes: 1 << (12 + rng.IntN(8))}
		want := reading{version: 3, from: r.from, maxBytes: 1 << 20}.read(t, direct, p.Partition, func([]batch.Batch, map[int64]bool) {})
		for _, under := range fetchRules {
			format := min(under.format(), formatFor(kmsg.Fetch, version))
			got := r.read(t, conns[under], p.Partition, func([]batch.Batch, map[int64]bool) {})
			wantRecords(t, fmt.Sprintf("%+v under {%s}", r, under), format.Keep(got), format.Keep(want))
		}
	}
}

// wantSameUnderEveryRule holds the records to those that a current consumer gets
// directly, and the shapes to those that this one gets with no rule.
func wantSameUnderEveryRule(t *testing.T, direct *kafka.Conn, conns map[rule]*kafka.Conn, p *kafka.Partition, r reading) {
	t.Helper()
	want := reading{11, r.from, 1 << 20, r.committed}.read(t, direct, p, func([]batch.Batch, map[int64]bool) {})
	var withNoRule []string
	reading{r.version, 0, 1 << 20, r.committed}.read(t, conns[""], p, func(batches []batch.Batch, aborted map[int64]bool) {
		withNoRule = append(withNoRule, misread(batches, aborted)...)
	})
	for _, under := range fetchRules {
		what, format := fmt.Sprintf("%+v under {%s}", r, under), formatFor(kmsg.Fetch, r.version)
		got := r.read(t, conns[under], p, func(batches []batch.Batch, aborted map[int64]bool) {
			for _, shape := range misread(batches, aborted) {
				if !slices.Contains(withNoRule, shape) {
					t.Errorf("%s: %s", what, shape)
				}
			}
		})
		if r.committed == 0 && r.version < 12 { // where a rule may downgrade
			format = min(format, under.format())
			got = format.Keep(got)
		}
		wantRecords(t, what, got, format.Keep(want))
	}
}
