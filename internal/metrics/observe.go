package metrics

import (
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	"kproxy/internal/usage"
)

// Direction is the way that records flow.
type Direction string

// The directions.
const (
	Produce Direction = "produce"
	Fetch   Direction = "fetch"
)

// Peer is the side on which bytes were seen.
type Peer string

// The peers.
const (
	Client Peer = "client"
	Broker Peer = "broker"
)

// other stands for the topics and zones without a label value. It is not a
// legal name for either, so it collides with none.
const other = usage.Other

// CodecWork is some calls to one codec.
type CodecWork struct {
	Codec, Op string
	// Level is the one asked for, or the codec's default. It is zero where none
	// applies, as for decompressing and for snappy, and the label is then empty.
	Level                     int
	RawBytes, CompressedBytes int
	CPU                       time.Duration
}

// AddCodecWork counts calls to a codec.
func (m *Metrics) AddCodecWork(d Direction, w CodecWork) {
	level := levelLabel(w.Level)
	m.codecCPU.WithLabelValues(w.Codec, level, w.Op, string(d)).Add(w.CPU.Seconds())
	m.codecRaw.WithLabelValues(w.Codec, level, w.Op, string(d)).Add(float64(w.RawBytes))
	m.codecCompressed.WithLabelValues(w.Codec, level, w.Op, string(d)).Add(float64(w.CompressedBytes))
}

func levelLabel(level int) string {
	if level == 0 {
		return ""
	}
	return strconv.Itoa(level)
}

// Estimate is what one codec made of a sample.
type Estimate struct {
	Codec string
	Level int
	Bytes int
	CPU   time.Duration
}

// AddEstimates counts the estimates for one sample.
func (m *Metrics) AddEstimates(d Direction, estimates []Estimate) {
	for _, e := range estimates {
		m.estimateBytes.WithLabelValues(string(d), e.Codec, levelLabel(e.Level)).Add(float64(e.Bytes))
		m.estimateCPU.WithLabelValues(string(d), e.Codec, levelLabel(e.Level)).Add(e.CPU.Seconds())
	}
}

// HasRoomForTopics reports whether another topic could get a label value of its own.
func (m *Metrics) HasRoomForTopics() bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return len(m.topics) < m.maxTopics
}

// TopicLabel returns a topic's label value. It gets its own only once a broker has
// accepted it, and while there is room, so that no client can make up series.
func (m *Metrics) TopicLabel(topic string, accepted bool) string {
	m.mu.RLock()
	known, full := m.topics[topic], len(m.topics) >= m.maxTopics
	m.mu.RUnlock()
	if !known && !full && accepted && topic != "" && utf8.ValidString(topic) {
		m.mu.Lock()
		defer m.mu.Unlock()
		if len(m.topics) < m.maxTopics {
			m.topics[topic] = true
		}
		known = m.topics[topic]
	}
	if known {
		return topic
	}
	return other
}

// AddBrokerErrors counts partitions that a broker has answered with an error.
func (m *Metrics) AddBrokerErrors(api, name string, n int) {
	m.brokerErrors.WithLabelValues(api, name).Add(float64(n))
}

// AddSkipped counts batches whose optional rewrite was not done. Here and
// below, adding zero starts a series.
func (m *Metrics) AddSkipped(d Direction, reason string, n int) {
	m.skipped.WithLabelValues(string(d), reason).Add(float64(n))
}

// AddRewriteErrors counts partitions whose required rewrite failed.
func (m *Metrics) AddRewriteErrors(d Direction, reason string, n int) {
	m.failed.WithLabelValues(string(d), reason).Add(float64(n))
}

// AddLosses counts records that lost their headers or their timestamp.
func (m *Metrics) AddLosses(d Direction, headers, timestamps int) {
	m.losses.WithLabelValues(string(d), "headers").Add(float64(headers))
	m.losses.WithLabelValues(string(d), "timestamps").Add(float64(timestamps))
}

// AddTranscoded counts batches that the transcoder has made.
func (m *Metrics) AddTranscoded(d Direction, n int) {
	m.transcoded.WithLabelValues(string(d)).Add(float64(n))
}

// SetTranscoderFailed shows that it has been switched off for a fault.
func (m *Metrics) SetTranscoderFailed() { m.transcoderFailed.Set(1) }

