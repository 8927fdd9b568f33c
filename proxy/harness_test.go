package proxy_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"kproxy/codec"
	"kproxy/internal/batchtest"
	"kproxy/internal/brokertest"
	series "kproxy/internal/metrics"
	"kproxy/metrics"
	"kproxy/proxy"
	"kproxy/rewrite"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const maxTopics = 3

// rig is a proxy, and the mock broker behind it if there is one.
type rig struct {
	*testing.T
	broker   *brokertest.Broker
	proxy    *proxy.Proxy
	registry *prometheus.Registry
	metrics  *series.Metrics
	log      logBuffer
	// clientTLS is for dial, if the listener has TLS.
	clientTLS *tls.Config
}

// start runs a proxy in front of a mock of Kafka 4.
func start(t *testing.T, o proxy.Options) *rig {
	t.Helper()
	return startWith(t, brokertest.Kafka4(), o)
}

func startWith(t *testing.T, release brokertest.Release, o proxy.Options) *rig {
	t.Helper()
	broker := brokertest.Start(t, release)
	o.Bootstrap = []string{broker.Addr()}
	r := startProxy(t, o)
	r.broker = broker
	return r
}

// startProxy also makes every test check that no lease or connection is left.
func startProxy(t *testing.T, o proxy.Options) *rig {
	t.Helper()
	r := &rig{T: t, registry: prometheus.NewRegistry()}
	o.Listen = "127.0.0.1:0"
	o.Logger = slog.New(slog.NewTextHandler(&r.log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	o.Metrics = metrics.New(r.registry, metrics.Options{MaxTopics: maxTopics, MaxClients: 3})
	r.metrics = (*series.Metrics)(o.Metrics)
	var err error
	if r.proxy, err = proxy.Start(o); err != nil {
		t.Fatal(err)
	}
	r.log.flush = r.proxy.FlushLog
	t.Cleanup(func() {
		now, cancel := context.WithCancel(context.WithoutCancel(t.Context()))
		cancel()
		_ = r.proxy.Shutdown(now)
		for _, gauge := range []string{"memory_used_bytes", "connections"} {
			if left := r.metric(gauge); left != 0 {
				t.Errorf("%s is %v after Shutdown", gauge, left)
			}
		}
		if t.Failed() || r.metric("connections_closed_total", "reason=panic") > 0 {
			t.Errorf("the proxy's log:\n%.8000s", r.log.String())
		}
	})
	return r
}

func (r *rig) dial() *brokertest.Client {
	r.Helper()
	if r.clientTLS != nil {
		return brokertest.DialTLS(r.T, r.proxy.Addr().String(), r.clientTLS)
	}
	return brokertest.Dial(r.T, r.proxy.Addr().String())
}

// series returns those of a metric that have all the labels, given as name=value.
func (r *rig) series(name string, labels ...string) []*dto.Metric {
	r.Helper()
	families, err := r.registry.Gather()
	if err != nil {
		r.Fatal(err)
	}
	i := slices.IndexFunc(families, func(f *dto.MetricFamily) bool { return f.GetName() == "kproxy_"+name })
	if i < 0 {
		return nil
	}
	return slices.DeleteFunc(families[i].GetMetric(), func(m *dto.Metric) bool {
		return slices.ContainsFunc(labels, func(want string) bool {
			return !slices.ContainsFunc(m.GetLabel(), func(l *dto.LabelPair) bool { return l.GetName()+"="+l.GetValue() == want })
		})
	})
}

// metric sums series. A histogram counts its observations.
func (r *rig) metric(name string, labels ...string) (sum int) {
	r.Helper()
	for _, m := range r.series(name, labels...) {
		sum += int(m.GetCounter().GetValue()+m.GetGauge().GetValue()) + int(m.GetHistogram().GetSampleCount())
	}
	return sum
}

// await waits for a metric, which may move just after the client has its reply.
func (r *rig) await(want int, name string, labels ...string) {
	r.Helper()
	got := 0
	defer func() {
		if got != want {
			r.Logf("%s%v is %d, want %d", name, labels, got, want)
		}
	}()
	brokertest.Eventually(r.T, name+" has its value", func() bool {
		got = r.metric(name, labels...)
		return got == want
	})
}

func (r *rig) awaitClosed(n int, reason string) {
	r.Helper()
	r.await(n, "connections_closed_total", "reason="+reason)
}

func (r *rig) awaitRequests(n int, key kmsg.Key) {
	r.Helper()
	brokertest.Eventually(r.T, "the broker has its requests", func() bool { return len(r.broker.Requests(key)) >= n })
}

// awaitLog waits for a line with all the parts.
func (r *rig) awaitLog(parts ...string) {
	r.Helper()
	brokertest.Eventually(r.T, "the log has "+strings.Join(parts, " and "), func() bool { return r.log.count(parts...) > 0 })
}

type logBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
	// flush, if set, brings in the lines that are still queued.
	flush func()
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.buf.Write(p)
}

func (l *logBuffer) String() string {
	if l.flush != nil {
		l.flush()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.buf.String()
}

func (l *logBuffer) count(parts ...string) (lines int) {
	for line := range strings.Lines(l.String()) {
		if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
			lines++
		}
	}
	return lines
}

func to(c codec.Codec) rewrite.Target { return rewrite.Target{Recompress: true, Codec: c} }

func producing(target rewrite.Target) proxy.Options {
	return proxy.Options{Rules: []proxy.Rule{{Produce: &target}}}
}

func fetching(target rewrite.Target, accept ...codec.Codec) proxy.Options {
	return proxy.Options{Rules: []proxy.Rule{{Fetch: &proxy.FetchRule{Target: target, Accept: accept}}}}
}

// text is a v2 batch of n records from an offset on.
func text(c codec.Codec, first int64, n int) []byte { return batchtest.V2(c, batchtest.Text(first, n)) }

// textFor is ten records in the newest format that a Produce version carries.
func textFor(version int16, c codec.Codec) []byte {
	if version >= 3 {
		return text(c, 0, 10)
	}
	return batchtest.Legacy(int8(version/2), c, batchtest.Text(0, 10))
}

// fetchMagic is the newest format that a Fetch version carries.
func fetchMagic(version int16) int8 { return int8(min(version/2, 2)) }

func ping() kmsg.Request { return brokertest.Empty(kmsg.Heartbeat, 0) }

// produce returns the reply's partitions, by number.
func produce(c *brokertest.Client, req *kmsg.ProduceRequest) map[int32]kmsg.ProduceResponseTopicPartition {
	parts := map[int32]kmsg.ProduceResponseTopicPartition{}
	for _, t := range c.Do(req).(*kmsg.ProduceResponse).Topics {
		for _, p := range t.Partitions {
			parts[p.Partition] = p
		}
	}
	return parts
}

// stored returns the version and the partitions of the broker's latest Produce.
func (r *rig) stored() (int16, []kmsg.ProduceRequestTopicPartition) {
	r.Helper()
	req := r.broker.Last(r.T, kmsg.Produce).Body.(*kmsg.ProduceRequest)
	return req.Version, req.Topics[0].Partitions
}

func fetch(c *brokertest.Client, req *kmsg.FetchRequest) []kmsg.FetchResponseTopicPartition {
	parts := c.Do(req).(*kmsg.FetchResponse).Topics[0].Partitions
	slices.SortStableFunc(parts, func(a, b kmsg.FetchResponseTopicPartition) int { return int(a.Partition - b.Partition) }) // they take turns
	return parts
}

// upstreamFetch returns the broker's latest Fetch.
func (r *rig) upstreamFetch() *kmsg.FetchRequest {
	r.Helper()
	return r.broker.Last(r.T, kmsg.Fetch).Body.(*kmsg.FetchRequest)
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func sameBytes(t *testing.T, what string, got, want []byte) {
	t.Helper()
	if !bytes.Equal(got, want) {
		t.Fatalf("%s: got %d bytes %.60x, want %d bytes %.60x", what, len(got), got, len(want), want)
	}
}

// holds checks that a records field has the records, all in one format and codec.
func holds(t *testing.T, set []byte, magic int8, c codec.Codec, want []batchtest.Record) {
	t.Helper()
	for _, b := range batchtest.Batches(t, set) {
		equal(t, "format", b.Magic, magic)
		equal(t, "codec", b.Codec, c)
	}
	batchtest.Equal(t, batchtest.Records(t, set), batchtest.InFormat(magic, want))
}
