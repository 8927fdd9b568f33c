package metrics

import "github.com/prometheus/client_golang/prometheus"

// Passing counts batches of one topic and kind that go on as they came. It has
// its series at hand, since finding them costs more than passing a batch on.
type Passing struct {
	counts [2]prometheus.Counter
	bytes  [6]prometheus.Counter
}

// Passing returns nil while a broker's word could still give the topic a label of its own.
func (m *Metrics) Passing(d Direction, zone *Zone, topic, codec, format string) *Passing {
	full := !m.HasRoomForTopics() // first, since it never changes back
	if !m.labels(topic, false) {
		if topic = other; !full {
			return nil
		}
	}
	var p Passing
	for i, peer := range []Peer{Client, Broker} {
		p.counts[i] = m.batches.WithLabelValues(string(d), string(peer), codec, format)
		p.bytes[3*i] = m.batchBytes.WithLabelValues(string(d), string(peer), codec, format)
		p.bytes[3*i+1] = m.topicBytes.WithLabelValues(string(d), string(peer), topic)
		p.bytes[3*i+2] = zone.counter(d, peer)
	}
	return &p
}

// AddBatch counts one batch, on both sides.
func (p *Passing) AddBatch(bytes int) {
	for _, c := range p.counts {
		c.Inc()
	}
	for _, c := range p.bytes {
		c.Add(float64(bytes))
	}
}
