package demo

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"kproxy/codec"
)

// A client writes to the one partition of its topic and reads it back.
type client interface {
	// produce returns what must come back, in order.
	produce(context.Context, []*kgo.Record) ([]*kgo.Record, error)
	// poll returns the next records, if any.
	poll(context.Context) ([]*kgo.Record, error)
	close() error
}

func connect(ctx context.Context, address string, s stream) (client, error) {
	switch s.kind {
	case old:
		return dialOldClient(ctx, address, s.topic())
	case crowded:
		return newCrowd(address, s)
	default:
		return newCurrentClient(address, s)
	}
}

// roundTrip produces records, and checks that exactly those come back.
func roundTrip(ctx context.Context, c client, records []*kgo.Record) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	sent, err := c.produce(ctx, records)
	if err != nil {
		return fmt.Errorf("producing: %w", err)
	}
	var got []*kgo.Record
	for len(got) < len(sent) {
		more, err := c.poll(ctx)
		if err != nil {
			return fmt.Errorf("%d of %d records came back: %w", len(got), len(sent), err)
		}
		got = append(got, more...)
	}
	if len(got) > len(sent) {
		return fmt.Errorf("%d records came back for %d sent", len(got), len(sent))
	}
	for i, record := range sent {
		if want, got := describe(record), describe(got[i]); got != want {
			return fmt.Errorf("a record came back changed\n  sent: %s\n  got:  %s", want, got)
		}
	}
	return nil
}

// describe spells out everything about a record that kproxy must keep.
func describe(r *kgo.Record) string {
	return fmt.Sprintf("offset %d, time %d, key %q, value %q, headers %q", r.Offset, r.Timestamp.UnixMilli(), r.Key, r.Value, r.Headers)
}

// A currentClient is franz-go, idempotent and at its newest versions.
type currentClient struct {
	kafka *kgo.Client
	// batchRecords is the most that it sends in one batch.
	batchRecords int
}

func clientOptions(address string, s stream) []kgo.Opt {
	compression := map[codec.Codec]kgo.CompressionCodec{
		codec.None:   kgo.NoCompression(),
		codec.Gzip:   kgo.GzipCompression(),
		codec.Snappy: kgo.SnappyCompression(),
		codec.LZ4:    kgo.Lz4Compression(),
		codec.Zstd:   kgo.ZstdCompression(),
	}
	return []kgo.Opt{
		kgo.SeedBrokers(address),
		kgo.DefaultProduceTopic(s.topic()),
		kgo.ProducerBatchCompression(compression[s.sent]),
		kgo.DisableClientMetrics(),
	}
}

func newCurrentClient(address string, s stream) (client, error) {
	kafka, err := kgo.NewClient(append(clientOptions(address, s),
		kgo.ProducerBatchMaxBytes(64<<10),
		kgo.ManualFlushing(), // batches, and so sizes, do not depend on timing
		kgo.ConsumeTopics(s.topic()),
		kgo.FetchMaxWait(500*time.Millisecond),
	)...)
	if err != nil {
		return nil, err
	}
	if s.kind == single {
		return currentClient{kafka, 1}, nil
	}
	return currentClient{kafka, recordsPerRound}, nil
}

func (c currentClient) produce(ctx context.Context, records []*kgo.Record) ([]*kgo.Record, error) {
	for some := range slices.Chunk(records, c.batchRecords) {
		if err := c.flush(ctx, some); err != nil {
			return nil, err
		}
	}
	return records, nil
}

func (c currentClient) flush(ctx context.Context, records []*kgo.Record) error {
	results := kgo.AbortingFirstErrPromise(c.kafka)
	for _, r := range records {
		// A copy, because kgo writes to the records that it is given.
		c.kafka.Produce(ctx, new(*r), results.Promise())
	}
	if err := c.kafka.Flush(ctx); err != nil {
		return err
	}
	return results.Err()
}

func (c currentClient) poll(ctx context.Context) ([]*kgo.Record, error) {
	fetches := c.kafka.PollFetches(ctx)
	return fetches.Records(), fetches.Err()
}

func (c currentClient) close() error {
	c.kafka.Close()
	return nil
}
