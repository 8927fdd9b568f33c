//go:build e2e

package bench

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/crowd"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/suite"
)

func memorySection() section {
	return section{"Memory", []string{"Load", "Budget, MiB", "GOMAXPROCS", "Peak RSS, MiB", "Bound, MiB", "CPU, s", "Note"}, []trialRow{
		{"One Fetch v3 consumer of 7 MiB batches", func(t trial) {
			log := crowd.NewLog(t, latest(t), crowd.Text(7*mib, batch.Zstd)).Fill(t, 280*mib)
			proxy := t.start(32, "")
			crowd.Consumers{Count: 1, Version: crowd.OldFetch, FetchBytes: largeFetch, Bytes: log.Size()}.Start(t, via(proxy), log).Wait(t)
			t.peak(proxy, 32, 0, "")
		}},
		{"64 producers under zstd 10", func(t trial) {
			log := crowd.NewLog(t, latest(t), crowd.Text(950_000, batch.None))
			proxy := t.start(64, "rules: [{produce: {codec: zstd, level: 10}}]")
			log.WantStored(t, crowd.Producers{Count: 64, Writes: 2}.Start(t, via(proxy), log).Wait(t).Total)
			proxy.AwaitAtLeast(t, "kproxy_batches_total direction=produce peer=broker codec=zstd", 128)
			t.peak(proxy, 64, 0, "")
		}},
		{"One consumer under zstd 10", func(t trial) {
			proxy := t.start(32, "rules: [{fetch: {codec: zstd, level: 10}}]")
			crowd.Consumers{Count: 1, Version: crowd.NewFetch, FetchBytes: largeFetch, Bytes: 90 * mib}.Start(t, via(proxy), largeBatches(t)).Wait(t)
			proxy.AwaitAtLeast(t, "kproxy_batches_total direction=fetch peer=client codec=zstd", 90)
			t.peak(proxy, 32, 0, "")
		}},
		{"8 producers and 8 consumers of 16 MiB batches, all rewritten", func(t trial) {
			data := crowd.Text(16_500_000, batch.None) // With the records' framing, just under 16 MiB.
			written, read := crowd.NewLog(t, latest(t), data), crowd.NewLog(t, latest(t), data).Fill(t, 250e6)
			proxy := t.start(16, "rules: [{produce: {codec: zstd, level: 1}, fetch: {codec: lz4}}]")
			producers := crowd.Producers{Count: 8, Writes: 3}.Start(t, via(proxy), written)
			crowd.Consumers{Count: 8, Version: crowd.NewFetch, FetchBytes: 16 * mib, Bytes: 49e6}.Start(t, via(proxy), read).Wait(t)
			written.WantStored(t, producers.Wait(t).Total)
			proxy.AwaitAtLeast(t, "kproxy_batches_total direction=produce peer=broker codec=zstd", 24)
			proxy.AwaitAtLeast(t, "kproxy_batches_total direction=fetch peer=client codec=lz4", 24)
			t.peak(proxy, 16, 0, "")
		}},
		{"16 decompression bombs", func(t trial) {
			proxy := t.start(0, "limits: {memory: 64MiB}")
			crowd.NewBombs(t, latest(t)).Drop(t, via(proxy))
			t.peak(proxy, 0, 3*crowd.MaxDecompressed, "all refused")
		}},
		{"3,000 idle plain clients", func(t trial) { t.idle(3000, "", crowd.Route{}) }},
		{"9,000 idle clients, TLS on both sides", func(t trial) {
			cluster := latest(t)
			own := cluster.CA.Issue(t, "kproxy", "127.0.0.1")
			t.idle(9000, fmt.Sprintf("listen: {tls: {enabled: true, cert_file: %q, key_file: %q}}\nupstream: {bootstrap: %q, tls: {enabled: true, ca_file: %q}}",
				own.File, own.KeyFile, cluster.Broker(1).At(kafka.TLS), cluster.CA.File), crowd.Route{TLS: cluster.CA.Client(nil)})
		}},
		{"300 Metadata replies at once, of 5,000 topics", trial.metadata},
	}}
}

func via(proxy *kproxy.Proxy) crowd.Route { return crowd.Route{Addr: proxy.Addr} }

// peak reports on a kproxy whose load may pass the usual bound by extra.
func (t trial) peak(proxy *kproxy.Proxy, cores, extra int, note string) {
	peak, bound, procs := proxy.PeakRSS(t), crowd.RSSBound(t, proxy)+extra, "default"
	verdict := fmt.Sprint(bound / mib)
	if peak > bound {
		verdict += ", **missed**"
	}
	if cores > 0 {
		procs = fmt.Sprint(cores)
	}
	t.add(fmt.Sprint(proxy.Metric(t, "kproxy_memory_limit_bytes")/mib), procs, fmt.Sprint(peak/mib), verdict, figure(proxy.CPU(t).Seconds()), note)
}

func (t trial) idle(clients int, yaml string, route crowd.Route) {
	proxy := t.start(0, yaml)
	route.Addr = proxy.Addr
	before := proxy.RSS(t)
	all := crowd.Idle(t, route, clients)
	time.Sleep(2 * time.Second)
	proxy.AwaitMetric(t, "kproxy_connections", clients)
	t.peak(proxy, 0, 0, figure(float64(proxy.RSS(t)-before)/float64(clients)/kib)+" KiB each")
	all.Stop().MustSucceed(t)
}

// metadata pauses kproxy while the broker writes the replies, which would otherwise come one by one.
func (t trial) metadata() {
	const clients = 300
	topics, broker := manyTopics(t), latest(t).Broker(1).Process()
	proxy := t.start(0, "")
	all := crowd.Metadata(t, via(proxy), clients, topics)
	proxy.AwaitAtLeast(t, "kproxy_requests_total api=Metadata", 2*clients) // Each also asked as it connected.
	proxy.Signal(syscall.SIGSTOP)
	for busy, end := true, time.Now().Add(15*time.Second); busy && time.Now().Before(end); {
		before := broker.CPU(t)
		time.Sleep(500 * time.Millisecond)
		busy = broker.CPU(t)-before > 50*time.Millisecond
	}
	proxy.Signal(syscall.SIGCONT)
	all.Wait(t)
	t.peak(proxy, 0, 0, "")
}

// manyTopics are 5,000 empty ones of one partition.
var manyTopics = suite.Shared(func(t testing.TB) []string {
	names := crowd.Names("wide", 5000)
	conn := kafka.Dial(t, latest(t).Addr())
	defer conn.Close()
	for some := range slices.Chunk(names, 500) {
		req := kmsg.NewPtrCreateTopicsRequest()
		req.Version = 7
		for _, name := range some {
			req.Topics = append(req.Topics, kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: 1, ReplicationFactor: 1})
		}
		for _, created := range kafka.Do[*kmsg.CreateTopicsResponse](conn, req).Topics {
			kafka.MustSucceed(t, "create "+created.Topic, created.ErrorCode)
		}
		latest(t).AwaitMetadata(t)
	}
	return names
})
