package status

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
)

// Tap is a Registerer that passes everything on, and keeps hold of the few
// collectors behind the charts. Gathering the whole registry instead would stop
// the world for the Go collector and copy every topic's series, all day long.
// Registration must be over before the page runs.
type Tap struct {
	next       prometheus.Registerer
	collectors map[string]prometheus.Collector
}

// NewTap returns a Tap that registers with next.
func NewTap(next prometheus.Registerer) *Tap {
	return &Tap{next: next, collectors: map[string]prometheus.Collector{}}
}

// Register implements prometheus.Registerer.
func (t *Tap) Register(c prometheus.Collector) error {
	if err := t.next.Register(c); err != nil {
		return err
	}
	for desc := range stream(c.Describe) {
		for _, name := range []string{batchBytes, acceptedBytes, codecCPU, upstreamErrors} {
			if strings.Contains(desc.String(), strconv.Quote(name)) { // a Desc tells its name in no other way
				t.collectors[name] = c
			}
		}
	}
	return nil
}

// MustRegister implements prometheus.Registerer.
func (t *Tap) MustRegister(collectors ...prometheus.Collector) {
	for _, c := range collectors {
		if err := t.Register(c); err != nil {
			panic(err)
		}
	}
}

// Unregister implements prometheus.Registerer.
func (t *Tap) Unregister(c prometheus.Collector) bool { return t.next.Unregister(c) }

func (t *Tap) read(now time.Time) sample {
	s := sample{at: now}
	t.each(batchBytes, s.add)
	t.each(acceptedBytes, s.add)
	t.each(codecCPU, func(m *dto.Metric) {
		if i := slices.Index(codecs, label(m, "codec")); i >= 0 {
			s.cpu[i] += value(m)
		}
	})
	t.each(upstreamErrors, func(m *dto.Metric) { s.brokerFaults += value(m) })
	return s
}

func (t *Tap) each(name string, visit func(*dto.Metric)) {
	var m dto.Metric
	for metric := range stream(t.collectors[name].Collect) {
		if metric.Write(&m) == nil {
			visit(&m)
		}
	}
}

// stream returns what send sends. The caller must read it to its end.
func stream[T any](send func(chan<- T)) <-chan T {
	out := make(chan T)
	go func() {
		defer close(out)
		send(out)
	}()
	return out
}
