package exchange

import (
	"cmp"
	"math/rand/v2"
	"time"

	"kproxy/internal/compat"
	"kproxy/internal/estimate"
	"kproxy/internal/metrics"
	"kproxy/internal/record"
	"kproxy/internal/wire"
	"kproxy/rewrite"
)

// passthrough counts the batches of a frame that is streamed, from their headers
// as they pass.
type passthrough struct {
	x   *exchange
	dir metrics.Direction

	// topic and partition are the latest, as the frame has them. listed is true if the topic ends parts.
	topic     topicKey
	partition int32
	listed    bool
	// parts has one for each topic of a Fetch, and for each partition of a Produce.
	parts   []carried
	batches []rewrite.Batches
	// fields counts those with records, and offered is the one for the estimator.
	fields, offered int
	// lastFields is of the latest frame that had any.
	lastFields int
	visitor    wire.Visitor
}

// beginPassthrough reuses the client's, so that a small frame allocates nothing.
func (x *exchange) beginPassthrough(dir metrics.Direction) *passthrough {
	const keptParts = 16
	p := &x.client.traffic(dir).passthrough
	if p.x == nil {
		p.dir, p.visitor = dir, wire.Visitor{Topic: p.beginTopic, Partition: p.beginPartition, Records: p.records, Error: p.brokerError}
	}
	if cap(p.parts) > keptParts {
		p.parts = nil
	}
	p.lastFields = cmp.Or(p.fields, p.lastFields, 1)
	p.x, p.parts, p.batches, p.fields, p.offered = x, p.parts[:0], p.batches[:0], 0, rand.IntN(p.lastFields)
	return p
}

func (p *passthrough) beginTopic(topic []byte) {
	if p.listed = false; p.x.header.Version >= compat.TopicIDs {
		p.topic = topicKey{id: topicID(topic)}
	} else if p.topic.name != string(topic) || p.topic.id != (topicID{}) { // which mostly spares a copy
		p.topic = topicKey{name: string(topic)}
	}
}

// maxPartitionsApart bounds what a Produce leaves with kproxy, outside the budget, until it is answered.
// Further partitions of a topic are counted with the one before.
const maxPartitionsApart = 1024

func (p *passthrough) beginPartition(index int32) {
	p.partition, p.listed = index, p.listed && len(p.parts) >= maxPartitionsApart
}

func (p *passthrough) brokerError(code int16) { p.x.countBrokerError(p.dir, p.topic, code) }

func (p *passthrough) records(r *wire.Reader, n int) {
	if !p.listed && len(p.parts) < maxProduceEntries {
		topic := topicKey{p.x.shared.topics.name(p.topic.name, p.topic.id), p.topic.id}
		p.parts, p.listed = append(p.parts, carried{topicKey: topic, partition: p.partition}), true
	}
	sum, estimator := &p.parts[len(p.parts)-1], p.x.shared.Estimator
	_, first := record.Outline(r.Peek(min(n, record.HeaderLen)), n)
	claimed := p.fields == p.offered && estimator != nil && estimator.Claim(p.dir, n, first)
	p.fields++

	var sample []byte
	for sampling := claimed; ; {
		outline, size := record.Outline(r.Peek(min(n, record.HeaderLen)), n)
		if size == 0 {
			break
		}
		p.batches = addBatches(p.batches, rewrite.Batches{Format: rewrite.V0 + rewrite.Format(outline.Magic()), Codec: outline.Codec(), Count: 1, Bytes: size})
		sum.addBatch(outline)
		if sampling = sampling && estimate.Fits(len(sample), size); sampling {
			r.Skip(size, func(run []byte) { sample = append(sample, run...) })
		} else {
			r.Skip(size, nil)
		}
		n, sum.ClientBytes, sum.BrokerBytes = n-size, sum.ClientBytes+size, sum.BrokerBytes+size
	}
	if r.Skip(n, nil); claimed {
		estimator.Submit(p.dir, sample)
	}
}

func addBatches(sums []rewrite.Batches, b rewrite.Batches) []rewrite.Batches {
	for i := range sums {
		if sum := &sums[i]; sum.Format == b.Format && sum.Codec == b.Codec {
			sum.Count, sum.Bytes = sum.Count+b.Count, sum.Bytes+b.Bytes
			return sums
		}
	}
	return append(sums, b)
}

// count is for once the whole frame has been walked. It leaves the parts to the caller.
func (p *passthrough) count(delay time.Duration) {
	p.x.countBatches(p.x.client.traffic(p.dir), metrics.Client, p.batches)
	p.x.countBatches(p.x.client.traffic(p.dir), metrics.Broker, p.batches)
	p.x.shared.Metrics.ObserveRewrite(p.dir, delay)
}
