package traffic

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/checker"
	"kproxy/e2e/internal/client"
	"kproxy/e2e/internal/suite"
)

// The consumers' names.
const (
	Franz = "franz-consumer"
	Java  = "java-consumer"
)

// Reading is what one consumer got.
type Reading struct {
	View checker.View

	mu      sync.Mutex
	batches map[batch.Codec]int
}

// Batches returns how many batches came in any of the codecs. Only franz-go tells.
func (r *Reading) Batches(codecs ...batch.Codec) (n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, codec := range codecs {
		n += r.batches[codec]
	}
	return n
}

// OnFetchBatchRead implements kgo.HookFetchBatchRead.
func (r *Reading) OnFetchBatchRead(_ kgo.BrokerMetadata, _ string, _ int32, m kgo.FetchBatchMetrics) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.batches[batch.Codec(m.CompressionType)]++
}

func (r *Reading) complete() bool {
	for partition, records := range r.View {
		if len(records) == 0 || checker.ID(records[len(records)-1]) != lastID(partition) {
			return false
		}
	}
	return true
}

func (tr *Traffic) newReading() *Reading {
	return &Reading{View: make(checker.View, tr.Partitions), batches: map[batch.Codec]int{}}
}

func (tr *Traffic) startConsumer(name string, read func(*Reading)) {
	reading := tr.newReading()
	tr.readings[name] = reading
	tr.advance(name, 0)
	tr.consumers.Go(func() { read(reading) })
}

// ReadFrom reads the whole topic again by another way, in plain text. It is for after Finish.
func (tr *Traffic) ReadFrom(bootstrap netip.AddrPort) *Reading {
	ctx, cancel := context.WithTimeout(tr.ctx, 2*suite.Patience)
	defer cancel()
	reading := tr.newReading()
	tr.readWithFranz(ctx, "reader at "+bootstrap.String(), reading, kgo.SeedBrokers(bootstrap.String()), kgo.Dialer(new(net.Dialer).DialContext))
	return reading
}

func (tr *Traffic) readWithFranz(ctx context.Context, name string, reading *Reading, route ...kgo.Opt) {
	c := tr.franz(name, append(route, kgo.ConsumeTopics(tr.Topic), kgo.WithHooks(reading),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(500*time.Millisecond), alwaysRetry)...)
	defer c.Close()
	for !reading.complete() {
		fetches := c.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			tr.fail(name, err)
			return
		}
		for r := range fetches.RecordsAll() {
			reading.View[r.Partition] = append(reading.View[r.Partition], client.FromFranz(r))
		}
		tr.advance(name, fetches.NumRecords())
	}
}

func (tr *Traffic) readWithJava(reading *Reading) {
	var consumers []client.Consumer
	for partition := range int32(tr.Partitions) {
		consumers = append(consumers,
			tr.JavaConsumer.Consumer(tr.t, client.Config{Bootstrap: tr.Bootstrap, TLS: tr.TLS, Topic: tr.Topic, Partition: partition, ReadCommitted: true}))
	}
	for !reading.complete() && tr.ctx.Err() == nil {
		for partition, c := range consumers {
			records, err := c.TryPoll()
			if err != nil {
				tr.fail(Java, err)
				return
			}
			reading.View[partition] = append(reading.View[partition], records...)
			tr.advance(Java, len(records))
		}
		time.Sleep(20 * time.Millisecond) // This leaves the machine to the brokers.
	}
}
