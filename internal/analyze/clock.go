package analyze

import "slices"

// A log does not say when a write came, but only what time its producer or the
// broker gave it. The functions here judge how far that can stand in.

const (
	second = 1000 // in timestamps
	// scatteredShare of the batches may be a second behind the one before, as retries are.
	scatteredShare = 0.05
)

// times returns the timestamps of the batches that have records and a time, in the log's order.
func (r run) times() (times []int64) {
	for _, b := range r {
		if b.records > 0 && b.MaxTimestamp() >= 0 {
			times = append(times, b.MaxTimestamp())
		}
	}
	return times
}

// coarse reports whether the times are all the same, or cut to whole seconds so
// that some are. Writes that were far apart would then seem to have come together.
func (r run) coarse() bool {
	times := r.times()
	if slices.ContainsFunc(times, func(at int64) bool { return (at-times[0])%second != 0 }) {
		return false
	}
	slices.Sort(times)
	return len(slices.Compact(times)) < len(times)
}

// scattered reports whether the times go backwards too often to be those of the writes.
func scattered(runs []run) bool {
	steps, back := 0, 0
	for _, r := range runs {
		times := r.times()
		for i := 1; i < len(times); i++ {
			if steps++; times[i] < times[i-1]-second {
				back++
			}
		}
	}
	return float64(back) > scatteredShare*float64(steps)
}
