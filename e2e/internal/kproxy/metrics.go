package kproxy

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// Metric scrapes /metrics and sums the counters, gauges or histograms' counts that a selector
// matches. A selector is a name and any labels: "kproxy_batches_total peer=client".
func (p *Proxy) Metric(t testing.TB, selector string) float64 {
	t.Helper()
	page, err := p.Get("/metrics")
	if err != nil {
		t.Fatal(err)
	}
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(page))
	if err != nil {
		t.Fatal(err)
	}
	words := strings.Fields(selector)
	sum := 0.0
	for _, series := range families[words[0]].GetMetric() {
		if hasLabels(series, words[1:]) {
			sum += series.GetCounter().GetValue() + series.GetGauge().GetValue() + float64(series.GetHistogram().GetSampleCount())
		}
	}
	return sum
}

func hasLabels(series *dto.Metric, labels []string) bool {
	for _, label := range labels {
		if !slices.ContainsFunc(series.GetLabel(), func(l *dto.LabelPair) bool { return l.GetName()+"="+l.GetValue() == label }) {
			return false
		}
	}
	return true
}

// AwaitMetric waits until a metric equals want: kproxy may count a reply just after sending it.
func (p *Proxy) AwaitMetric(t testing.TB, selector string, want int) {
	t.Helper()
	p.awaitMetric(t, selector, fmt.Sprint(want), func(got float64) bool { return got == float64(want) })
}

// AwaitAtLeast waits until a metric has reached want.
func (p *Proxy) AwaitAtLeast(t testing.TB, selector string, want int) {
	t.Helper()
	p.awaitMetric(t, selector, fmt.Sprint("at least ", want), func(got float64) bool { return got >= float64(want) })
}

func (p *Proxy) awaitMetric(t testing.TB, selector, want string, ok func(float64) bool) {
	t.Helper()
	p.WaitFor(t, func() error {
		if got := p.Metric(t, selector); !ok(got) {
			return fmt.Errorf("%s is %v, want %s", selector, got, want)
		}
		return nil
	})
}

// LiveHeap returns the bytes that survive a collection, and needs admin.pprof. It reads the heap
// profile, which notes them just after one: the gauge also counts a megabyte of the reader's garbage.
func (p *Proxy) LiveHeap(t testing.TB) float64 {
	t.Helper()
	least := math.Inf(1)
	for range 5 { // It takes two collections to empty a pool, and a timer's work may come between.
		profile, err := p.Get("/debug/pprof/heap?gc=1&debug=1")
		if err != nil {
			t.Fatal(err)
		}
		var bytes float64
		_, rest, _ := strings.Cut(profile, "# HeapAlloc = ")
		if _, err := fmt.Sscan(rest, &bytes); err != nil {
			t.Fatalf("HeapAlloc in the heap profile: %v", err)
		}
		least = min(least, bytes)
	}
	return least
}
