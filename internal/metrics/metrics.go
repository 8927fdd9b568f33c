// Package metrics holds kproxy's Prometheus series. It knows nothing of Kafka:
// callers pass label values, and keep them bounded.
package metrics

import (
	"net/netip"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"kproxy/internal/usage"
)

// Options configure Metrics.
type Options struct {
	// MaxTopics is how many topics get a label value of their own.
	MaxTopics int
	// MaxClients is the same for clients.
	MaxClients int
	// Zones name the networks of clients.
	Zones map[string][]netip.Prefix
	// Version is shown in kproxy_build_info.
	Version string
}

// Metrics is one proxy's series. It is safe for concurrent use.
type Metrics struct {
	codecCPU, codecRaw, codecCompressed *prometheus.CounterVec
	batches, batchBytes, topicBytes     *prometheus.CounterVec
	accepted                            [2]prometheus.Counter // by peer
	topicAccepted, brokerErrors         *prometheus.CounterVec
	usage                               *usage.Table
	topicCodecs                         *topicCodecCollector
	cacheLookups                        *prometheus.CounterVec
	mergeBatches, mergeSkipped          *prometheus.CounterVec
	transcoded                          *prometheus.CounterVec
	transcoderFailed                    prometheus.Gauge
	mergeRecords                        prometheus.Counter
	zoneBytes                           *prometheus.CounterVec
	skipped, failed, losses             *prometheus.CounterVec
	upstreamDuration                    *prometheus.HistogramVec
	produceDelay, fetchDelay            prometheus.Observer
	requests, network                   *prometheus.CounterVec
	closed, upstreamErrors              *prometheus.CounterVec
	connections, rewriteEnabled         prometheus.Gauge
	connectionsLimit                    prometheus.Gauge
	badConfig, badCredentials           atomic.Bool
	certificates                        *certificateCollector
	routes                              *routeCollector
	estimateBytes, estimateCPU          *prometheus.CounterVec
	auto                                atomic.Pointer[func() (level, resting int)]
	clientWriteWait                     prometheus.Counter
	memory                              atomic.Pointer[func() Memory]
	droppedLines                        atomic.Pointer[func() uint64]

	zones     atomic.Pointer[map[string][]netip.Prefix]
	maxTopics int
	mu        sync.RWMutex
	topics    map[string]bool
}

// Memory is the state of the memory budget.
type Memory struct {
	Used, Limit int64
	Waited      time.Duration
}

