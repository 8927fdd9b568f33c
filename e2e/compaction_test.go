//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/client"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/suite"
)

func TestRecompressionKeepsTheGapsOfACompactedLog(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	p := compactedPartition(t, cluster)
	stored := p.Stored(t)
	wantEqual(t, "records in the emptied batch", len(stored[1].Records), 0)
	wantEqual(t, "flags of the batch with a tombstone", stored[0].Flags, batch.DeleteHorizon)
	proxy := kproxy.Start(t, cluster.Addr(), `rules: [{fetch: {codec: zstd}}]`)

	fetched := kafka.Dial(t, proxy.Addr).ReadLog(12, p)
	wantEqual(t, "batches", len(fetched), len(stored))
	for i, b := range stored {
		what := fmt.Sprint("batch ", i)
		wantEqual(t, what, fetched[i].Envelope, b.Envelope)
		if n := len(b.Records); n == 0 || b.Records[n-1].Offset < b.LastOffset {
			wantUntouched(t, what, fetched[i:i+1], stored[i:i+1])
		} else {
			wantBatches(t, what, fetched[i:i+1], batch.V2, batch.Zstd, b.Records)
		}
	}

	records := batch.Records(stored)
	forEach(t, mainClients, func(t *testing.T, c client.Client) {
		wantRecords(t, "consumed", c.Consume(t, client.Config{Bootstrap: proxy.Addr, Topic: p.Topic}, len(records)), records)
	})
}

// compactedPartition has the broker's own cleaner take the first, a middle and
// the last record from one batch, and every record from the next.
func compactedPartition(t *testing.T, cluster *kafka.Cluster) *kafka.Partition {
	t.Helper()
	const segmentAge = time.Minute
	p := cluster.CreateTopic(t, kafka.TopicSpec{Settings: map[string]string{
		"cleanup.policy":            "compact",
		"min.cleanable.dirty.ratio": "0",
		"segment.ms":                fmt.Sprint(segmentAge.Milliseconds()),
	}})[0]

	// keyed gives a record to each letter. A capital is a tombstone.
	keyed := func(keys string, delay time.Duration) batch.Batch {
		var records []batch.Record
		for _, key := range []byte(keys) {
			r := batch.Sample(1)[0]
			r.Key, r.Timestamp = []byte{key}, r.Timestamp+delay.Milliseconds()
			if key < 'a' {
				r.Value = nil
			}
			records = append(records, r)
		}
		b := batch.New(batch.V2, batch.Gzip, records)
		b.Producer = cluster.NewProducer(t) // The cleaner keeps a producer's last batch, even empty.
		return b
	}
	// Only a closed segment is compacted, and the late batch closes it.
	p.Append(t, keyed("abcDef", 0), keyed("xy", 0), keyed("acfxy", 0), keyed("z", 10*segmentAge))

	want := []int64{1, 3, 4, 8, 9, 10, 11, 12, 13}
	suite.WaitFor(t, func() error {
		var offsets []int64
		for _, r := range batch.Records(p.Stored(t)) {
			offsets = append(offsets, r.Offset)
		}
		if !slices.Equal(offsets, want) {
			return fmt.Errorf("the log has offsets %v, want %v", offsets, want)
		}
		return nil
	})
	return p
}
