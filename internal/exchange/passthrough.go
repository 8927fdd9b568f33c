package exchange

import (
	"math/rand/v2"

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

	// topic is the latest, as the frame has it. listed is true if it ends topics.
	topic   []byte
	listed  bool
	topics  []topicBytes
	batches []rewrite.Batches
	// fields counts those with records, and offered is the one for the estimator.
	fields, offered int
}

// newPassthrough takes how many fields with records the client's last such frame had.
func (x *exchange) newPassthrough(dir metrics.Direction, lastFields int) *passthrough {
	return &passthrough{x: x, dir: dir, offered: rand.IntN(max(lastFields, 1))}
}

func (p *passthrough) visitor() wire.Visitor {
	return wire.Visitor{Topic: p.beginTopic, Records: p.records}
}

func (p *passthrough) beginTopic(topic []byte) {
	p.topic, p.listed = append(p.topic[:0], topic...), false
}

func (p *passthrough) records(r *wire.Reader, n int) {
	if !p.listed {
		p.topics, p.listed = append(p.topics, topicBytes{topicKey: p.x.topicOf(p.topic)}), true
	}
	sum, estimator := &p.topics[len(p.topics)-1], p.x.shared.Estimator
	claimed := p.fields == p.offered && estimator != nil && estimator.Claim(p.dir, n)
	p.fields++

	var sample []byte
	for sampling := claimed; ; {
		outline, size := record.Outline(r.Peek(min(n, record.OutlineLen)), n)
		if size == 0 {
			break
		}
		p.add(rewrite.Batches{Format: rewrite.V0 + rewrite.Format(outline.Magic()), Codec: outline.Codec(), Count: 1, Bytes: size})
		if sampling = sampling && estimate.Fits(len(sample), size); sampling {
			r.Skip(size, func(run []byte) { sample = append(sample, run...) })
		} else {
			r.Skip(size, nil)
		}
		n, sum.client, sum.broker = n-size, sum.client+size, sum.broker+size
	}
	if r.Skip(n, nil); claimed {
		estimator.Submit(p.dir, sample)
	}
}

func (p *passthrough) add(b rewrite.Batches) {
	for i := range p.batches {
		if sum := &p.batches[i]; sum.Format == b.Format && sum.Codec == b.Codec {
			sum.Count, sum.Bytes = sum.Count+b.Count, sum.Bytes+b.Bytes
			return
		}
	}
	p.batches = append(p.batches, b)
}

// count is for once the whole frame has been walked. It leaves the topics to the caller.
func (p *passthrough) count() {
	p.x.countDelivered(p.dir, &rewrite.Tally{In: p.batches, Out: p.batches})
}
