//go:build e2e

package bench

import (
	"slices"
	"time"

	"kproxy/e2e/internal/batch"
)

// delay compares what kproxy and HAProxy add to the round trip of a lone
// Produce request: a quantile through each, less that of going directly.
func (r *run) delay(l load, target float64) {
	// Routes change every few requests, since the machine drifts by more than a proxy adds.
	const burst = 20
	cluster := latest(r)
	partitions := r.topic(cluster, 1, nil)
	p := newProducer(produceVersion, partitions, r.batches(l.size, batch.None))
	routes := slices.Concat([]route{direct(cluster, l.secure), r.viaHAProxy(l.secure)}, r.viaKproxy(l.secure, ""))
	const broker, haproxy, ours, other = 0, 1, 2, 3
	var conns []*conn
	for _, via := range routes {
		conns = append(conns, r.dial(via, 1, partitions[0].Topic)...)
	}
	trips := func(c *conn, first int) (micros series) {
		r.check(c.allow(0))
		for i := range burst {
			start := time.Now()
			_, err := p.pump(c, first+i, 1, func(sent int) bool { return sent == 0 })
			micros = append(micros, float64(time.Since(start))/1e3)
			r.check(err)
		}
		return micros
	}

	p50, p99 := make([]series, len(routes)), make([]series, len(routes))
	for round := -r.warmUps("delay " + l.kind()); round < r.rounds; round++ {
		micros := make([]series, len(routes))
		for first, end := 0, time.Now().Add(2*r.turn); first == 0 || time.Now().Before(end); first += burst {
			for i, c := range conns {
				micros[i] = append(micros[i], trips(c, first)...)
			}
		}
		if round < 0 {
			continue
		}
		for i := range routes {
			p50[i], p99[i] = append(p50[i], micros[i].median()), append(p99[i], micros[i].quantile(0.99))
		}
	}
	r.compare("added µs, p50", p50[ours].minus(p50[broker]), "HAProxy", p50[haproxy].minus(p50[broker]), target)
	r.compare("added µs, p99", p99[ours].minus(p99[broker]), "HAProxy", p99[haproxy].minus(p99[broker]), noTarget)
	r.compare("round trip µs, p50", p50[ours], "no proxy", p50[broker], noTarget)
	if len(routes) > other {
		r.compare("added µs, p50", p50[ours].minus(p50[broker]), "the other build", p50[other].minus(p50[broker]), noTarget)
	}
	r.profile(routes[ours], func() { trips(conns[ours], 0) })
}
