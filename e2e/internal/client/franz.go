package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/suite"
)

// Franz is franz-go, which runs inside the test process.
var Franz = Client{Name: "franz-go", open: openFranz}

type franzSession struct {
	client *kgo.Client
	config Config
	sent   *kgo.FirstErrPromise
}

func openFranz(t testing.TB, kind op, config Config) session {
	t.Helper()
	options := franzConsumerOptions(config)
	if kind == opProducer {
		options = franzProducerOptions(config)
	}
	if config.TLS != nil {
		options = append(options, kgo.Dialer(config.TLS.Dial))
	}
	seed := net.JoinHostPort(cmp.Or(config.Host, config.Bootstrap.Addr().String()), fmt.Sprint(config.Bootstrap.Port()))
	client, err := kgo.NewClient(append(options,
		kgo.SeedBrokers(seed), kgo.ClientID(config.ClientID), kgo.MetadataMinAge(100*time.Millisecond))...)
	if err != nil {
		t.Fatal(err)
	}
	return franzSession{client, config, kgo.AbortingFirstErrPromise(client)}.do
}

func franzProducerOptions(config Config) []kgo.Opt {
	codecs := map[batch.Codec]kgo.CompressionCodec{
		batch.None:   kgo.NoCompression(),
		batch.Gzip:   kgo.GzipCompression(),
		batch.Snappy: kgo.SnappyCompression(),
		batch.LZ4:    kgo.Lz4Compression(),
		batch.Zstd:   kgo.ZstdCompression(),
	}
	options := []kgo.Opt{kgo.ProducerBatchCompression(codecs[config.Codec]), kgo.RecordPartitioner(kgo.ManualPartitioner())}
	if !config.Idempotent {
		options = append(options, kgo.DisableIdempotentWrite())
	}
	if config.TransactionalID != "" {
		options = append(options, kgo.TransactionalID(config.TransactionalID))
	}
	return options
}

func franzConsumerOptions(config Config) []kgo.Opt {
	options := []kgo.Opt{kgo.FetchMaxWait(100 * time.Millisecond)}
	if config.ReadCommitted {
		options = append(options, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	}
	switch {
	case config.Group == "":
		start := map[int32]kgo.Offset{config.Partition: kgo.NewOffset().AtStart()}
		return append(options, kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{config.Topic: start}))
	case config.GroupProtocol == Share:
		return append(options, kgo.ConsumeTopics(config.Topic), kgo.ShareGroup(config.Group))
	case config.GroupProtocol == BrokerAssigned:
		options = append(options, kgo.ServerSideBalancer())
	}
	return append(options, kgo.ConsumeTopics(config.Topic), kgo.ConsumerGroup(config.Group), kgo.DisableAutoCommit(),
		kgo.Balancers(kgo.RangeBalancer()), kgo.HeartbeatInterval(200*time.Millisecond))
}

func (s franzSession) do(op op, records []batch.Record) ([]batch.Record, error) {
	ctx, cancel := context.WithTimeout(context.Background(), suite.Patience)
	defer cancel()
	switch op {
	case opSend:
		s.send(records)
		return nil, nil
	case opFlush:
		if err := s.client.Flush(ctx); err != nil {
			return nil, err
		}
		return nil, s.sent.Err()
	case opBegin:
		return nil, s.client.BeginTransaction()
	case opCommit:
		return nil, s.commit(ctx)
	case opAbort:
		return nil, s.client.EndTransaction(ctx, kgo.TryAbort)
	case opPoll:
		return s.poll(ctx)
	case opClose:
		s.client.Close()
		return nil, nil
	default:
		return nil, fmt.Errorf("unknown op %q", op)
	}
}

func (s franzSession) send(records []batch.Record) {
	for _, r := range records {
		s.client.Produce(context.Background(), ToFranz(s.config.Topic, s.config.Partition, r), s.sent.Promise())
	}
}

// ToFranz returns a record for franz-go to produce.
func ToFranz(topic string, partition int32, r batch.Record) *kgo.Record {
	record := &kgo.Record{Topic: topic, Partition: partition, Timestamp: time.UnixMilli(r.Timestamp), Key: r.Key, Value: r.Value}
	for _, h := range r.Headers {
		record.Headers = append(record.Headers, kgo.RecordHeader(h))
	}
	return record
}

func (s franzSession) commit(ctx context.Context) error {
	switch {
	case s.config.TransactionalID != "":
		return s.client.EndTransaction(ctx, kgo.TryCommit)
	case s.config.GroupProtocol == Share:
		s.client.MarkAcks(kgo.AckAccept)
		return s.client.FlushAcks(ctx)
	default:
		return s.client.CommitUncommittedOffsets(ctx)
	}
}

func (s franzSession) poll(ctx context.Context) ([]batch.Record, error) {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
	defer cancel()
	fetches := s.client.PollFetches(ctx)
	if err := fetches.Err(); err != nil && !errors.Is(err, context.DeadlineExceeded) {
		return nil, err
	}
	var records []batch.Record
	for r := range fetches.RecordsAll() {
		records = append(records, FromFranz(r))
	}
	return records, nil
}

// FromFranz returns a record that franz-go has consumed.
func FromFranz(r *kgo.Record) batch.Record {
	record := batch.Record{Offset: r.Offset, Timestamp: r.Timestamp.UnixMilli(), Key: r.Key, Value: r.Value}
	if r.Timestamp.IsZero() {
		record.Timestamp = batch.NoTimestamp
	}
	for _, h := range r.Headers {
		record.Headers = append(record.Headers, batch.Header(h))
	}
	return record
}
