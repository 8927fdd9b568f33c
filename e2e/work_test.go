//go:build e2e

package e2e

import (
	"slices"
	"testing"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/crowd"
	"kproxy/e2e/internal/kproxy"
)

func TestBrokerSendsAnExpandedBacklogAboutOnce(t *testing.T) {
	t.Parallel()
	log := crowd.NewLog(t, oneBroker(t), crowd.Text(16<<10, batch.Zstd)).Fill(t, 30*megabyte)
	proxy := kproxy.Start(t, oneBroker(t).Addr(), "rules: [{fetch: {accept: [none]}}]")

	crowd.Consumers{Count: 1, Version: crowd.NewFetch, FetchBytes: 1 << 20, Bytes: log.Size()}.Start(t, via(proxy), log).Wait(t)
	proxy.AwaitAtLeast(t, "kproxy_batch_bytes_total direction=fetch peer=client codec=none", log.Size())
	if sent := proxy.Metric(t, "kproxy_network_bytes_total peer=broker flow=received"); sent > 1.3*float64(log.StoredBytes) {
		t.Errorf("the broker sent %.0f bytes of a backlog of %d, want at most 1.3 times that", sent, log.StoredBytes)
	}
}

// No counter shows the matching of patterns, so this compares CPU time: each
// side's cheapest turn, with room for a busy machine.
func TestManyRulesCostAFetchLittleMoreThanOne(t *testing.T) {
	t.Parallel()
	topics := crowd.Names("absent", 2000)
	var proxies []*kproxy.Proxy
	var fetchers []func(int)
	for _, rules := range []int{500, 1} {
		proxy := kproxy.Start(t, oneBroker(t).Addr(), crowd.FetchRules(rules))
		proxies, fetchers = append(proxies, proxy), append(fetchers, crowd.WideFetcher(t, via(proxy), topics))
	}
	var costs [2][]float64
	for range 8 {
		for i, proxy := range proxies {
			before := proxy.CPU(t)
			fetchers[i](5)
			costs[i] = append(costs[i], (proxy.CPU(t) - before).Seconds())
		}
	}
	if ratio := slices.Min(costs[0]) / slices.Min(costs[1]); ratio > 2 {
		t.Errorf("500 rules take %.1f times the CPU of one, want at most 2", ratio)
	}
}

// A request that is decoded allocates, and one that is only walked does not.
func TestRuleForOneTopicAddsNoWorkToAnother(t *testing.T) {
	t.Parallel()
	const writes = 8000 // beside which a scrape's own allocations are few
	allocations := func(rules string) float64 {
		proxy, log := kproxy.Start(t, oneBroker(t).Addr(), "metrics: {estimate: false}\n"+rules), crowd.NewLog(t, oneBroker(t), crowd.Text(8<<10, batch.None))
		before := proxy.Metric(t, "go_memstats_mallocs_total")
		log.WantStored(t, crowd.Producers{Count: 1, Writes: writes}.Start(t, via(proxy), log).Wait(t).Total)
		return (proxy.Metric(t, "go_memstats_mallocs_total") - before) / writes
	}
	if with, without := allocations("rules: [{topics: [another], produce: {codec: zstd}}]"), allocations(""); with > without+2 {
		t.Errorf("a write makes %.1f allocations, and %.1f with no rule", with, without)
	}
}
