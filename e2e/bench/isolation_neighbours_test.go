//go:build e2e

package bench

import (
	"fmt"
	"testing"
	"time"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/crowd"
	"kproxy/e2e/internal/suite"
)

const (
	fetchLZ4   = "rules: [{fetch: {codec: lz4}}]"
	produceLZ4 = "rules: [{produce: {codec: lz4}}]"
	// largeFetch is the default fetch.max.bytes of Java, librdkafka and franz-go.
	largeFetch = 50 * mib
)

var (
	// These are too large for kproxy's cache, even once compressed.
	smallBatches = sharedLog(func() crowd.Data { return crowd.Text(64*kib, batch.None) }, 300*mib)
	largeBatches = sharedLog(func() crowd.Data { return crowd.Text(1000*kib, batch.None) }, 300*mib)
	// No rule shrinks these, so a reply that waits is as large as it can be.
	noisyBatches = sharedLog(func() crowd.Data { return crowd.Noise(64 * kib) }, 128*mib)
)

func sharedLog(data func() crowd.Data, size int) func(testing.TB) *crowd.Log {
	return suite.Shared(func(t testing.TB) *crowd.Log { return crowd.NewLog(t, latest(t), data()).Fill(t, size) })
}

// neighbours is a load that a healthy client is watched beside.
type neighbours struct {
	name string
	// atLeast is how long it takes to show what it does.
	atLeast time.Duration
	// start returns a function that ends the load.
	start func(t trial, route crowd.Route, version int16) (end func() crowd.Outcome)
	// direct is what the healthy client had without kproxy. It is the same for every rule.
	direct *crowd.Experience
}

func consumers(name string, log func(testing.TB) *crowd.Log, cs crowd.Consumers) *neighbours {
	return &neighbours{name: name, start: func(t trial, route crowd.Route, version int16) func() crowd.Outcome {
		cs.Version, cs.FetchBytes = version, largeFetch
		all := cs.Start(t, route, log(t))
		if cs.Pace == crowd.Stopped {
			return func() crowd.Outcome { return all.Finish(t) }
		}
		return all.Stop
	}}
}

// writing returns a function that ends producers, and reads back what they wrote.
func (t trial) writing(log *crowd.Log, end func() crowd.Outcome) func() crowd.Outcome {
	return func() crowd.Outcome {
		outcome := end()
		log.WantStored(t, outcome.Total)
		return outcome
	}
}

func neighbourSection() section {
	s := section{title: "Isolation", columns: []string{
		"Beside", "p99, ms", "Directly", "Worst, ms", "Directly", "Rounds", "Disconnects", "Others' least progress", "Closed by kproxy", "Their records",
	}}
	row := func(n *neighbours, variant, yaml string, version int16) {
		s.rows = append(s.rows, trialRow{n.name + variant, func(t trial) { t.beside(n, yaml, version) }})
	}
	for _, n := range []*neighbours{
		consumers("8 consumers at 5 MB/s", smallBatches, crowd.Consumers{Count: 8, Pace: 5e6}),
		consumers("4 consumers that stop", noisyBatches, crowd.Consumers{Count: 4, Pace: crowd.Stopped, WarmUp: 40 * mib}),
		consumers("200 consumers at 100 kB/s", smallBatches, crowd.Consumers{Count: 200, Pace: 100e3}),
	} {
		row(n, ", no rule", "", crowd.NewFetch)
		row(n, ", lz4 rule", fetchLZ4, crowd.NewFetch)
		row(n, ", Fetch v3", "", crowd.OldFetch)
	}
	row(consumers("4 consumers under zstd 19", largeBatches, crowd.Consumers{Count: 4}), "",
		fmt.Sprintf("rules: [{client_ids: [%s], fetch: {codec: lz4}}, {fetch: {codec: zstd, level: 19}}]", crowd.HealthyID), crowd.NewFetch)

	slowLinks := &neighbours{name: "190 producers of 950 kB at 70 kB/s", atLeast: 16 * time.Second}
	slowLinks.start = func(t trial, route crowd.Route, _ int16) func() crowd.Outcome {
		log := crowd.NewLog(t, latest(t), crowd.Text(950_000, batch.None))
		return t.writing(log, crowd.Producers{Count: 190, Pace: 70e3}.Start(t, route, log).Stop)
	}
	row(slowLinks, ", no rule", "", crowd.NewFetch)
	row(slowLinks, ", lz4 rule", produceLZ4, crowd.NewFetch)

	s.rows = append(s.rows,
		trialRow{"A 900 kB write at 24 kB/s", trial.trickle},
		trialRow{"A frozen broker of three", trial.frozenBroker},
		trialRow{"A log reader that stops", func(t trial) { t.logReader(false) }},
		trialRow{"A log reader that exits", func(t trial) { t.logReader(true) }})

	// These come last, because the broker goes on draining their sockets at the quota's pace.
	// A stall takes 30 s to be called one.
	throttled := &neighbours{name: "180 throttled librdkafka producers", atLeast: 38 * time.Second}
	throttled.start = func(t trial, route crowd.Route, _ int16) func() crowd.Outcome {
		log := crowd.NewLog(t, latest(t), crowd.Noise(960_000))
		route.ClientID = latest(t).NewThrottledClient(t, 1.2e6)
		// Seven writes are more than the sockets to a muted broker take.
		return t.writing(log, crowd.Librdkafka(t, route, log, 180, 7).Stop)
	}
	row(throttled, ", no rule", "", crowd.NewFetch)
	row(throttled, ", lz4 rule", produceLZ4, crowd.NewFetch)
	return s
}

