package rewrite

import (
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
)

// runAhead spreads the jobs of a large frame over the cores, until they have
// made enough to fill it. It only saves time: filling, which is sequential,
// runs again any job whose outcome turns out not to fit.
func (f *frame) runAhead() error {
	n := min(cap(f.worker.rewriter.slots), len(f.jobs), f.input/chunkBytes)
	// Without a codec the work is mostly copying, which costs more across cores.
	if n < 2 || !slices.ContainsFunc(f.parts, func(p partition) bool { return p.compressed }) {
		return nil
	}
	var next, made atomic.Int64
	run := func(w *worker) (err error) {
		for made.Load() < int64(f.limit) && err == nil {
			i := int(next.Add(1)) - 1
			if i >= len(f.jobs) {
				break
			}
			j := &f.jobs[i]
			j.outcome, err = w.runChunk(j, outputLimit{first: unlimited, all: f.limit})
			j.done = true
			made.Add(int64(len(j.outcome.output())))
		}
		return err
	}

	workers := make([]worker, n)
	errs := make([]error, n)
	var panicked atomic.Pointer[string]
	var wg sync.WaitGroup
	for i := range workers {
		workers[i] = worker{rewriter: f.worker.rewriter, mem: f.worker.mem, dir: f.worker.dir}
		wg.Go(func() {
			defer workers[i].close()
			defer func() { // the caller could not recover from this goroutine's panic
				if v := recover(); v != nil {
					panicked.Store(new(fmt.Sprintf("%v\n%s", v, debug.Stack())))
				}
			}()
			errs[i] = run(&workers[i])
		})
	}
	wg.Wait()
	if v := panicked.Load(); v != nil {
		panic(*v)
	}
	for i := range workers {
		f.worker.tally.addEffort(&workers[i].tally)
	}
	return errors.Join(errs...)
}
