package status

import (
	"slices"

	dto "github.com/prometheus/client_model/go"
)

// The series that are read both for the charts and for the totals.
const (
	batchBytes     = "kproxy_batch_bytes_total"
	acceptedBytes  = "kproxy_accepted_bytes_total"
	codecCPU       = "kproxy_codec_cpu_seconds_total"
	upstreamErrors = "kproxy_upstream_errors_total"
)

// snapshot is what /metrics would show, by name.
type snapshot map[string][]*dto.Metric

func newSnapshot(families []*dto.MetricFamily) snapshot {
	s := snapshot{}
	for _, family := range families {
		s[family.GetName()] = family.GetMetric()
	}
	return s
}

// pair is a label's name and value.
type pair [2]string

// sum adds up the series of that name that have these labels.
func (s snapshot) sum(name string, labels ...pair) (total float64) {
	for _, m := range s[name] {
		if !slices.ContainsFunc(labels, func(p pair) bool { return label(m, p[0]) != p[1] }) {
			total += value(m)
		}
	}
	return total
}

func label(m *dto.Metric, name string) string {
	for _, l := range m.GetLabel() {
		if l.GetName() == name {
			return l.GetValue()
		}
	}
	return ""
}

func value(m *dto.Metric) float64 { return m.GetCounter().GetValue() + m.GetGauge().GetValue() }

// flow is the bytes that came into kproxy, and those that left it.
type flow struct{ in, out float64 }

func (f flow) saved() float64 { return f.in - f.out }

// flows has both directions.
type flows struct{ produce, fetch flow }

// add counts a series of accepted bytes, or one with the labels direction and peer.
// What was produced counts only once a broker has taken it.
func (f *flows) add(m *dto.Metric) {
	to, source := &f.produce, "client"
	switch label(m, "direction") {
	case "produce":
		return
	case "fetch":
		to, source = &f.fetch, "broker"
	}
	if label(m, "peer") == source {
		to.in += value(m)
	} else {
		to.out += value(m)
	}
}
