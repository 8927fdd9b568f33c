package traffic

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/checker"
	"kproxy/e2e/internal/client"
)

// producer makes up one client's records.
type producer struct {
	*Traffic
	name string
	rng  *rand.Rand
	sent int
}

func (tr *Traffic) startFranzProducers() {
	tr.startProducer("franz-idempotent-none", func(p *producer) { p.idempotent(kgo.NoCompression()) })
	tr.startProducer("franz-idempotent-gzip", func(p *producer) { p.idempotent(kgo.GzipCompression()) })
	tr.startProducer("franz-transactional", func(p *producer) { p.transactional(p.franzTransactions) })
}

func (tr *Traffic) startProducer(name string, run func(*producer)) {
	p := &producer{Traffic: tr, name: name, rng: rand.New(rand.NewPCG(tr.Seed, uint64(len(tr.snapshot()))))}
	tr.advance(name, 0)
	tr.producers.Go(func() { run(p) })
}

// pace leaves the machine to the brokers, and reports whether to write more.
func (p *producer) pace() bool { return p.pause(60 * time.Millisecond) }

func (p *producer) pause(d time.Duration) bool {
	select {
	case <-p.finishing:
		return false
	case <-p.ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

func (p *producer) records(most int) []checker.Sent {
	var records []checker.Sent
	for _, r := range batch.Random(p.rng, 1+p.rng.IntN(most), time.Now()) {
		p.sent++
		r.Offset = checker.NoOffset
		records = append(records, checker.Sent{Partition: p.rng.Int32N(int32(p.Partitions)), Record: checker.Label(r, fmt.Sprint(p.name, "/", p.sent))})
	}
	return records
}

// Sender returns the name of a record's producer.
func Sender(r batch.Record) string {
	name, _, _ := strings.Cut(checker.ID(r), "/")
	return name
}

// begin enters a write in the history, in the order of sending. Its end may come in any order.
func (p *producer) begin(records []checker.Sent) (end func(checker.Outcome)) {
	return p.beginAs(p.name, records)
}

// beginAs is begin for a producer whose order holds only within a part of its life.
func (p *producer) beginAs(part string, records []checker.Sent) (end func(checker.Outcome)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := len(p.history)
	p.history = append(p.history, checker.Write{Producer: part, Records: records})
	return func(outcome checker.Outcome) {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.history[i].Outcome = outcome; outcome == checker.Acknowledged {
			p.progress[p.name]++
		}
	}
}

// idempotent keeps several requests in flight. It retries for ever, so no fault excuses an error.
func (p *producer) idempotent(codec kgo.CompressionCodec) {
	c := p.franz(p.name, kgo.ProducerBatchCompression(codec), kgo.ProducerLinger(0), kgo.MaxBufferedRecords(100),
		kgo.StopProducerOnDataLossDetected(), alwaysRetry)
	defer c.Close()
	for p.pace() {
		records := p.records(3)
		for i, r := range records {
			end := p.begin(records[i : i+1])
			c.Produce(p.ctx, client.ToFranz(p.Topic, r.Partition, r.Record), func(acked *kgo.Record, err error) {
				if err != nil {
					p.fail(p.name, err)
					return
				}
				records[i].Offset = acked.Offset
				end(checker.Acknowledged)
			})
		}
	}
	if err := c.Flush(p.ctx); err != nil {
		p.fail(p.name, err)
	}
}

// transact runs one transaction, and notes in records what it learns of their places.
type transact func(records []checker.Sent, commit bool) (checker.Outcome, error)

// transactional aborts one transaction in four. After an error it does as an
// application must: it opens another producer, which settles what was left open.
func (p *producer) transactional(open func() (run transact, shut func())) {
	run, shut := open()
	defer func() { shut() }()
	for settled := true; p.pace() || !settled && p.ctx.Err() == nil; {
		records := p.records(8)
		end := p.begin(records)
		outcome, err := run(records, p.rng.IntN(4) > 0)
		end(outcome)
		if settled = err == nil; settled || p.ctx.Err() != nil {
			continue
		}
		if errors.Is(err, kerr.InvalidRecord) || errors.Is(err, kerr.CorruptMessage) {
			p.fail(p.name, err)
		}
		p.t.Logf("%s starts again: %v", p.name, err)
		shut()
		run, shut = open()
	}
}

func (p *producer) franzTransactions() (transact, func()) {
	c := p.franz(p.name, kgo.TransactionalID(p.name), kgo.ProducerBatchCompression(kgo.GzipCompression()))
	return func(records []checker.Sent, commit bool) (checker.Outcome, error) {
		if err := c.BeginTransaction(); err != nil {
			return checker.Aborted, err
		}
		var sent []*kgo.Record
		for _, r := range records {
			sent = append(sent, client.ToFranz(p.Topic, r.Partition, r.Record))
		}
		if err := c.ProduceSync(p.ctx, sent...).FirstErr(); err != nil {
			return checker.Aborted, err
		}
		for i, r := range sent {
			records[i].Offset = r.Offset
		}
		err := c.EndTransaction(p.ctx, kgo.TransactionEndTry(commit))
		return outcomeOf(commit, err), err
	}, c.Close
}

// javaTransactions writes to one partition, and does not note the offsets.
func (p *producer) javaTransactions() (transact, func()) {
	const partition = 1
	c := p.JavaProducer.Producer(p.t, client.Config{
		Bootstrap: p.Bootstrap, TLS: p.TLS, Topic: p.Topic, Partition: partition, Codec: batch.Gzip, Idempotent: true, TransactionalID: p.name,
	})
	return func(records []checker.Sent, commit bool) (checker.Outcome, error) {
		var sent []batch.Record
		for i := range records {
			records[i].Partition = partition
			sent = append(sent, records[i].Record)
		}
		err := c.TryTransact(sent, commit)
		return outcomeOf(commit, err), err
	}, c.Close
}

func outcomeOf(commit bool, err error) checker.Outcome {
	switch {
	case !commit:
		return checker.Aborted
	case err != nil:
		return checker.Unknown
	default:
		return checker.Acknowledged
	}
}
