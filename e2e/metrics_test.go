//go:build e2e

package e2e

import (
	"runtime"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/suite"
)

func TestMetricsAgreeWithTheBytesOnTheWire(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	p := cluster.NewPartition(t)
	proxy := kproxy.Start(t, cluster.Addr(), recompressing)
	conn := kafka.Dial(t, proxy.Addr)

	const batches = 3
	var sent, raw int
	for range batches {
		records := batch.Sample(500)
		encoded := batch.New(batch.V2, batch.Gzip, records).Encode()
		conn.MustProduce(9, p, encoded)
		sent += len(encoded)
		raw += len(batch.New(batch.V2, batch.None, records).Encode())
	}
	stored, fetched := batch.Size(p.Stored(t)), batch.Size(conn.Fetch(kafka.FetchRequest(12, p, 0)))

	const headers = batches * batch.V2HeaderSize
	for _, hop := range []struct {
		side, codec, op string
		bytes           int
	}{
		{"direction=produce peer=client", "codec=gzip", "direction=produce op=decompress", sent},
		{"direction=produce peer=broker", "codec=zstd", "direction=produce op=compress", stored},
		{"direction=fetch peer=broker", "codec=zstd", "direction=fetch op=decompress", stored},
		{"direction=fetch peer=client", "codec=lz4", "direction=fetch op=compress", fetched},
	} {
		side, work := " "+hop.side+" "+hop.codec, " "+hop.op+" "+hop.codec
		proxy.AwaitMetric(t, "kproxy_batches_total format=v2"+side, batches)
		proxy.AwaitMetric(t, "kproxy_batch_bytes_total format=v2"+side, hop.bytes)
		proxy.AwaitMetric(t, "kproxy_topic_bytes_total topic="+p.Topic+" "+hop.side, hop.bytes)
		proxy.AwaitMetric(t, "kproxy_codec_raw_bytes_total"+work, raw-headers)
		proxy.AwaitMetric(t, "kproxy_codec_compressed_bytes_total"+work, hop.bytes-headers)
		if cpu := proxy.Metric(t, "kproxy_codec_cpu_seconds_total"+work); cpu <= 0 || cpu > 1 {
			t.Errorf("%s took %v CPU seconds for %d bytes", work, cpu, raw)
		}
	}

	// The connection is still open: counters must not wait for its end.
	proxy.AwaitMetric(t, "kproxy_network_bytes_total peer=client flow=received", conn.Sent)
	proxy.AwaitMetric(t, "kproxy_network_bytes_total peer=client flow=sent", conn.Received)
	proxy.AwaitMetric(t, "kproxy_requests_total api=Produce version=9", batches)
	proxy.AwaitMetric(t, "kproxy_connections", 1)
	conn.Close()
	proxy.AwaitMetric(t, "kproxy_connections", 0)
	proxy.AwaitMetric(t, "kproxy_connections_closed_total", 1)
}

func TestIdleProxyHoldsAtMost25MB(t *testing.T) {
	t.Parallel()
	proxy := kproxy.Start(t, oneBroker(t).Addr(), recompressing)
	kafka.Do[*kmsg.MetadataResponse](kafka.Dial(t, proxy.Addr), kafka.MetadataRequest(12))

	resident := residentBytes(t, proxy)
	t.Logf("resident: %.1f MB", resident/1e6)
	if resident > 25e6 {
		t.Error("want at most 25 MB")
	}
}

func residentBytes(t *testing.T, proxy *kproxy.Proxy) float64 {
	t.Helper()
	if runtime.GOOS != "linux" {
		suite.Missing(t, "Linux's /proc")
	}
	resident := proxy.Metric(t, "process_resident_memory_bytes")
	if resident == 0 {
		t.Fatal("/metrics has no process_resident_memory_bytes")
	}
	return resident
}
