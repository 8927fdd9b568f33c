//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/suite"
)

// The steps share one kproxy and one Prometheus, and each builds on the traffic before it.
func TestDashboardOnRealPrometheus(t *testing.T) {
	t.Parallel()
	s := startScrapedProxy(t)
	step := func(name string, run func(*testing.T)) {
		if !t.Run(name, run) {
			t.FailNow()
		}
	}

	step("idle", func(t *testing.T) {
		screen := wantSavings(t, s, s.watch(t, func() {}))
		screen.want(t, "Instances", "up", 1)
		screen.want(t, "Instances", "down", 0)
		screen.want(t, "Certificate expires in", "Certificate expires in", certificateDays)
	})
	step("only produce", func(t *testing.T) {
		s.produce(t, currentKind)
		wantSavings(t, s, s.watch(t, func() { s.produce(t, currentKind) }))
	})
	step("an old consumer expands the records", func(t *testing.T) {
		s.produceAndFetch(t, oldKind)
		wantSavings(t, s, s.watch(t, func() { s.produceAndFetch(t, oldKind) }))
		if s.fetched.saved() >= 0 {
			t.Errorf("fetches saved %v bytes, want a loss", s.fetched.saved())
		}
	})
	step("merged writes", func(t *testing.T) { wantMergedWrites(t, s) })
	step("who costs what", func(t *testing.T) {
		screen := s.watch(t, func() { s.produce(t, currentKind) }).screen(t)
		screen.want(t, "Busiest clients", "current produce Bytes", s.produced.in)
		screen.want(t, "Busiest clients", "current produce Records per batch", 100)
		screen.want(t, "Busiest topics", s.partition.Topic+" produce Bytes", s.produced.in)
		screen.want(t, "Topics that undo a produce rule", "overridden", 0)
	})
	step("every query has data", func(t *testing.T) {
		mixedTraffic(t, s)
		view := s.watch(t, func() { mixedTraffic(t, s) })
		wantSavings(t, s, view)
		view.eachQuery(t, func(panel string, target grafanaTarget, values map[string]float64) {
			if len(values) == 0 {
				t.Errorf("%q has no data for %s", panel, target.Expr)
			}
		})
		for _, variable := range []string{"job", "instance"} {
			all := view.variables[variable]
			view.variables[variable] = "another"
			if screen := view.screen(t); len(screen) > 0 {
				t.Errorf("with another $%s, the dashboard shows %v", variable, screen)
			}
			view.variables[variable] = all
		}
	})
	step("promtool accepts the metrics", func(t *testing.T) { wantLintedMetrics(t, s.proxy) })
	step("the docs list the metrics", func(t *testing.T) { wantDocumentedMetrics(t, s.proxy) })
	step("the alerts use series that exist", func(t *testing.T) { wantLiveAlerts(t, s) })

	// Not a step, since the new process must outlive it.
	view := s.watch(t, func() {
		s.produceAndFetch(t, currentKind)
		s.awaitScrape(t)
		s.proxy.Stop(t, syscall.SIGTERM)
		awaitActiveAlerts(t, s, "KproxyDown", "KproxyCertificateExpiring")
		down := time.Now().Truncate(time.Millisecond)
		openDashboard(t, s.server, down.Add(-time.Minute), down).screen(t).want(t, "Instances", "down", 1)
		s.proxy.Run(t)
		s.produceAndFetch(t, currentKind)
	})
	step("across a restart", func(t *testing.T) {
		wantSavings(t, s, view)
		awaitActiveAlerts(t, s, "KproxyCertificateExpiring")
	})
}

// mixedTraffic runs every kind of client, until kproxy has taken a new sample in each direction.
func mixedTraffic(t *testing.T, s *scrapedProxy) {
	t.Helper()
	sampled := func(direction string) float64 {
		return s.proxy.Metric(t, "kproxy_estimate_bytes_total codec=current direction="+direction)
	}
	withoutStall(t, s.proxy, func() { s.produceUnderMergeRule(t) })
	conn := s.dial(t, currentKind)
	conn.Send(kafka.FetchRequest(currentKind.fetch, s.partition, 1<<40)) // for an error from the broker
	kafka.Receive[*kmsg.FetchResponse](conn)
	conn.Close()
	produce, fetch := sampled("produce"), sampled("fetch")
	suite.WaitFor(t, func() error {
		s.produceAndFetch(t, currentKind)
		s.produceAndFetch(t, oldKind)
		if sampled("produce") == produce || sampled("fetch") == fetch {
			return errors.New("no new estimates")
		}
		return nil
	})
}

// wantSavings holds the savings panels to the test's own count of bytes.
func wantSavings(t *testing.T, s *scrapedProxy, view *grafanaView) grafanaScreen {
	t.Helper()
	// Bytes are dear enough here not to vanish beside the CPU.
	const perGB, perCore, replicas = 70.0, 11.0, 5.0
	for name, value := range map[string]float64{"price_per_gb": perGB, "price_per_core": perCore, "replication_factor": replicas} {
		view.variables[name] = fmt.Sprint(value)
	}
	screen, seconds := view.screen(t), view.end.Sub(view.start).Seconds()

	screen.want(t, "Produce: bytes in and out", "from producers", s.produced.in/seconds)
	screen.want(t, "Produce: bytes in and out", "to brokers", s.produced.out/seconds)
	screen.want(t, "Fetch: bytes in and out", "from brokers", s.fetched.in/seconds)
	screen.want(t, "Fetch: bytes in and out", "to consumers", s.fetched.out/seconds)
	for direction, bytes := range map[string]bytesInOut{"produce": s.produced, "fetch": s.fetched} {
		screen.want(t, "Bytes saved", direction, bytes.saved())
		if bytes.in > 0 {
			screen.want(t, "Share saved", direction, bytes.saved()/bytes.in)
		}
	}
	if s.fetched.in > 0 {
		screen.want(t, "Saved by zone", "here fetch", s.fetched.saved()/seconds)
	}
	if s.produced.in > 0 {
		screen.want(t, "Top topics by bytes saved", s.partition.Topic, (s.produced.saved()+s.fetched.saved())/seconds)
	}

	ownCPU := fmt.Sprintf(`rate(process_cpu_seconds_total{instance="%s"}[$__range])`, s.proxy.Admin)
	cpu := view.run(t, grafanaTarget{Expr: ownCPU, LegendFormat: "cores", Instant: true})["cores"] * perCore
	ranges := (365 * 24 * time.Hour / 12).Seconds() / seconds // in a month
	produce, fetch := s.produced.saved()/1e9*ranges*perGB*replicas, s.fetched.saved()/1e9*ranges*perGB
	screen.want(t, "Money per month", "produce", produce)
	screen.want(t, "Money per month", "fetch", fetch)
	screen.want(t, "Money per month", "CPU", -cpu)
	screen.want(t, "Net saving per month", "Net saving per month", produce+fetch-cpu)
	return screen
}
