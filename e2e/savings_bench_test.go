//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/corpus"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
)

// These benchmarks each run for a set time and report ratios. Use -benchtime 1x.

func batchOf(values ...[]byte) batch.Batch {
	records := make([]batch.Record, len(values))
	for i, value := range values {
		records[i] = batch.Record{Offset: int64(i), Timestamp: time.Now().UnixMilli(), Value: value}
	}
	return batch.New(batch.V2, batch.None, records)
}

// fullBatch is about 16 KiB, uncompressed.
func fullBatch(values [][]byte) []byte {
	n := 0
	for size := 0; size < 16<<10; n++ {
		size += len(values[n])
	}
	return batchOf(values[:n]...).Encode()
}

// paced calls step n times at a steady rate.
func paced(n, perSecond int, step func(i int)) {
	start := time.Now()
	for i := range n {
		time.Sleep(time.Until(start.Add(time.Duration(i) * time.Second / time.Duration(perSecond))))
		step(i)
	}
}

// BenchmarkMerging writes one-record batches at a steady rate, while a direct
// consumer and one behind kproxy keep up. Then both read the topic again.
func BenchmarkMerging(b *testing.B) {
	for _, perSecond := range []int{50, 500} {
		b.Run(fmt.Sprint(perSecond, "-a-second"), func(b *testing.B) { benchmarkMerging(b, perSecond) })
	}
}

func benchmarkMerging(b *testing.B, perSecond int) {
	const seconds = 15
	cluster, values := oneBroker(b), corpus.Load(b)[0].Values
	values = values[:min(len(values), seconds*perSecond)]
	p := cluster.NewPartition(b)
	proxy := kproxy.Start(b, cluster.Addr(), `rules: [{fetch: {codec: zstd, merge: all, min_bytes: 64KiB, max_wait: 100ms}}]`)

	conns := []*kafka.Conn{kafka.Dial(b, cluster.Addr()), kafka.Dial(b, proxy.Addr)}
	var size [2]int
	var arrived [2][]time.Time
	var consumers sync.WaitGroup
	for side, conn := range conns {
		consumers.Go(func() {
			for len(arrived[side]) < len(values) {
				req := kafka.FetchRequest(12, p, int64(len(arrived[side])))
				req.MinBytes, req.MaxWaitMillis = 1, 500
				got := conn.Fetch(req)
				size[side] += batch.Size(got)
				arrived[side] = append(arrived[side], slices.Repeat([]time.Time{time.Now()}, len(batch.Records(got)))...)
			}
		})
	}
	producer := kafka.Dial(b, cluster.Addr())
	paced(len(values), perSecond, func(i int) { producer.MustProduce(9, p, batchOf(values[i]).Encode()) })
	consumers.Wait()

	delays := make([]time.Duration, len(values))
	for i := range delays {
		delays[i] = arrived[1][i].Sub(arrived[0][i])
	}
	slices.Sort(delays)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(size[0])/float64(size[1]), "x-tailing")
	b.ReportMetric(float64(delays[len(delays)/2].Milliseconds()), "added-ms-p50")
	b.ReportMetric(float64(delays[len(delays)*99/100].Milliseconds()), "added-ms-p99")
	b.ReportMetric(float64(batch.Size(conns[0].ReadLog(12, p)))/float64(batch.Size(conns[1].ReadLog(12, p))), "x-catching-up")
}

// flood produces as fast as it can, with five requests in flight, and returns
// bytes per second.
func flood(b *testing.B, cluster *kafka.Cluster, proxy *kproxy.Proxy, records []byte) float64 {
	const lasting = 4 * time.Second
	conn, req := kafka.Dial(b, proxy.Addr), kafka.ProduceRequest(9, cluster.NewPartition(b), records)
	defer conn.Close()
	for range 5 {
		conn.Send(req)
	}
	done, start := 0, time.Now()
	for ; time.Since(start) < lasting; done++ {
		kafka.MustSucceed(b, "produce", kafka.Receive[*kmsg.ProduceResponse](conn).Topics[0].Partitions[0].ErrorCode)
		conn.Send(req)
	}
	return float64(done*len(records)) / time.Since(start).Seconds()
}

// BenchmarkAutoUnderOverload gives codec auto half of the cores that zstd 1 would
// need for the throughput of codec keep, and compares the two in turns.
func BenchmarkAutoUnderOverload(b *testing.B) {
	cluster, records := oneBroker(b), fullBatch(corpus.Load(b)[0].Values)
	keep := kproxy.Start(b, cluster.Addr(), "")
	zstd := kproxy.Start(b, cluster.Addr(), `rules: [{produce: {codec: zstd, level: 1}}]`)
	flood(b, cluster, zstd, records) // which also warms the broker
	cpuPerByte := zstd.Metric(b, "kproxy_codec_cpu_seconds_total") / zstd.Metric(b, "kproxy_codec_raw_bytes_total")
	cores := flood(b, cluster, keep, records) * cpuPerByte / 2
	auto := kproxy.Start(b, cluster.Addr(), fmt.Sprintf("limits: {codec_cores: %f}\nrules: [{produce: {codec: auto}}]", cores))

	var ratios []float64
	for range 5 {
		ratios = append(ratios, flood(b, cluster, auto, records)/flood(b, cluster, keep, records))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(cores, "codec-cores")
	b.ReportMetric(ratios[0], "x-keep-first")
	slices.Sort(ratios)
	b.ReportMetric(ratios[0], "x-keep-min")
	b.ReportMetric(ratios[len(ratios)/2], "x-keep-median")
}

// BenchmarkEstimates sends the same traffic, both ways, through a kproxy that
// estimates and one that does not.
func BenchmarkEstimates(b *testing.B) {
	const perSecond, seconds = 200, 30
	cluster, records := oneBroker(b), fullBatch(corpus.Load(b)[0].Values)
	p := cluster.NewPartition(b)
	proxies := []*kproxy.Proxy{kproxy.Start(b, cluster.Addr(), "metrics: {estimate: false}"), kproxy.Start(b, cluster.Addr(), "")}
	conns := []*kafka.Conn{kafka.Dial(b, proxies[0].Addr), kafka.Dial(b, proxies[1].Addr)}
	paced(perSecond*seconds, perSecond, func(int) {
		for _, conn := range conns {
			conn.Fetch(kafka.FetchRequest(12, p, conn.MustProduce(9, p, records)))
		}
	})
	const cpu = "process_cpu_seconds_total"
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(100*(proxies[1].Metric(b, cpu)-proxies[0].Metric(b, cpu))/seconds, "%-of-a-core")
	b.ReportMetric(proxies[1].Metric(b, "kproxy_estimate_bytes_total codec=current")/float64(len(records)), "samples")
	b.ReportMetric(proxies[0].Metric(b, "process_resident_memory_bytes")/1e6, "RSS-MB-without")
	b.ReportMetric(proxies[1].Metric(b, "process_resident_memory_bytes")/1e6, "RSS-MB-with")
}
