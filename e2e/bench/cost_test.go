//go:build e2e

package bench

import (
	"fmt"

	"kproxy/e2e/internal/batch"
)

const (
	produceZstd = "rules: [{produce: {codec: zstd, level: 1}}]"
	fetchZstd   = "rules: [{fetch: {codec: zstd, level: 1}}]"
)

// volume is the raw bytes to read once in a turn. Writing them takes longer than the turn does.
func (r *run) volume() float64 { return 100e6 * r.turn.Seconds() }

// passing returns a maker of sides for a load that nothing rewrites on the way out.
func (r *run) passing(l load) func(route) *side {
	if !l.fetch {
		return func(via route) *side { return r.producing(via, l, nil) }
	}
	stored := r.newBacklog(latest(r), l)
	raw := r.volume() // more than the processor's caches hold
	if l.size == oneRecord {
		raw = 0 // as little as will do, since each batch takes a request to write
	}
	r.renew(stored, raw, inFlight)
	return func(via route) *side { return r.rereading(via, consumer{stored, fetchVersion, l.to}, l.conns) }
}

func (l load) kind() string { return fmt.Sprint(l.fetch, l.secure, l.from) }

// relay compares kproxy with no rule to HAProxy.
func (r *run) relay(l load, target float64) {
	build := r.passing(l)
	ours, theirs := r.kproxySide(l.secure, "", build), build(r.viaHAProxy(l.secure))
	r.contest(l.kind(), nil, ours, theirs)
	r.compare(cpuMeasure, ours.cpuPerGB, "HAProxy", theirs.cpuPerGB, target)
	r.compare("MB/s", ours.mbPerSecond, "HAProxy", theirs.mbPerSecond, noTarget)
	r.compare("RSS, MB", ours.rssMB, "HAProxy", theirs.rssMB, noTarget)
}

// gzipToZstd compares kproxy's whole CPU to what the broker spends on gzip
// for a zstd topic, less what it spends when sent zstd.
func (r *run) gzipToZstd(target float64) {
	job, noJob := usual, usual
	job.from, job.to, noJob.from, noJob.to = batch.Gzip, batch.Zstd, batch.Zstd, batch.Zstd
	broker, config := direct(latest(r), false), map[string]string{"compression.type": "zstd", "compression.zstd.level": "1"}
	ours := r.kproxySide(false, produceZstd, r.passing(job))
	with, without := r.producing(broker, job, config), r.producing(broker, noJob, config)
	r.contest("recompress", nil, ours, with, without)
	r.compare(cpuMeasure, ours.cpuPerGB, "Kafka 4.4's extra", with.cpuPerGB.minus(without.cpuPerGB), target)
	r.compare("MB/s", ours.mbPerSecond, "Kafka 4.4", with.mbPerSecond, noTarget)
	r.state("RSS, MB", ours.rssMB, noTarget)
}

// toV1 compares kproxy's whole CPU, in front of Kafka 4.4, to what Kafka 3.9
// spends on an old Fetch, less what it spends on a new one.
func (r *run) toV1(codec batch.Codec, cpuTarget, bytesTarget float64) {
	l := usual
	l.from = codec
	current, old := r.newBacklog(latest(r), l), r.newBacklog(last3(r), l)
	ours := r.kproxySide(false, "", func(via route) *side { return r.readingOnce(via, consumer{current, oldFetchVersion, codec}, 1, 1) })
	with := r.readingOnce(direct(last3(r), false), consumer{old, oldFetchVersion, codec}, 1, 1)
	without := r.readingOnce(direct(last3(r), false), consumer{old, namedFetchVersion, codec}, 1, 1)
	r.renew(old, r.volume(), inFlight) // only once: Kafka keeps nothing that it has converted
	r.contest("convert "+codec.String(), func() { r.renew(current, r.volume(), inFlight) }, ours, with, without)
	r.compare(cpuMeasure, ours.cpuPerGB, "Kafka 3.9's extra", with.cpuPerGB.minus(without.cpuPerGB), cpuTarget)
	r.compare("bytes per record", ours.bytesPerRecord, "Kafka 3.9", with.bytesPerRecord, bytesTarget)
	r.compare("MB/s", ours.mbPerSecond, "Kafka 3.9", with.mbPerSecond, noTarget)
	r.state("RSS, MB", ours.rssMB, noTarget)
}

// eightGroups compares eight groups that read the same gzip as zstd, all at once, to one.
func (r *run) eightGroups(target float64) {
	l := usual
	l.fetch, l.from = true, batch.Gzip
	stored := r.newBacklog(latest(r), l)
	groups := func(n int) *side {
		return r.kproxySide(false, fetchZstd, func(via route) *side { return r.readingOnce(via, consumer{stored, fetchVersion, batch.Zstd}, n, 1) })
	}
	eight, one := groups(8), groups(1)
	r.contest("groups", func() { r.renew(stored, r.volume(), inFlight) }, eight, one)
	r.compare(cpuMeasure+" of the log", eight.cpuPerGB, "one group", one.cpuPerGB, target)
	r.compare("RSS, MB", eight.rssMB, "one group", one.rssMB, noTarget)
}

// scale compares kproxy under a larger load to itself under a smaller.
func (r *run) scale(small, large load, smallName string, target float64) {
	var renewals []func()
	build := func(l load) *side {
		switch {
		case l.from == l.to:
			return r.kproxySide(false, "", r.passing(l))
		case !l.fetch:
			return r.kproxySide(false, produceZstd, r.passing(l))
		}
		stored := r.newBacklog(latest(r), l)
		renewals = append(renewals, func() { r.renew(stored, r.volume(), l.conns*inFlight) })
		return r.kproxySide(false, fetchZstd, func(via route) *side { return r.readingOnce(via, consumer{stored, fetchVersion, l.to}, 1, l.conns) })
	}
	more, less := build(large), build(small)
	r.contest(small.kind(), func() {
		for _, renew := range renewals {
			renew()
		}
	}, more, less)
	r.compare(cpuMeasure, more.cpuPerGB, smallName, less.cpuPerGB, target)
}
