//go:build e2e

package bench

import (
	"fmt"
	"slices"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/corpus"
)

// row is a job to measure.
type row struct {
	name    string
	measure func(*run)
}

type choice[T any] struct {
	name  string
	value T
}

var (
	directions = []choice[bool]{{"produce", false}, {"fetch", true}}
	transports = []choice[bool]{{"plain", false}, {"tls", true}}
	sizes      = []choice[int]{{"1rec", oneRecord}, {"16k", 16 * kib}, {"256k", 256 * kib}}
)

// relayTarget is the most that relaying 16 KiB batches should cost, over HAProxy.
const relayTarget = 1.1

func rows(sets []corpus.Set) []row {
	all := targetRows()
	for _, set := range sets[1:] {
		all = append(all, row{"data/gzip-zstd/" + set.Name, func(r *run) {
			r.data = set
			r.gzipToZstd(0.8)
		}})
	}
	return slices.Concat(all, mergeRows(sets), brief(scaleRows()), brief(matrixRows()))
}

// brief shortens the turns of rows that are many.
func brief(many []row) []row {
	for i, full := range many {
		many[i].measure = func(r *run) {
			r.turn /= 3
			full.measure(r)
		}
	}
	return many
}

func targetRows() []row {
	fetching, lone := usual, usual
	fetching.fetch, lone.size = true, oneRecord
	all := []row{
		{"target/relay/produce", func(r *run) { r.relay(usual, relayTarget) }},
		{"target/relay/fetch", func(r *run) { r.relay(fetching, relayTarget) }},
		{"target/delay", func(r *run) { r.delay(lone, 2) }},
		{"target/gzip-zstd", func(r *run) { r.gzipToZstd(0.8) }},
	}
	toV1 := func(codec batch.Codec, target float64) row {
		return row{"target/v1/" + codec.String(), func(r *run) { r.toV1(codec, target, 1.15) }}
	}
	return append(all, toV1(batch.None, 0.7), toV1(batch.LZ4, 0.5), toV1(batch.Gzip, 0.5),
		row{"target/groups", func(r *run) { r.eightGroups(2.5) }},
		row{"target/rss/idle", func(r *run) { r.idleRSS(0, r.turn, 25) }},
		row{"target/rss/5000", func(r *run) { r.idleRSS(5000, 3*r.turn, 150) }},
	)
}

func scaleRows() (all []row) {
	for _, direction := range directions {
		for _, rule := range []choice[bool]{{"none", false}, {"rule", true}} {
			base := usual
			base.fetch = direction.value
			crowd := 10
			switch {
			case rule.value && base.fetch:
				// Every request in flight needs 1 MiB of new data, so more
				// connections, or gzip, would take gigabytes a round.
				base.to, crowd = batch.Zstd, 1
			case rule.value:
				base.from, base.to = batch.Gzip, batch.Zstd
			}
			add := func(what string, small, large load, smallName string) {
				all = append(all, row{fmt.Sprintf("scale/%s/%s/%s", what, direction.name, rule.name), func(r *run) { r.scale(small, large, smallName, 1.3) }})
			}
			few, many, wide, big := base, base, base, base
			few.conns, many.conns, wide.partitions, big.size = crowd, 10*crowd, 10, 10*base.size
			add("conns", few, many, fmt.Sprintf("connections: %d, not %d", few.conns, many.conns))
			add("partitions", base, wide, "partitions: 1, not 10")
			add("batch", base, big, "16 KiB, not 160")
		}
	}
	return all
}

func matrixRows() (all []row) {
	for _, transport := range transports {
		for _, size := range sizes {
			l := usual
			l.secure, l.size = transport.value, size.value
			for _, direction := range directions {
				for _, conns := range []int{1, 100} {
					l := l
					l.fetch, l.conns = direction.value, conns
					name := fmt.Sprintf("matrix/%s/%s/c%d/%s", direction.name, size.name, conns, transport.name)
					target := float64(noTarget)
					if !l.secure && l.size == usual.size {
						target = relayTarget
					}
					all = append(all, row{name, func(r *run) { r.relay(l, target) }})
				}
			}
			all = append(all, row{fmt.Sprintf("matrix/delay/%s/%s", size.name, transport.name), func(r *run) { r.delay(l, noTarget) }})
		}
	}
	return all
}
