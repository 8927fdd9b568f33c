//go:build e2e

package e2e

import (
	"testing"
	"time"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/pki"
	"kproxy/e2e/internal/prometheus"
)

const (
	alertsFile      = "../deploy/prometheus/alerts.yaml"
	certificateDays = 10
)

// scrapedProxy is a kproxy with TLS and a zone, and a Prometheus that scrapes it.
type scrapedProxy struct {
	proxy     *kproxy.Proxy
	server    *prometheus.Server
	ca        pki.CA
	cluster   *kafka.Cluster
	partition *kafka.Partition
	// The test's own count since the last call of watch.
	produced, fetched bytesInOut
}

type bytesInOut struct{ in, out float64 }

func (b *bytesInOut) add(in, out int) { b.in, b.out = b.in+float64(in), b.out+float64(out) }
func (b *bytesInOut) saved() float64  { return b.in - b.out }

func startScrapedProxy(t *testing.T) *scrapedProxy {
	t.Helper()
	s := &scrapedProxy{cluster: oneBroker(t), ca: pki.NewCA(t)}
	s.partition = s.cluster.NewPartition(t)
	own := s.ca.IssueUntil(t, time.Now().Add(certificateDays*24*time.Hour), "kproxy", "127.0.0.1")
	s.proxy = kproxy.Start(t, s.cluster.Addr(), `
metrics: {zones: {here: [127.0.0.0/8]}}
rules:
  - {client_ids: [old], fetch: {accept: []}}
  - `+burstRule+`
  - {produce: {codec: lz4}, fetch: {codec: zstd}}
`+listenTLS(own, ""))
	s.server = prometheus.Start(t, s.proxy.Admin, alertsFile)
	return s
}

// clientKind is a client's name, and the versions and format that it speaks.
type clientKind struct {
	id             string
	produce, fetch int16
	format         batch.Format
}

var (
	currentKind = clientKind{"current", 9, 12, batch.V2}
	oldKind     = clientKind{"old", 1, 1, batch.V0}
)

// produce writes one uncompressed batch, and returns its offset and its size in the broker's log.
func (s *scrapedProxy) produce(t *testing.T, kind clientKind) (offset int64, stored int) {
	t.Helper()
	conn, direct := s.dial(t, kind), kafka.Dial(t, s.cluster.Addr())
	defer conn.Close()
	defer direct.Close()
	sent := batch.New(kind.format, batch.None, kind.format.Keep(batch.Sample(100))).Encode()
	offset = conn.MustProduce(kind.produce, s.partition, sent)
	stored = batch.Size(direct.Fetch(kafka.FetchRequest(12, s.partition, offset)))
	s.produced.add(len(sent), stored)
	return offset, stored
}

func (s *scrapedProxy) produceAndFetch(t *testing.T, kind clientKind) {
	t.Helper()
	offset, stored := s.produce(t, kind)
	conn := s.dial(t, kind)
	defer conn.Close()
	s.fetched.add(stored, batch.Size(conn.Fetch(kafka.FetchRequest(kind.fetch, s.partition, offset))))
}

func (s *scrapedProxy) dial(t *testing.T, kind clientKind) *kafka.Conn {
	t.Helper()
	conn := kafka.DialTLS(t, s.proxy.Addr, s.ca.Client(nil))
	conn.ClientID = &kind.id
	return conn
}

// awaitScrape waits until Prometheus has all the traffic so far. A connection ends only after its bytes are counted.
func (s *scrapedProxy) awaitScrape(t *testing.T) time.Time {
	t.Helper()
	s.proxy.AwaitMetric(t, "kproxy_connections", 0)
	if s.produced.in > 0 { // writes count as accepted only once the topic's setting is known
		s.proxy.AwaitMetric(t, "kproxy_topic_codec_info compression_type=producer", 1)
	}
	return s.server.AwaitScrape(t, s.proxy.Admin)
}

// watch opens the dashboard on the range in which traffic ran. Prometheus sees no
// growth in a series' first sample, so the same kind of traffic must have run before.
func (s *scrapedProxy) watch(t *testing.T, traffic func()) *grafanaView {
	t.Helper()
	start := s.awaitScrape(t)
	s.produced, s.fetched = bytesInOut{}, bytesInOut{}
	traffic()
	return openDashboard(t, s.server, start, s.awaitScrape(t))
}