// New registers the series with reg, unless that is nil.
func New(reg prometheus.Registerer, o Options) *Metrics {
	if reg != nil {
		reg = prometheus.WrapRegistererWithPrefix("kproxy_", reg)
	}
	f := promauto.With(reg)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return f.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	histogram := func(name, help, label string, buckets ...float64) *prometheus.HistogramVec {
		return f.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, []string{label})
	}
	delay := histogram("rewrite_duration_seconds", "Delay that kproxy adds to a frame with records, waits included.", "direction",
		.000025, .0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 5)
	accepted := counter("accepted_bytes_total", "Bytes of the produced batches that brokers took. A topic with its own compression.type counts as unchanged.", "peer")
	codecLabels := []string{"codec", "level", "op", "direction"}
	batchLabels := []string{"direction", "peer", "codec", "format"}

	m := &Metrics{
		codecCPU:         counter("codec_cpu_seconds_total", "CPU time spent in codecs.", codecLabels...),
		codecRaw:         counter("codec_raw_bytes_total", "Uncompressed side of the codecs' work.", codecLabels...),
		codecCompressed:  counter("codec_compressed_bytes_total", "Compressed side of the codecs' work.", codecLabels...),
		batches:          counter("batches_total", "Batches delivered, as seen on each side.", batchLabels...),
		batchBytes:       counter("batch_bytes_total", "Bytes of the batches delivered, as seen on each side.", batchLabels...),
		topicBytes:       counter("topic_bytes_total", "Bytes of the batches delivered, by topic.", "direction", "peer", "topic"),
		zoneBytes:        counter("zone_bytes_total", "Bytes of the batches delivered, by the client's zone.", "direction", "peer", "zone"),
		accepted:         [...]prometheus.Counter{accepted.WithLabelValues(string(Client)), accepted.WithLabelValues(string(Broker))},
		topicAccepted:    counter("topic_accepted_bytes_total", "Bytes of the produced batches that brokers took, by topic.", "peer", "topic"),
		brokerErrors:     counter("broker_errors_total", "Partitions that a broker answered with an error.", "api", "error"),
		usage:            usage.NewTable(o.MaxClients),
		topicCodecs:      &topicCodecCollector{},
		cacheLookups:     counter("cache_lookups_total", "Fetched batches that were looked for among those already rewritten.", "result"),
		skipped:          counter("rewrite_skipped_total", "Batches whose optional rewrite could not be done.", "direction", "reason"),
		failed:           counter("rewrite_errors_total", "Partitions answered with an error because a required rewrite failed.", "direction", "reason"),
		losses:           counter("conversion_losses_total", "Records that lost what an old format cannot hold.", "direction", "what"),
		mergeBatches:     counter("merge_batches_total", "Produced batches that went through merging, as seen on each side.", "peer"),
		mergeRecords:     f.NewCounter(prometheus.CounterOpts{Name: "merge_records_total", Help: "Records in the batches that went through merging."}),
		mergeSkipped:     counter("merge_skipped_total", "Writes under a merge rule that shared a batch with no other.", "reason"),
		transcoded:       counter("transcoded_batches_total", "Batches that went from gzip to zstd with gzip's own matches.", "direction"),
		transcoderFailed: f.NewGauge(prometheus.GaugeOpts{Name: "transcoder_failed", Help: "1 once the transcoder has failed a check, and has been switched off."}),
		estimateBytes:    counter("estimate_bytes_total", "What each codec would make of a sample; codec=\"current\" is the sample as it came.", "direction", "codec", "level"),
		estimateCPU:      counter("estimate_cpu_seconds_total", "CPU time that each codec takes to compress that sample.", "direction", "codec", "level"),
		requests:         counter("requests_total", "Requests from clients.", "api", "version", "translated"),
		network:          counter("network_bytes_total", "Bytes on relayed connections.", "peer", "flow"),
		closed:           counter("connections_closed_total", "Client connections that have ended.", "reason"),
		upstreamErrors:   counter("upstream_errors_total", "Failures in talking to a broker.", "reason"),
		produceDelay:     delay.WithLabelValues(string(Produce)),
		fetchDelay:       delay.WithLabelValues(string(Fetch)),
		upstreamDuration: histogram("upstream_duration_seconds", "Time from a request to the start of the broker's reply.", "api",
			.00025, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 5, 30),
		connections:      f.NewGauge(prometheus.GaugeOpts{Name: "connections", Help: "Open client connections."}),
		connectionsLimit: f.NewGauge(prometheus.GaugeOpts{Name: "connections_limit", Help: "The most client connections at once."}),
		rewriteEnabled:   f.NewGauge(prometheus.GaugeOpts{Name: "rewrite_enabled", Help: "1 if optional rewrites are on."}),
		certificates:     &certificateCollector{},
		routes:           &routeCollector{},
		clientWriteWait: f.NewCounter(prometheus.CounterOpts{
			Name: "client_write_wait_seconds_total", Help: "Time spent writing to clients, which grows when they read slowly.",
		}),
		maxTopics: o.MaxTopics,
		topics:    map[string]bool{},
	}

	f.NewGaugeFunc(prometheus.GaugeOpts{Name: "config_reload_success", Help: "0 while the configuration, or a certificate or password file, cannot be loaded."},
		func() float64 { return flag(!m.badConfig.Load() && !m.badCredentials.Load()) })
	m.SetZones(o.Zones)
	if reg != nil {
		reg.MustRegister(m.certificates, m.routes, m.topicCodecs, usageCollector{m.usage})
	}
	m.WatchMemory(func() Memory { return Memory{} })
	memory := func() Memory { return (*m.memory.Load())() }
	f.NewGaugeFunc(prometheus.GaugeOpts{Name: "memory_used_bytes", Help: "Bytes charged to the memory budget."},
		func() float64 { return float64(memory().Used) })
	f.NewGaugeFunc(prometheus.GaugeOpts{Name: "memory_limit_bytes", Help: "Size of the memory budget."},
		func() float64 { return float64(memory().Limit) })
	f.NewCounterFunc(prometheus.CounterOpts{Name: "memory_wait_seconds_total", Help: "Time that frames have waited for memory."},
		func() float64 { return memory().Waited.Seconds() })
	m.WatchLog(func() uint64 { return 0 })
	f.NewCounterFunc(prometheus.CounterOpts{Name: "log_lines_dropped_total", Help: "Log lines that were lost because the log's reader did not take them."},
		func() float64 { return float64((*m.droppedLines.Load())()) })
	m.WatchAuto(func() (level, resting int) { return 0, 0 })
	f.NewGaugeFunc(prometheus.GaugeOpts{Name: "auto_level", Help: "The zstd level that codec auto uses now; 0 if batches go on as they came."},
		func() float64 { level, _ := (*m.auto.Load())(); return float64(level) })
	f.NewGaugeFunc(prometheus.GaugeOpts{Name: "auto_resting_topics", Help: "Topics that codec auto leaves alone because they did not shrink."},
		func() float64 { _, resting := (*m.auto.Load())(); return float64(resting) })
	f.NewGauge(prometheus.GaugeOpts{
		Name: "build_info", Help: "Always 1; the labels name the build.",
		ConstLabels: prometheus.Labels{"version": o.Version, "goversion": runtime.Version()},
	}).Set(1)
	return m
}
