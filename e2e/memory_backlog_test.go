//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/client"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/suite"
)

const (
	megabyte = 1e6
	// smallBudget must keep kproxy's RSS within rssCeiling.
	smallBudget = "limits: {memory: 64MiB}\n"
	rssCeiling  = 200 * megabyte
)

// backlog is a topic of zstd batches that expand about sevenfold, as logs do.
type backlog struct {
	partitions []*kafka.Partition
	// records are those of each partition.
	records []batch.Record
}

func newBacklog(t *testing.T, partitions, bytesInEach int) backlog {
	t.Helper()
	const recordSize, batchSize = 1000, 250
	b := backlog{partitions: oneBroker(t).CreateTopic(t, kafka.TopicSpec{Replicas: slices.Repeat([][]int32{{1}}, partitions)})}
	rng, now := rand.New(rand.NewPCG(1, 1)), time.Now().UnixMilli()
	for i := range int64(bytesInEach / recordSize) {
		var value []byte
		for len(value) < recordSize {
			value = fmt.Appendf(value, `{"sensor":%d,"state":"fine","reading":%d}`, rng.IntN(1000), rng.IntN(100_000))
		}
		b.records = append(b.records, batch.Record{Offset: i, Timestamp: now + i, Key: fmt.Append(nil, i), Value: value[:recordSize]})
	}
	var batches []batch.Batch
	for records := range slices.Chunk(b.records, batchSize) {
		batches = append(batches, batch.New(batch.V2, batch.Zstd, records))
	}
	for _, p := range b.partitions {
		p.Append(t, batches...)
	}
	return b
}

// catchUp has consumers with franz-go's default fetch sizes, which are Java's, all read the whole backlog at once.
func (b backlog) catchUp(t *testing.T, proxy *kproxy.Proxy, consumers int, options ...kgo.Opt) {
	t.Helper()
	// They share a few cores, so together they get longer than one would.
	ctx, cancel := context.WithTimeout(t.Context(), 5*suite.Patience)
	defer cancel()
	options = append(options, kgo.SeedBrokers(proxy.Addr.String()), kgo.ConsumeTopics(b.partitions[0].Topic),
		kgo.RequestTimeoutOverhead(suite.Patience))
	failure := make(chan error, consumers)
	var all sync.WaitGroup
	for range consumers {
		all.Go(func() {
			if err := b.read(ctx, options); err != nil {
				failure <- err
				cancel()
			}
		})
	}
	all.Wait()
	if len(failure) > 0 {
		t.Fatal(<-failure)
	}
}

// read checks records as they come, since all consumers' together would fill the machine.
func (b backlog) read(ctx context.Context, options []kgo.Opt) error {
	consumer, err := kgo.NewClient(options...)
	if err != nil {
		return err
	}
	defer consumer.Close()
	next := make([]int, len(b.partitions))
	for slices.Min(next) < len(b.records) {
		fetches := consumer.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("at offsets %v of %d: %w", next, len(b.records), err)
		}
		for r := range fetches.RecordsAll() {
			i := next[r.Partition]
			if got := client.FromFranz(r); i == len(b.records) || !got.Equal(b.records[i]) {
				return fmt.Errorf("partition %d: record %d is not %v", r.Partition, i, got)
			}
			next[r.Partition]++
		}
	}
	return nil
}

// size is the least that one consumer gets, once expanded.
func (b backlog) size() int { return len(b.partitions) * len(b.records) * len(b.records[0].Value) }

func wantPeakRSS(t *testing.T, proxy *kproxy.Proxy, most int) {
	t.Helper()
	peak := proxy.PeakRSS(t)
	t.Logf("peak RSS %d MB", peak/megabyte)
	if peak > most {
		t.Errorf("peak RSS is %d MB, want at most %d MB", peak/megabyte, most/megabyte)
	}
}

// wantBudgetReached shows that the load was enough to test the limit.
func wantBudgetReached(t *testing.T, proxy *kproxy.Proxy) {
	t.Helper()
	if proxy.Metric(t, "kproxy_memory_wait_seconds_total") == 0 {
		t.Error("no frame waited for memory")
	}
}
