package metrics_test

import (
	"fmt"
	"maps"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"kproxy/internal/metrics"
)

func TestSeriesAreNamedAsPrometheusAdvises(t *testing.T) {
	reg := prometheus.NewPedanticRegistry()
	m := metrics.New(reg, metrics.Options{})
	m.AddCodecWork(metrics.Fetch, metrics.CodecWork{Codec: "gzip", Op: "compress"})
	m.Flow(metrics.Fetch, "(other)").AddBatches(metrics.Client, "gzip", "v2", 1, 1)
	m.ObserveRewrite(metrics.Fetch, time.Second)
	m.Upstream("Fetch").Observe(1)
	if problems, err := testutil.GatherAndLint(reg); err != nil || len(problems) > 0 {
		t.Errorf("problems %v, error %v", problems, err)
	}
}

func TestCodecCPUIsInSecondsWithALevelOnlyWhereThereIsOne(t *testing.T) {
	reg := prometheus.NewRegistry()
	m := metrics.New(reg, metrics.Options{})
	m.AddCodecWork(metrics.Produce, metrics.CodecWork{Codec: "zstd", Op: "compress", Level: -5, CPU: 1500 * time.Millisecond})
	m.AddCodecWork(metrics.Fetch, metrics.CodecWork{Codec: "gzip", Op: "decompress", CPU: time.Second})
	const want = `# HELP kproxy_codec_cpu_seconds_total CPU time spent in codecs.
# TYPE kproxy_codec_cpu_seconds_total counter
kproxy_codec_cpu_seconds_total{codec="gzip",direction="fetch",level="",op="decompress"} 1
kproxy_codec_cpu_seconds_total{codec="zstd",direction="produce",level="-5",op="compress"} 1.5
`
	if err := testutil.GatherAndCompare(reg, strings.NewReader(want), "kproxy_codec_cpu_seconds_total"); err != nil {
		t.Error(err)
	}
}

func TestTopicLabelsStayBoundedUnderConcurrentUse(t *testing.T) {
	for _, most := range []int{0, 5} {
		reg := prometheus.NewRegistry()
		m := metrics.New(reg, metrics.Options{MaxTopics: most})
		var wg sync.WaitGroup
		for i := range 50 {
			wg.Go(func() { m.Flow(metrics.Produce, "(other)").Topic(fmt.Sprint("topic-", i), true).AddBytes(1, 1) })
		}
		wg.Wait()
		const peers = 2
		if got, err := testutil.GatherAndCount(reg, "kproxy_topic_bytes_total"); err != nil || got != peers*(most+1) {
			t.Errorf("a limit of %d topics gave %d series, error %v", most, got, err)
		}
	}
}

func TestAClientIsInTheZoneWithTheLongestPrefix(t *testing.T) {
	reg := prometheus.NewRegistry()
	m := metrics.New(reg, metrics.Options{Zones: map[string][]netip.Prefix{
		"wide":   {netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("fe80::/10")},
		"narrow": {netip.MustParsePrefix("10.1.0.0/16")},
	}})
	for client, n := range map[string]int{"10.2.0.1": 1, "fe80::1%eth0": 2, "10.1.0.1": 10, "::ffff:10.1.0.2": 20, "192.0.2.1": 100} {
		m.Flow(metrics.Fetch, metrics.ZoneOf(m.Zones(), netip.MustParseAddr(client))).AddBatches(metrics.Broker, "none", "v2", 1, n)
	}
	families, err := reg.Gather()
	got := map[string]float64{}
	for _, series := range families[len(families)-1].GetMetric() { // they are sorted by name
		got[series.GetLabel()[2].GetValue()] += series.GetCounter().GetValue()
	}
	if want := map[string]float64{"wide": 3, "narrow": 30, "(other)": 100}; err != nil || !maps.Equal(got, want) {
		t.Errorf("got %v (%v), want %v", got, err, want)
	}
}
