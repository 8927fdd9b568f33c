package metrics

import "github.com/prometheus/client_golang/prometheus"

// Flow counts one client's batches in one direction, for one goroutine at a time. It
// keeps the series that it used last: looking them up costs as much as a small request.
type Flow struct {
	metrics        *Metrics
	direction      Direction
	client, broker side
	// topic is the latest whose label is settled.
	topic string
}

type side struct {
	codec, format               string
	batches, bytes, zone, topic prometheus.Counter
}

// Flow returns that of a client in a zone.
func (m *Metrics) Flow(d Direction, zone string) *Flow {
	return &Flow{
		metrics: m, direction: d,
		client: side{zone: m.zoneBytes.WithLabelValues(string(d), string(Client), zone)},
		broker: side{zone: m.zoneBytes.WithLabelValues(string(d), string(Broker), zone)},
	}
}

// AddBatches counts delivered batches.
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

// IsSettled reports whether no broker's word can change a topic's label any more.
func (f *Flow) IsSettled(topic string) bool {
	if f.topic == topic && f.client.topic != nil {
		return true
	}
	return f.metrics.labels(topic, false) || !f.metrics.HasRoomForTopics()
}

// AddTopicBytes counts a topic's batches on both sides. A topic gets a label
// value of its own only once a broker has accepted it, and while there is room,
// so that no client can make up series.
func (f *Flow) AddTopicBytes(topic string, accepted bool, client, broker int) {
	clientBytes, brokerBytes := f.client.topic, f.broker.topic
	if f.topic != topic || clientBytes == nil {
		settled, label := f.IsSettled(topic), other
		if f.metrics.labels(topic, accepted) {
			label = topic
		}
		clientBytes = f.metrics.topicBytes.WithLabelValues(string(f.direction), string(Client), label)
		brokerBytes = f.metrics.topicBytes.WithLabelValues(string(f.direction), string(Broker), label)
		if settled {
			f.topic, f.client.topic, f.broker.topic = topic, clientBytes, brokerBytes
		}
	}
	clientBytes.Add(float64(client))
	brokerBytes.Add(float64(broker))
}
