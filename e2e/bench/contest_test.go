//go:build e2e

package bench

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"kproxy/e2e/internal/batch"
)

// side is one way to do a row's job, and what it cost in each round.
type side struct {
	via  route
	turn func() work
	// verify checks a turn's work, after the clocks have stopped.
	verify func(work)
	// other is the same side with the other build of kproxy, if there is one.
	other *side

	cpuPerGB, mbPerSecond, bytesPerRecord, rssMB series
}

const cpuMeasure = "CPU s per GB"

// kproxySide starts a kproxy that only this side uses.
func (r *run) kproxySide(secure bool, rules string, build func(route) *side) *side {
	routes := r.viaKproxy(secure, rules)
	s := build(routes[0])
	if len(routes) > 1 {
		s.other = build(routes[1])
	}
	return s
}

// contest runs the sides in turn, each round after a call of prepare if that
// is not nil. kind names the brokers' work. The first side is kproxy's.
func (r *run) contest(kind string, prepare func(), sides ...*side) {
	if prepare == nil {
		prepare = func() {}
	}
	order := slices.Clone(sides)
	for _, s := range sides {
		if s.other != nil {
			order = append(order, s.other)
		}
	}
	for round := -r.warmUps(kind); round < r.rounds; round++ {
		prepare()
		for _, s := range order {
			r.takeTurn(s, round >= 0)
		}
		slices.Reverse(order) // so that no side always follows another
	}
	if ours := sides[0]; ours.other != nil {
		r.compare(cpuMeasure, ours.cpuPerGB, "the other build", ours.other.cpuPerGB, noTarget)
	}
	r.profile(sides[0].via, func() {
		prepare()
		sides[0].turn()
	})
}

func (r *run) takeTurn(s *side, counts bool) {
	before, start := s.via.process.CPU(r), time.Now()
	done := s.turn()
	elapsed, cpu := time.Since(start), s.via.process.CPU(r)-before
	if counts {
		s.cpuPerGB = append(s.cpuPerGB, cpu.Seconds()/done.raw*1e9)
		s.mbPerSecond = append(s.mbPerSecond, done.raw/1e6/elapsed.Seconds())
		s.bytesPerRecord = append(s.bytesPerRecord, done.delivered/float64(done.records))
		s.rssMB = append(s.rssMB, float64(s.via.process.RSS(r))/1e6)
	}
	s.verify(done)
	// A produced batch that went on as it came would be cheap, and a sample could miss it.
	if s.via.proxy != nil {
		if skipped := s.via.proxy.Metric(r, "kproxy_rewrite_skipped_total"); skipped > 0 {
			r.Fatalf("kproxy skipped %v rewrites", skipped)
		}
	}
}

// wantBatch checks the first of some batches that have been decoded in full.
func (r *run) wantBatch(got []batch.Batch, format batch.Format, codec batch.Codec) {
	if len(got) == 0 {
		r.Fatal("no batch to check")
	}
	if got[0].Format != format || got[0].Codec != codec {
		r.Fatalf("got %v %v, want %v %v", got[0].Format, got[0].Codec, format, codec)
	}
	for _, record := range got[0].Records {
		if !slices.ContainsFunc(r.data.Values, func(value []byte) bool { return bytes.Equal(value, record.Value) }) {
			r.Fatalf("%v is not from the data", record)
		}
	}
}

// profile saves a CPU profile of kproxy under more of the same load, if the
// settings ask for one. It is apart from the rounds, which it would slow down.
func (r *run) profile(via route, load func()) {
	if r.profiles == "" {
		return
	}
	r.check(os.MkdirAll(r.profiles, 0o750))
	saved := make(chan error, 1)
	go func() {
		page, err := via.proxy.Get("/debug/pprof/profile?seconds=5")
		if err == nil {
			err = os.WriteFile(filepath.Join(r.profiles, strings.ReplaceAll(r.name, "/", "_")+".pprof"), []byte(page), 0o600)
		}
		saved <- err
	}()
	for len(saved) == 0 {
		load()
	}
	r.check(<-saved)
}
