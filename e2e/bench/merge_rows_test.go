//go:build e2e

package bench

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"kproxy/e2e/internal/corpus"
	"kproxy/e2e/internal/kafka"
)

// maxWaits are the settings to measure. The aims are for the first.
var maxWaits = []time.Duration{20 * time.Millisecond, 0}

func merging(maxWait time.Duration) string {
	return fmt.Sprintf("rules: [{produce: {codec: zstd, merge: non_idempotent, max_wait: %v}}]", maxWait)
}

// mergeAims are how many times less the log and the broker's CPU should be,
// and the most that broker and kproxy together may take of the broker's alone.
type mergeAims struct{ log, broker, together float64 }

func mergeRows(sets []corpus.Set) []row {
	data := sets[max(0, slices.IndexFunc(sets, func(s corpus.Set) bool { return strings.HasPrefix(s.Name, "birdstrikes") }))]
	var all []row
	add := func(name string, measure func(*run)) {
		all = append(all, row{"merge/" + name + "/" + data.Name, func(r *run) {
			r.data = data
			measure(r)
		}})
	}
	add("c100-p1", func(r *run) { r.mergeSaving(latest(r), 1, r.rawWriters(100, 3000), mergeAims{6, 4, 1}) })
	add("c100-p12", func(r *run) { r.mergeSaving(latest(r), 12, r.rawWriters(100, 3000), mergeAims{3, 2.5, 1}) })
	add("librdkafka", func(r *run) { r.mergeSaving(latest(r), 1, r.librdkafkaWriter(2000), mergeAims{4, 2, noTarget}) })
	add("sync-c1", func(r *run) { r.synchronous(1, 0.7) })
	add("sync-c4", func(r *run) { r.synchronous(4, 0.7) })
	add("replicated", func(r *run) {
		// The cluster ends with the row, or its idling would disturb later ones.
		cluster := kafka.Start(r, kafka.Options{Version: kafka.Latest, Brokers: 3, FullSpeed: true, Settings: brokerSettings})
		r.turn = r.turn * 2 / 3 // This row is for delays, which settle sooner than CPU does.
		// At the other rows' rate, three brokers on a small machine would queue for its cores.
		r.mergeSaving(cluster, 12, r.rawWriters(100, 1000), mergeAims{})
	})
	return all
}

// pacedTurn is long enough that the broker's timers and collections fall evenly.
func (r *run) pacedTurn() time.Duration { return 3 * r.turn }

// mergeSaving compares a paced load under a merge rule to the same load sent directly.
func (r *run) mergeSaving(cluster *kafka.Cluster, partitions int, open writers, aims mergeAims) {
	plain := r.newWriteSide(cluster, direct(cluster, false), partitions, open)
	var merged [][]*writeSide // by max_wait, then by build
	for _, maxWait := range maxWaits {
		var builds []*writeSide
		for _, via := range r.viaKproxyTo(cluster, false, merging(maxWait)) {
			builds = append(builds, r.newWriteSide(cluster, via, partitions, open))
		}
		merged = append(merged, builds)
	}
	r.writeContest(cluster, r.pacedTurn(), append(slices.Concat(merged...), plain))

	const rival, cpu = "no proxy", "CPU µs per record"
	for i, builds := range merged {
		ours, at := builds[0], fmt.Sprintf("max_wait %v: ", maxWaits[i])
		r.save(at+"log bytes per record", ours.logBytes, rival, plain.logBytes, aims.log)
		r.save(at+"broker "+cpu, ours.brokerCPU, rival, plain.brokerCPU, aims.broker)
		r.compare(at+"broker and kproxy "+cpu, ours.allCPU, rival, plain.allCPU, aims.together)
		r.compare(at+"acknowledgement ms, p50", ours.p50, rival, plain.p50, noTarget)
		r.compare(at+"acknowledgement ms, p99", ours.p99, rival, plain.p99, noTarget)
		r.compare(at+"records per batch", ours.perBatch, rival, plain.perBatch, noTarget)
		r.compare(at+"records/s", ours.rate, rival, plain.rate, noTarget)
		if len(builds) > 1 {
			r.compare(at+"broker and kproxy "+cpu, ours.allCPU, "the other build", builds[1].allCPU, noTarget)
		}
		aims = mergeAims{}
	}
}

// synchronous compares producers that await each acknowledgement, and so gain
// nothing by a wait, under a merge rule and under none.
func (r *run) synchronous(conns int, target float64) {
	cluster := latest(r)
	side := func(rules string) *writeSide {
		return r.newWriteSide(cluster, r.viaKproxy(false, rules)[0], 1, r.rawWriters(conns, flatOut))
	}
	var merged []*writeSide
	for _, maxWait := range maxWaits {
		merged = append(merged, side(merging(maxWait)))
	}
	plain := side("")
	r.writeContest(cluster, r.turn, append(slices.Clone(merged), plain))
	for i, ours := range merged {
		r.keep(fmt.Sprintf("max_wait %v: records/s", maxWaits[i]), ours.rate, "kproxy with no rule", plain.rate, target)
	}
}
