//go:build e2e

package bench

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/crowd"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/pki"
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
		{"9,000 idle plain clients", func(t trial) { t.idle("", crowd.Route{}) }},
		{"9,000 idle TLS clients", func(t trial) {
			ca := pki.NewCA(t)
			own := ca.Issue(t, "kproxy", "127.0.0.1")
			t.idle(fmt.Sprintf("listen: {tls: {enabled: true, cert_file: %q, key_file: %q}}", own.File, own.KeyFile), crowd.Route{TLS: ca.Client(nil)})
		}},
		{"300 Metadata replies of 5,000 topics", func(t trial) {
			topics := manyTopics(t)
			proxy := t.start(0, "")
			crowd.Metadata(t, via(proxy), 300, topics)
			t.peak(proxy, 0, 0, "")
		}},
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

func (t trial) idle(yaml string, route crowd.Route) {
	const clients = 9000
	proxy := t.start(0, yaml)
	route.Addr = proxy.Addr
	before := proxy.RSS(t)
	all := crowd.Idle(t, route, clients)
	time.Sleep(2 * time.Second)
	proxy.AwaitMetric(t, "kproxy_connections", clients)
	t.peak(proxy, 0, 0, figure(float64(proxy.RSS(t)-before)/clients/kib)+" KiB each")
	all.Stop().MustSucceed(t)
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
