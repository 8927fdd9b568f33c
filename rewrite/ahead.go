package rewrite

import (
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
)

// errBusy means that an extra worker would have had to wait.
var errBusy = errors.New("no slot or memory is free")

// ahead hands out a frame's jobs until they have made enough to fill it.
type ahead struct {
	frame      *frame
	next, made atomic.Int64
	stopped    atomic.Bool
	panicked   atomic.Pointer[string]
}

// runAhead spreads the jobs of a large frame over the cores. It only saves time:
// filling, which is sequential, runs any job that was left or turns out not to fit.
// Only the calling goroutine ever waits, so a frame is one waiter on any machine.
func (f *frame) runAhead() error {
	slots := f.worker.rewriter.slots
	n := min(slots.places, len(f.jobs), f.input/chunkBytes)
	// Without a codec the work is mostly copying, which costs more across cores.
	if n < 2 || !slices.ContainsFunc(f.parts, func(p partition) bool { return p.compressed }) {
		return nil
	}
	a := &ahead{frame: f}
	extras, errs := make([]worker, n-1), make([]error, n)
	var wg sync.WaitGroup
	func() {
		defer wg.Wait() // on a panic too, after which the caller reclaims their memory
		defer a.stopped.Store(true)
		for started, more := 0, true; more; {
			for range min(len(extras)-started, slots.spareCores()-1) {
				w, err := &extras[started], &errs[started+1]
				*w = worker{rewriter: f.worker.rewriter, mem: spareOf(f.worker.mem), dir: f.worker.dir, extra: true}
				wg.Go(func() { *err = a.help(w) })
				started++
			}
			more, errs[0] = a.runNext(&f.worker)
		}
	}()
	if v := a.panicked.Load(); v != nil {
		panic(*v)
	}
	for i := range extras {
		f.worker.tally.addEffort(&extras[i].tally)
	}
	return errors.Join(errs...)
}

// help runs jobs for as long as slots and memory are free.
func (a *ahead) help(w *worker) (err error) {
	defer w.close()
	defer func() { // the caller could not recover from this goroutine's panic
		if v := recover(); v != nil {
			a.panicked.Store(new(fmt.Sprintf("%v\n%s", v, debug.Stack())))
		}
	}()
	for more := true; more; {
		more, err = a.runNext(w)
	}
	if errors.Is(err, errBusy) {
		return nil
	}
	return err
}

// runNext runs one job, and reports whether w should go on.
func (a *ahead) runNext(w *worker) (bool, error) {
	f := a.frame
	i := int(a.next.Add(1)) - 1
	if i >= len(f.jobs) || a.made.Load() >= int64(f.limit) || a.stopped.Load() {
		return false, nil
	}
	j := &f.jobs[i]
	o, err := w.runChunk(j, outputLimit{first: unlimited, all: f.limit})
	if err != nil {
		release(w.mem, &o.buf)
		return false, err
	}
	j.outcome, j.done = o, true
	a.made.Add(int64(len(o.output())))
	return true, nil
}
