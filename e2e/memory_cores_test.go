//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/crowd"
	"kproxy/e2e/internal/kproxy"
)

// mostCores is the worst case, for loads that are too heavy to run at each GOMAXPROCS.
const mostCores = 64

// onAnyCores runs a subtest for each GOMAXPROCS, in turn.
func onAnyCores(t *testing.T, yaml string, test func(*testing.T, *kproxy.Proxy)) {
	t.Helper()
	for _, cores := range []int{2, 16, mostCores} {
		t.Run(fmt.Sprint(cores, " cores"), func(t *testing.T) { test(t, startOnCores(t, cores, yaml)) })
	}
}

func startOnCores(t *testing.T, cores int, yaml string) *kproxy.Proxy {
	t.Helper()
	return kproxy.Program{Path: kproxy.Binary(t), Env: []string{fmt.Sprint("GOMAXPROCS=", cores)}}.Start(t, oneBroker(t).Addr(), yaml)
}

// wantPromisedRSS holds the peak to twice the budget, and the cost of each connection.
func wantPromisedRSS(t *testing.T, proxy *kproxy.Proxy) {
	t.Helper()
	wantPeakRSS(t, proxy, crowd.RSSBound(t, proxy))
}

// largestBatch is a sixteenth of smallBudget, less room for the records' framing.
const largestBatch = 4_100_000

func TestMemoryIsBoundedWhenAnOldConsumerReadsLargeBatches(t *testing.T) {
	t.Parallel()
	log := crowd.NewLog(t, oneBroker(t), crowd.Text(largestBatch, batch.Zstd)).Fill(t, 14*largestBatch)
	onAnyCores(t, smallBudget, func(t *testing.T, proxy *kproxy.Proxy) {
		crowd.Consumers{Count: 1, Version: crowd.OldFetch, FetchBytes: largeFetch, Bytes: log.Size()}.Start(t, via(proxy), log).Wait(t)
		wantPromisedRSS(t, proxy)
	})
}

func TestMemoryIsBoundedWhenLargeBatchesAreRewrittenBothWays(t *testing.T) {
	t.Parallel()
	const each, batches = 8, 2
	data := crowd.Text(largestBatch, batch.None)
	read := crowd.NewLog(t, oneBroker(t), data).Fill(t, each*batches*largestBatch)
	onAnyCores(t, smallBudget+"rules: [{produce: {codec: zstd, level: 1}, fetch: {codec: lz4}}]", func(t *testing.T, proxy *kproxy.Proxy) {
		written := crowd.NewLog(t, oneBroker(t), data)
		producers := crowd.Producers{Count: each, Writes: batches}.Start(t, via(proxy), written)
		crowd.Consumers{Count: each, Version: crowd.NewFetch, FetchBytes: 4 << 20, Bytes: batches * largestBatch}.Start(t, via(proxy), read).Wait(t)
		written.WantStored(t, producers.Wait(t).Total)
		proxy.AwaitAtLeast(t, "kproxy_batches_total direction=produce peer=broker codec=zstd", each*batches)
		proxy.AwaitAtLeast(t, "kproxy_batches_total direction=fetch peer=client codec=lz4", each*batches)
		wantPromisedRSS(t, proxy)
	})
}

func TestMemoryIsBoundedWhenManyConsumersExpandABacklog(t *testing.T) {
	t.Parallel()
	onAnyCores(t, smallBudget+expanding, func(t *testing.T, proxy *kproxy.Proxy) {
		crowd.Consumers{Count: 40, Version: crowd.NewFetch, FetchBytes: largeFetch, Bytes: 8 * megabyte}.Start(t, via(proxy), zstdBacklog(t)).Wait(t)
		wantPromisedRSS(t, proxy)
	})
}

// Each encoder of zstd 10 takes tens of megabytes, so these two have the default budget.

func TestMemoryIsBoundedWhenProducersShareZstd10(t *testing.T) {
	t.Parallel()
	const producers = 48
	onAnyCores(t, "rules: [{produce: {codec: zstd, level: 10}}]", func(t *testing.T, proxy *kproxy.Proxy) {
		log := crowd.NewLog(t, oneBroker(t), crowd.Text(300_000, batch.None))
		log.WantStored(t, crowd.Producers{Count: producers, Writes: 1}.Start(t, via(proxy), log).Wait(t).Total)
		proxy.AwaitAtLeast(t, "kproxy_batches_total direction=produce peer=broker codec=zstd", producers)
		wantPromisedRSS(t, proxy)
	})
}

func TestMemoryIsBoundedWhenAConsumerReadsZstd10(t *testing.T) {
	t.Parallel()
	const size = 16 << 20
	onAnyCores(t, "rules: [{fetch: {codec: zstd, level: 10}}]", func(t *testing.T, proxy *kproxy.Proxy) {
		crowd.Consumers{Count: 1, Version: crowd.NewFetch, FetchBytes: size, Bytes: size}.Start(t, via(proxy), plainBacklog(t)).Wait(t)
		proxy.AwaitAtLeast(t, "kproxy_batches_total direction=fetch peer=client codec=zstd", size/(64<<10))
		wantPromisedRSS(t, proxy)
	})
}

func TestMemoryIsBoundedForIdleTLSClients(t *testing.T) {
	t.Parallel()
	const clients = 400
	ca, own := frontCA(t)
	onAnyCores(t, smallBudget+listenTLS(own, ""), func(t *testing.T, proxy *kproxy.Proxy) {
		before := proxy.RSS(t)
		idle := crowd.Idle(t, crowd.Route{Addr: proxy.Addr, TLS: ca.Client(nil)}, clients)
		proxy.AwaitMetric(t, "kproxy_connections", clients)
		// They use none of the budget, so its share of the bound would hide their cost.
		wantPeakRSS(t, proxy, before+clients*crowd.ConnectionCost)
		idle.Stop().MustSucceed(t)
	})
}

func TestLargeMetadataRepliesAreNotDecoded(t *testing.T) {
	t.Parallel()
	const clients = 40
	// The broker lists absent topics too, and real ones would take long to create.
	topics := crowd.Names(strings.Repeat("absent", 10), 5000)
	onAnyCores(t, smallBudget, func(t *testing.T, proxy *kproxy.Proxy) {
		before := proxy.Metric(t, "go_memstats_mallocs_total")
		crowd.Metadata(t, via(proxy), clients, topics).Wait(t)
		if each := int(proxy.Metric(t, "go_memstats_mallocs_total")-before) / clients; each >= len(topics) {
			t.Errorf("%d allocations for a reply of %d topics, want fewer than one for each", each, len(topics))
		}
		wantNoWaitForMemory(t, proxy)
		wantPromisedRSS(t, proxy)
	})
}