// healthy returns a client that has shown that it works, and has warmed up its path.
func (t trial) healthy(route crowd.Route, version int16) *crowd.Healthy {
	h := crowd.NewHealthy(t, latest(t), route, version)
	h.MustComplete(t, 20)
	return h
}

func (t trial) beside(n *neighbours, yaml string, version int16) {
	if n.direct == nil {
		// Kafka 4 has no Fetch v3, and no timeout of kproxy's to wait for.
		route := crowd.Route{Addr: latest(t).Addr()}
		healthy, end := t.healthy(route, crowd.NewFetch), n.start(t, route, crowd.NewFetch)
		direct := healthy.For(t, max(t.window, min(n.atLeast, 16*time.Second)))
		if end().MustSucceed(t).Total == 0 {
			t.Fatal("the load did no work, even directly")
		}
		n.direct = &direct
	}
	proxy := t.start(0, yaml)
	route := crowd.Route{Addr: proxy.Addr}
	healthy, end := t.healthy(route, version), n.start(t, route, version)
	proxied := healthy.For(t, max(t.window, n.atLeast))
	closures := t.closures(proxy)
	outcome := end()
	t.report(proxied, *n.direct, megabytes(outcome.Least), closures, t.intact(outcome))
}

func (t trial) intact(o crowd.Outcome) string {
	switch {
	case o.Damage != nil:
		t.Fatal(o.Damage)
	case o.Total == 0:
		return "none arrived"
	}
	return "intact"
}

func (t trial) report(proxied, direct crowd.Experience, progress, closures, records string) {
	t.add(wait(proxied, 0.99), wait(direct, 0.99), wait(proxied, 1), wait(direct, 1),
		fmt.Sprint(proxied.Rounds), fmt.Sprint(proxied.Disconnects), progress, closures, records)
}

func wait(e crowd.Experience, quantile float64) string {
	length := e.Wait(quantile)
	if length == e.Unanswered {
		return "over " + figure(length.Seconds()*1000)
	}
	return figure(length.Seconds() * 1000)
}

func megabytes(n int64) string { return figure(float64(n)/1e6) + " MB" }

// trickle outlasts the default stall_timeout. The load is so light that all sides run at once.
func (t trial) trickle() {
	const size, pace = 900_000, 24_000
	cluster := latest(t)
	held, streamed := crowd.NewLog(t, cluster, crowd.Text(size, batch.None)), crowd.NewLog(t, cluster, crowd.Text(size, batch.None))
	proxy := t.start(0, "rules: [{client_ids: [held], produce: {codec: lz4}}]")
	route, straight := crowd.Route{Addr: proxy.Addr}, crowd.Route{Addr: cluster.Addr()}
	one := crowd.Producers{Count: 1, Writes: 1, Pace: pace}
	plain, ruled := one.Start(t, route, streamed), one.Start(t, crowd.Route{Addr: proxy.Addr, ClientID: "held"}, held)
	control := one.Start(t, straight, crowd.NewLog(t, cluster, streamed.Data))

	const half = size / pace / 2 * time.Second
	direct, proxied := t.healthy(straight, crowd.NewFetch).For(t, half), t.healthy(route, crowd.NewFetch).For(t, half)
	control.Wait(t)
	first, second := plain.End(t), ruled.End(t)
	streamed.WantStored(t, first.Total)
	held.WantStored(t, second.Total)
	both := func(a, b string) string { return a + "; under a rule, " + b }
	t.report(proxied, direct, both(megabytes(first.Least), megabytes(second.Least)), t.closures(proxy), both(t.intact(first), t.intact(second)))
}
