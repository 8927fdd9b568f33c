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
	produce(context.Context, []*kgo.Record) error
	// poll returns the next records, if any.
	poll(context.Context) ([]*kgo.Record, error)
	// carried returns the part of a record that the client's format holds.
	carried(*kgo.Record) *kgo.Record
	close() error
}

func connect(ctx context.Context, address string, s stream) (client, error) {
	if s.old {
		return dialOldClient(ctx, address, s.topic())
	}
	return newCurrentClient(address, s)
}

// roundTrip produces sent, and checks that exactly that comes back.
func roundTrip(ctx context.Context, c client, sent []*kgo.Record) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := c.produce(ctx, sent); err != nil {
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
		if want, got := describe(c.carried(record)), describe(got[i]); got != want {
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

func newCurrentClient(address string, s stream) (client, error) {
	compression := map[codec.Codec]kgo.CompressionCodec{
		codec.None:   kgo.NoCompression(),
		codec.Gzip:   kgo.GzipCompression(),
		codec.Snappy: kgo.SnappyCompression(),
		codec.LZ4:    kgo.Lz4Compression(),
		codec.Zstd:   kgo.ZstdCompression(),
	}
	kafka, err := kgo.NewClient(
		kgo.SeedBrokers(address),
		kgo.DefaultProduceTopic(s.topic()),
		kgo.ProducerBatchCompression(compression[s.sent]),
		kgo.ProducerBatchMaxBytes(64<<10),
		kgo.ManualFlushing(), // batches, and so sizes, do not depend on timing
		kgo.ConsumeTopics(s.topic()),
		kgo.FetchMaxWait(500*time.Millisecond),
		kgo.DisableClientMetrics(),
	)
	if err != nil {
		return nil, err
	}
	if s.singly {
		return currentClient{kafka, 1}, nil
	}
	return currentClient{kafka, recordsPerRound}, nil
}

func (c currentClient) produce(ctx context.Context, records []*kgo.Record) error {
	for some := range slices.Chunk(records, c.batchRecords) {
		if err := c.flush(ctx, some); err != nil {
			return err
		}
	}
	return nil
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

func (currentClient) carried(r *kgo.Record) *kgo.Record { return r }

func (c currentClient) close() error {
	c.kafka.Close()
	return nil
}