// AddMerged counts clients' batches that the broker got as others. One that waited
// and found no other counts too, but not one that went on its own connection.
func (m *Metrics) AddMerged(clientBatches, brokerBatches, records int) {
	m.mergeBatches.WithLabelValues(string(Client)).Add(float64(clientBatches))
	m.mergeBatches.WithLabelValues(string(Broker)).Add(float64(brokerBatches))
	m.mergeRecords.Add(float64(records))
}

// AddNotMerged counts Produce requests that a rule would have merged.
func (m *Metrics) AddNotMerged(reason string, n int) {
	m.mergeSkipped.WithLabelValues(reason).Add(float64(n))
}

// AddCacheLookups counts the batches that were found already rewritten, and those that were not.
func (m *Metrics) AddCacheLookups(hits, misses int) {
	m.cacheLookups.WithLabelValues("hit").Add(float64(hits))
	m.cacheLookups.WithLabelValues("miss").Add(float64(misses))
}

// AddClosed counts client connections that have ended.
func (m *Metrics) AddClosed(reason string, n int) { m.closed.WithLabelValues(reason).Add(float64(n)) }

// AddUpstreamErrors counts failures in talking to a broker.
func (m *Metrics) AddUpstreamErrors(reason string, n int) {
	m.upstreamErrors.WithLabelValues(reason).Add(float64(n))
}

// AddConnections moves the number of open client connections that count against the limit.
func (m *Metrics) AddConnections(n int) { m.connections.Add(float64(n)) }

// Connections returns that number.
func (m *Metrics) Connections() int {
	var sample dto.Metric
	_ = m.connections.Write(&sample) // a gauge cannot fail
	return int(sample.GetGauge().GetValue())
}

// SetConnectionsLimit shows how many there may be.
func (m *Metrics) SetConnectionsLimit(n int) { m.connectionsLimit.Set(float64(n)) }

// Requests returns the counter of one kind of request from clients. What kproxy
// does not know has the label value "unknown".
func (m *Metrics) Requests(api, version string, translated bool) prometheus.Counter {
	return m.requests.WithLabelValues(api, version, strconv.FormatBool(translated))
}

// AddClientWriteWait counts time spent writing to a client.
func (m *Metrics) AddClientWriteWait(d time.Duration) { m.clientWriteWait.Add(d.Seconds()) }

// ObserveRewrite records the delay added to one frame.
func (m *Metrics) ObserveRewrite(d Direction, delay time.Duration) {
	if d == Produce {
		m.produceDelay.Observe(delay.Seconds())
	} else {
		m.fetchDelay.Observe(delay.Seconds())
	}
}

// Upstream returns the histogram, in seconds, of a broker's time over one API's requests.
// That leaves out kproxy's waits for memory and for a slow client.
func (m *Metrics) Upstream(api string) prometheus.Observer {
	return m.upstreamDuration.WithLabelValues(api)
}

// NetworkBytes returns the counters for the bytes exchanged with a peer. They
// leave out TLS, and the check of the broker that begins a connection.
func (m *Metrics) NetworkBytes(p Peer) (received, sent prometheus.Counter) {
	return m.network.WithLabelValues(string(p), "received"), m.network.WithLabelValues(string(p), "sent")
}

// SetRewriteEnabled shows whether optional rewrites are on.
func (m *Metrics) SetRewriteEnabled(on bool) { m.rewriteEnabled.Set(flag(on)) }

// SetConfigLoaded shows whether the configuration file, as it is now, could be loaded.
func (m *Metrics) SetConfigLoaded(ok bool) { m.badConfig.Store(!ok) }

// SetCredentialsLoaded does the same for the certificate and password files.
func (m *Metrics) SetCredentialsLoaded(ok bool) { m.badCredentials.Store(!ok) }

func flag(on bool) float64 {
	if on {
		return 1
	}
	return 0
}

// WatchAuto makes each scrape call read for the state of codec auto.
func (m *Metrics) WatchAuto(read func() (level, resting int)) { m.auto.Store(&read) }

// WatchMemory makes each scrape call read.
func (m *Metrics) WatchMemory(read func() Memory) { m.memory.Store(&read) }

// WatchLog makes each scrape call dropped for the count of lost log lines.
// Similar lines that are left out on purpose are not among them.
func (m *Metrics) WatchLog(dropped func() uint64) { m.droppedLines.Store(&dropped) }
