package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"kproxy/internal/usage"
)

// Flow counts one client's batches in one direction, for one goroutine at a time. It
// keeps the series that it used last: looking them up costs as much as a small request.
type Flow struct {
	// Usage counts by client and by topic.
	Usage *usage.Meter

	metrics        *Metrics
	direction      Direction
	client, broker side
	topic          Topic
}

type side struct {
	codec, format        string
	batches, bytes, zone prometheus.Counter
}

// Flow returns that of a client in a zone.
func (m *Metrics) Flow(d Direction, zone string) *Flow {
	return &Flow{
		Usage: m.Meter(d), metrics: m, direction: d,
		client: side{zone: m.zoneBytes.WithLabelValues(string(d), string(Client), zone)},
		broker: side{zone: m.zoneBytes.WithLabelValues(string(d), string(Broker), zone)},
	}
}

// AddBatches counts delivered batches, rewritten or not. Partial batches, those
// trimmed from a reply, and replica fetches are not among them.
func (f *Flow) AddBatches(p Peer, codec, format string, count, bytes int) {
	s := &f.client
	if p == Broker {
		s = &f.broker
	}
	if s.codec != codec || s.format != format {
		labels := []string{string(f.direction), string(p), codec, format}
		s.codec, s.format, s.batches, s.bytes = codec, format, f.metrics.batches.WithLabelValues(labels...), f.metrics.batchBytes.WithLabelValues(labels...)
	}
	s.batches.Add(float64(count))
	s.bytes.Add(float64(bytes))
	s.zone.Add(float64(bytes))
}

// Topic is the series of one topic, in a Flow's direction.
type Topic struct {
	// Label is the name, or stands for all that have no label value of their own.
	Label string

	metrics   *Metrics
	direction Direction
	name      string
	// settled is true once no broker's word can change the Label.
	settled bool
	// These are by peer, and nil until they are used.
	bytes, accepted [2]prometheus.Counter
}

// Topic returns the series of one, which are valid until the next call. accepted is as for TopicLabel.
func (f *Flow) Topic(name string, accepted bool) *Topic {
	if t := &f.topic; t.name != name || !t.settled {
		full := !f.metrics.HasRoomForTopics()
		*t = Topic{Label: f.metrics.TopicLabel(name, accepted), metrics: f.metrics, direction: f.direction, name: name}
		t.settled = full || t.Label != other
	}
	return &f.topic
}

// Settled reports whether no broker's word can change the Label any more.
func (t *Topic) Settled() bool { return t.settled }

// AddBytes counts delivered batches on both sides.
func (t *Topic) AddBytes(client, broker int) {
	if m, d := t.metrics, string(t.direction); t.bytes[0] == nil {
		t.bytes[0], t.bytes[1] = m.topicBytes.WithLabelValues(d, string(Client), t.Label), m.topicBytes.WithLabelValues(d, string(Broker), t.Label)
	}
	t.bytes[0].Add(float64(client))
	t.bytes[1].Add(float64(broker))
}

// AddAccepted counts produced bytes that a broker has taken.
func (t *Topic) AddAccepted(client, broker int) {
	m := t.metrics
	if t.accepted[0] == nil {
		t.accepted[0], t.accepted[1] = m.topicAccepted.WithLabelValues(string(Client), t.Label), m.topicAccepted.WithLabelValues(string(Broker), t.Label)
	}
	for peer, bytes := range [...]int{client, broker} {
		t.accepted[peer].Add(float64(bytes))
		m.accepted[peer].Add(float64(bytes))
	}
}

// AddAccepted is that of the Topic with a Label.
func (m *Metrics) AddAccepted(label string, client, broker int) {
	(&Topic{Label: label, metrics: m}).AddAccepted(client, broker)
}
