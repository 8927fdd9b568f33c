package admin

import (
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"kproxy/internal/metrics"
)

// BenchmarkScrape is a whole gzipped scrape of a busy kproxy with 200 topics.
func BenchmarkScrape(b *testing.B) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	m := metrics.New(registry, metrics.Options{MaxTopics: 200})
	for _, d := range []metrics.Direction{metrics.Produce, metrics.Fetch} {
		for i := range 200 {
			m.Flow(d, "(other)").Topic(fmt.Sprint("payments.transactions.", i), true).AddBytes(1e9+i, 1e8+i)
		}
		for _, codec := range []string{"gzip", "snappy", "lz4", "zstd"} {
			m.AddCodecWork(d, metrics.CodecWork{Codec: codec, Op: "compress"})
			m.AddCodecWork(d, metrics.CodecWork{Codec: codec, Op: "decompress"})
			m.Flow(d, "(other)").AddBatches(metrics.Client, codec, "v2", 1, 1)
			m.Flow(d, "(other)").AddBatches(metrics.Broker, codec, "v2", 1, 1)
			m.AddEstimates(d, []metrics.Estimate{{Codec: codec}})
		}
		m.ObserveRewrite(d, time.Millisecond)
	}
	for i := range 20 {
		m.Upstream(fmt.Sprint("Api", i)).Observe(1)
		m.Requests(fmt.Sprint("Api", i), "1", false).Inc()
	}
	s := start(b, registry)
	for b.Loop() {
		resp, err := http.Get("http://" + s.Addr().String() + "/metrics")
		if err != nil {
			b.Fatal(err)
		}
		if n, err := io.Copy(io.Discard, resp.Body); err != nil || n < 50_000 {
			b.Fatalf("%d bytes, error %v", n, err)
		}
		resp.Body.Close()
	}
}
