package exchange

import (
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/clients"
	"kproxy/internal/merge"
	"kproxy/internal/metrics"
	"kproxy/rewrite"
)

// unknown is the one label value for APIs and versions that kmsg lacks.
const unknown = "unknown"

var newestKnown = func() (newest [kmsg.MaxKey + 1]int16) {
	for key := range newest {
		newest[key] = -1
		if req := kmsg.RequestForKey(int16(key)); req != nil {
			newest[key] = req.MaxVersion()
		}
	}
	return newest
}()

// APILabel returns an API's name, as metrics show it.
func APILabel(key kmsg.Key) string {
	if key < 0 || key > kmsg.MaxKey || newestKnown[key] < 0 {
		return unknown
	}
	return key.Name()
}

// StartSeries makes the counters of faults begin at zero, so that the first
// fault shows as an increase.
func StartSeries(m *metrics.Metrics) {
	m.AddCacheLookups(0, 0)
	m.AddMerged(0, 0, 0)
	for _, reason := range merge.Reasons() {
		m.AddNotMerged(string(reason), 0)
	}
	for api, lasting := range lastingErrors {
		for _, e := range lasting {
			m.AddBrokerErrors(api.Name(), e.Message, 0)
		}
	}
	for _, dir := range []metrics.Direction{metrics.Produce, metrics.Fetch} {
		m.AddLosses(dir, 0, 0)
		m.AddTranscoded(dir, 0)
		for _, reason := range rewrite.Reasons() {
			m.AddSkipped(dir, reason.String(), 0)
			m.AddRewriteErrors(dir, reason.String(), 0)
		}
	}
}

// traffic is what counting a client's batches in one direction keeps between frames.
type traffic struct {
	flow        *metrics.Flow
	noted       noted[rewrite.Batches]
	faults      faultLog
	passthrough passthrough
}

func (c *Client) traffic(dir metrics.Direction) *traffic {
	if dir == metrics.Produce {
		return &c.produced
	}
	return &c.fetched
}

func (c *Client) acknowledgedTraffic() *traffic {
	if c.acknowledged == nil {
		c.acknowledged = &traffic{flow: c.shared.Metrics.Flow(metrics.Produce, c.zone)}
	}
	return c.acknowledged
}

// noted spares the registry of clients, which all share, from hearing the same of a busy one.
type noted[T comparable] struct {
	who  clients.Identity
	what T
	at   time.Time
}

func (n *noted[T]) isNews(who clients.Identity, what T) bool {
	if n.who == who && n.what == what && time.Since(n.at) < time.Second {
		return false
	}
	*n = noted[T]{who, what, time.Now()}
	return true
}

type requestKind struct {
	key        kmsg.Key
	version    int16
	translated bool
}

// count puts the request into the metrics and /clients, once.
func (x *exchange) count() {
	if x.counted {
		return
	}
	x.counted = true
	c, kind := x.client, requestKind{x.header.Key, x.header.Version, x.translated()}
	if c.requests == nil || c.requestsKind != kind {
		api, version := APILabel(kind.key), unknown
		if api != unknown && kind.version >= 0 && kind.version <= newestKnown[kind.key] {
			version = strconv.Itoa(int(kind.version))
		}
		c.requests, c.requestsKind = x.shared.Metrics.Requests(api, version, kind.translated), kind
	}
	if c.requests.Inc(); c.requestNoted.isNews(x.who, kind) {
		x.shared.Clients.Request(x.who, kind.key, kind.version)
	}
}

func (x *exchange) countWork(dir metrics.Direction, t *rewrite.Tally) {
	if t.CacheHits+t.CacheMisses > 0 {
		x.shared.Metrics.AddCacheLookups(t.CacheHits, t.CacheMisses)
	}
	if t.Transcoded > 0 {
		x.shared.Metrics.AddTranscoded(dir, t.Transcoded)
	}
	if t.TranscoderFault != nil {
		x.shared.Metrics.SetTranscoderFailed()
		x.shared.Log.Error("the transcoder failed a check, and is off until a restart; the libraries take over", "direction", string(dir), "cause", t.TranscoderFault)
	}
	for _, w := range t.Work {
		x.shared.Metrics.AddCodecWork(dir, metrics.CodecWork{
			Codec: w.Codec.String(), Op: w.Op.String(), Level: w.Level,
			RawBytes: w.RawBytes, CompressedBytes: w.CompressedBytes, CPU: w.CPU,
		})
	}
}

// countDelivered counts the batches of a frame that goes out.
func (x *exchange) countDelivered(dir metrics.Direction, t *rewrite.Tally) {
	from, to := metrics.Client, metrics.Broker
	if dir == metrics.Fetch {
		from, to = to, from
	}
	x.countBatches(x.client.traffic(dir), from, t.In)
	x.countBatches(x.client.traffic(dir), to, t.Out)
	for _, reason := range rewrite.Reasons() {
		if n := t.Skipped(reason); n > 0 {
			x.shared.Metrics.AddSkipped(dir, reason.String(), n)
		}
	}
	if t.LostHeaders > 0 || t.LostTimestamps > 0 {
		x.shared.Metrics.AddLosses(dir, t.LostHeaders, t.LostTimestamps)
	}
}

func (x *exchange) countBatches(t *traffic, peer metrics.Peer, batches []rewrite.Batches) {
	for _, b := range batches {
		name := unknown
		if b.Codec.Valid() {
			name = b.Codec.String()
		}
		t.flow.AddBatches(peer, name, b.Format.String(), b.Count, b.Bytes)
		if peer == metrics.Client && t.noted.isNews(x.who, rewrite.Batches{Format: b.Format, Codec: b.Codec}) {
			x.shared.Clients.Batches(x.who, uint8(b.Codec), uint8(b.Format-rewrite.V0))
		}
	}
}

// faultLogPeriod is how often a connection logs the same fault.
const faultLogPeriod = 10 * time.Second

// faultLog keeps a client that retries a bad batch from flooding the log.
type faultLog struct {
	since  time.Time
	logged map[fault]bool
}

type fault struct {
	topic     topicKey
	partition int32
	offset    int64
}

// report counts and logs a required rewrite that failed.
func (x *exchange) report(dir metrics.Direction, topic topicKey, partition int32, err *rewrite.Error) {
	const most = 100
	x.shared.Metrics.AddRewriteErrors(dir, err.Reason.String(), 1)
	l := &x.client.traffic(dir).faults
	if time.Since(l.since) > faultLogPeriod {
		*l = faultLog{since: time.Now(), logged: map[fault]bool{}}
	}
	if f := (fault{topic, partition, err.Offset}); !l.logged[f] && len(l.logged) < most {
		l.logged[f] = true
		cause := err.Cause.Error()
		if err.Reason == rewrite.Oversized {
			cause += "; see limits.max_decompressed_bytes and limits.max_frame_bytes"
		}
		x.client.log.Error("a required rewrite failed", "direction", string(dir), "client_id", x.header.ClientID,
			"topic", topic.String(), "partition", partition, "offset", err.Offset, "cause", cause)
	}
}
