package memlimit

import (
	"runtime/debug"
	"sync"
	"testing"
)

const mib = 1 << 20

// A phase is a load that lasts for some samples.
type phase struct {
	samples          int
	rate, held, live uint64
	releases         int
}

type fakeHeap struct {
	allocated, held, live uint64
	collections, releases int
}

func (h *fakeHeap) usage() (allocated, held uint64) { return h.allocated, h.held }

func (h *fakeHeap) collect() { h.collections++ }

func (h *fakeHeap) release() { h.held, h.releases = h.live, h.releases+1 }

func TestWhenMemoryIsReleased(t *testing.T) {
	burst, after := phase{20, 50 * mib, 300 * mib, 200 * mib, 0}, phase{secondCollection, 1000, 0, 12 * mib, 1}
	idle := phase{600, 1000, 0, 12 * mib, 0}
	for name, phases := range map[string][]phase{
		"never at rest":              {idle},
		"once after each burst":      {burst, after, idle, burst, after, idle},
		"not for a small burst":      {{5, 50 * mib, 30 * mib, 12 * mib, 0}, idle},
		"not in a pause":             {burst, {1, 0, 0, 12 * mib, 0}, burst},
		"never under a heavy load":   {{600, 5 * mib, 300 * mib, 100 * mib, 0}},
		"once under a pooled load":   {{600, mib, 200 * mib, 100 * mib, 1}, after, idle},
		"once if the memory is live": {burst, {600, 1000, 0, 290 * mib, 1}},
	} {
		t.Run(name, func(t *testing.T) {
			h := &fakeHeap{held: 10 * mib}
			r := newReleaser(h)
			for i, p := range phases {
				h.collections, h.releases = 0, 0
				for range p.samples {
					h.allocated, h.held, h.live = h.allocated+p.rate, max(h.held, p.held), p.live
					r.sample()
				}
				if h.releases != p.releases || h.collections != p.releases {
					t.Errorf("phase %d: %d collections and %d releases, want %d", i, h.collections, h.releases, p.releases)
				}
			}
		})
	}
}

func TestPooledBuffersGoBackToTheSystem(t *testing.T) {
	const buffers = 128
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // so that every collection is the releaser's
	debug.FreeOSMemory()
	r := newReleaser(goHeap{})
	atRest := r.rest
	var pool sync.Pool
	for range buffers {
		pool.Put(new([mib]byte))
	}
	if _, held := r.heap.usage(); held < atRest+buffers*mib*3/4 {
		t.Fatalf("the burst holds only %d bytes", held)
	}
	for range 1 + secondCollection {
		r.sample()
	}
	if _, held := r.heap.usage(); held > atRest+slackBytes {
		t.Errorf("%d bytes are held, and %d were at rest", held, atRest)
	}
}
