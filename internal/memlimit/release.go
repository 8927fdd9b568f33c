package memlimit

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"time"
)

const (
	sampleInterval = time.Second
	// quietBytes is the most that a nearly idle process allocates in a sample.
	// It allows for scrapes and heartbeats.
	quietBytes = 4 << 20
	// slackBytes is not worth two collections.
	slackBytes = 16 << 20
	// A pool drops what has not been used between two collections. They come after
	// this many quiet samples, far enough apart to spare the buffers that are in use.
	firstCollection, secondCollection = 2, 4
)

// A heap is the runtime, as far as a releaser needs it.
type heap interface {
	// usage returns the bytes ever allocated, and those now held from the system.
	usage() (allocated, held uint64)
	collect()
	// release collects too.
	release()
}

// A releaser ends the minutes for which Go keeps a burst's memory: a process
// that allocates nothing does not collect.
type releaser struct {
	heap      heap
	allocated uint64
	// quiet has the allocation of each sample since memory began to look spare.
	quiet []uint64
	// rest is the least that was held since the last release, and restRate the
	// least that a sample allocated just before it.
	rest, restRate uint64
}

func newReleaser(h heap) *releaser {
	r := &releaser{heap: h}
	r.allocated, r.rest = h.usage()
	return r
}

func (r *releaser) run(ctx context.Context) { every(ctx, sampleInterval, r.sample) }

func (r *releaser) sample() {
	allocated, held := r.heap.usage()
	rate := allocated - r.allocated
	r.allocated, r.rest = allocated, min(r.rest, held)

	// Garbage alone doubles a heap, so a steady load never looks grown twice.
	grown := held > 2*r.rest+slackBytes
	// A load on pooled buffers allocates so little that it can pass for rest, until it ends.
	calmer := rate < r.restRate/8 && held > 2*slackBytes
	if rate > quietBytes || !grown && !calmer && len(r.quiet) < firstCollection {
		r.quiet = r.quiet[:0]
		return
	}
	switch r.quiet = append(r.quiet, rate); len(r.quiet) {
	case firstCollection:
		r.heap.collect()
	case secondCollection:
		r.heap.release()
		r.allocated, r.rest = r.heap.usage()
		r.restRate, r.quiet = slices.Min(r.quiet), r.quiet[:0]
	}
}

type goHeap struct{}

func (goHeap) usage() (allocated, held uint64) {
	samples := []metrics.Sample{
		{Name: "/gc/heap/allocs:bytes"},
		{Name: "/memory/classes/total:bytes"},
		{Name: "/memory/classes/heap/released:bytes"},
	}
	metrics.Read(samples)
	return samples[0].Value.Uint64(), samples[1].Value.Uint64() - samples[2].Value.Uint64()
}

func (goHeap) collect() { runtime.GC() }

func (goHeap) release() { debug.FreeOSMemory() }
