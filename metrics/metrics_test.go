package metrics_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"kproxy/metrics"
)

func TestSeriesAreNamedAsPrometheusAdvises(t *testing.T) {
	reg := prometheus.NewPedanticRegistry()
	m := metrics.New(reg, metrics.Options{})
	m.AddCodecWork(metrics.Fetch, metrics.CodecWork{Codec: "gzip", Op: "compress"})
	m.AddBatches(metrics.Fetch, metrics.Client, "gzip", "v2", 1, 1)
	m.ObserveRewrite(metrics.Fetch, time.Second)
	m.ObserveUpstream("Fetch", time.Second)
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
			wg.Go(func() { m.AddTopicBytes(metrics.Produce, fmt.Sprint("topic-", i), true, 1, 1) })
		}
		wg.Wait()
		const peers = 2
		if got, err := testutil.GatherAndCount(reg, "kproxy_topic_bytes_total"); err != nil || got != peers*(most+1) {
			t.Errorf("a limit of %d topics gave %d series, error %v", most, got, err)
		}
	}
}
