package metrics

import (
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"kproxy/internal/usage"
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

var (
	clientBytes   = describe("client_bytes_total", "Bytes of a client's batches, as seen on each side.", "direction", "peer", "client_id")
	clientBatches = describe("client_batches_total", "A client's batches.", "direction", "client_id")
	clientRecords = describe("client_records_total", "The records in a client's batches.", "direction", "client_id")
	clientErrors  = describe("client_errors_total", "Partitions for which a client was given an error.", "direction", "client_id")
	clientInfo    = describe("client_info", "Always 1; the labels describe a client's latest batches.", "direction", "client_id", "codec", "idempotent", "remedy")
	topicBatches  = describe("topic_batches_total", "A topic's batches.", "direction", "topic")
	topicRecords  = describe("topic_records_total", "The records in a topic's batches.", "direction", "topic")
	topicCPU      = describe("topic_cpu_seconds_total", "CPU time that codecs have spent on a topic.", "direction", "topic")
	topicInfo     = describe("topic_info", "Always 1; the labels describe a topic's latest batches.", "direction", "topic", "codec", "idempotent", "remedy")

	topicCodec      = describe("topic_codec_info", "Always 1; the compression.type of a topic whose writes a rule changes, or unknown.", "topic", "compression_type")
	topicOverridden = describe("topic_codec_overridden", "1 if the broker undoes a produce rule's codec, since the topic has another compression.type.", "topic")
)

// usageCollector asks at each scrape, so that a client that has lost its label has no series.
type usageCollector struct{ table *usage.Table }

func (usageCollector) Describe(out chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{clientBytes, clientBatches, clientRecords, clientErrors, clientInfo, topicBatches, topicRecords, topicCPU, topicInfo} {
		out <- d
	}
}

func (c usageCollector) Collect(out chan<- prometheus.Metric) {
	counter := func(d *prometheus.Desc, n float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(d, prometheus.CounterValue, n, labels...)
	}
	info := func(d *prometheus.Desc, r *usage.Row) {
		out <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, 1, r.Direction, r.Name, r.Codec, strconv.FormatBool(r.Idempotent), r.Remedy)
	}
	report := c.table.Report()
	for _, r := range report.Clients {
		counter(clientBytes, float64(r.ClientBytes), r.Direction, string(Client), r.Name)
		counter(clientBytes, float64(r.BrokerBytes), r.Direction, string(Broker), r.Name)
		counter(clientBatches, float64(r.Batches), r.Direction, r.Name)
		counter(clientRecords, float64(r.Records), r.Direction, r.Name)
		counter(clientErrors, float64(r.Errors), r.Direction, r.Name)
		info(clientInfo, &r)
	}
	for _, r := range report.Topics {
		counter(topicBatches, float64(r.Batches), r.Direction, r.Name)
		counter(topicRecords, float64(r.Records), r.Direction, r.Name)
		counter(topicCPU, r.CPUSeconds, r.Direction, r.Name)
		info(topicInfo, &r)
	}
}

// Usage returns the table behind the series by client.
func (m *Metrics) Usage() *usage.Table { return m.usage }

// Meter returns one of that table's.
func (m *Metrics) Meter(d Direction) *usage.Meter {
	if d == Produce {
		return m.usage.Meter(usage.Produce)
	}
	return m.usage.Meter(usage.Fetch)
}

// TopicCodec is a topic's compression.type. Several may have one label for Topic.
type TopicCodec struct {
	Topic, Codec      string
	Known, Overridden bool
}

type topicCodecCollector struct {
	read atomic.Pointer[func() []TopicCodec]
}

func (*topicCodecCollector) Describe(out chan<- *prometheus.Desc) {
	out <- topicCodec
	out <- topicOverridden
}

func (c *topicCodecCollector) Collect(out chan<- prometheus.Metric) {
	read := c.read.Load()
	if read == nil {
		return
	}
	codecs, overridden := map[[2]string]bool{}, map[string]bool{}
	for _, t := range (*read)() {
		if codecs[[2]string{t.Topic, strings.ToValidUTF8(t.Codec, "?")}] = true; t.Known {
			overridden[t.Topic] = overridden[t.Topic] || t.Overridden
		}
	}
	for labels := range codecs {
		out <- prometheus.MustNewConstMetric(topicCodec, prometheus.GaugeValue, 1, labels[:]...)
	}
	for topic, is := range overridden {
		out <- prometheus.MustNewConstMetric(topicOverridden, prometheus.GaugeValue, flag(is), topic)
	}
}

// WatchTopicCodecs makes each scrape call read.
func (m *Metrics) WatchTopicCodecs(read func() []TopicCodec) { m.topicCodecs.read.Store(&read) }
