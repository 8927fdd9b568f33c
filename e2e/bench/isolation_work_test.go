//go:build e2e

package bench

import (
	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/crowd"
	"kproxy/e2e/internal/kproxy"
)

func workSection() section {
	return section{"Work", []string{"Job", "Measure", "kproxy", "Against", "Its figure", "Ratio", "Target", "Result"}, []trialRow{
		{"A Fetch of 2,000 topics under 500 rules", func(t trial) {
			const fetches = 30
			topics := manyTopics(t)[:2000]
			t.compareCPU("CPU ms a Fetch", crowd.FetchRules(500), "one rule", crowd.FetchRules(1), 1.5, func(proxy *kproxy.Proxy) func() float64 {
				fetch := crowd.WideFetcher(t, via(proxy), topics)
				return func() float64 { fetch(fetches); return fetches / 1e3 }
			})
		}},
		{"A 40 MB zstd backlog under accept: [none]", func(t trial) {
			log := crowd.NewLog(t, latest(t), crowd.Text(16*kib, batch.Zstd))
			for log.StoredBytes < 40e6 {
				log.Fill(t, 8*mib)
			}
			proxy := t.start(0, "rules: [{fetch: {accept: [none]}}]")
			crowd.Consumers{Count: 1, Version: crowd.NewFetch, FetchBytes: mib, Bytes: log.Size()}.Start(t, via(proxy), log).Wait(t)
			sent := proxy.Metric(t, "kproxy_network_bytes_total peer=broker flow=received")
			t.compare("MB from the broker", series{sent / 1e6}, "the backlog", series{float64(log.StoredBytes) / 1e6}, 1.3)
		}},
		{"Produce beside a rule for another topic", func(t trial) {
			const rule = "rules: [{topics: [another], produce: {codec: zstd}}]"
			t.compareCPU("CPU s a GB", rule, "no rule", "", 1.1, func(proxy *kproxy.Proxy) func() float64 {
				log := crowd.NewLog(t, latest(t), crowd.Text(16*kib, batch.None))
				return func() float64 {
					return float64(crowd.Producers{Count: 1, Writes: 4000, InFlight: inFlight}.Start(t, via(proxy), log).Wait(t).Total) / 1e9
				}
			})
		}},
	}}
}

// compareCPU has two kproxies take turns at a job, after one turn each to warm up.
// A turn returns the work that its CPU seconds are divided by.
func (t trial) compareCPU(measure, yaml, rival, rivalYAML string, target float64, prepare func(*kproxy.Proxy) (turn func() float64)) {
	proxies := []*kproxy.Proxy{t.start(0, yaml), t.start(0, rivalYAML)}
	turns := []func() float64{prepare(proxies[0]), prepare(proxies[1])}
	var costs [2]series
	for range 1 + t.rounds {
		for i, proxy := range proxies {
			before := proxy.CPU(t)
			done := turns[i]()
			costs[i] = append(costs[i], (proxy.CPU(t)-before).Seconds()/done)
		}
	}
	t.compare(measure, costs[0][1:], rival, costs[1][1:], target)
}
