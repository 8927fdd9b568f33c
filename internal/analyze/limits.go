package analyze

import (
	"slices"

	"kproxy/internal/analyze/sample"
)

const (
	// DefaultSampleBytes takes seconds to analyse, and covers eight partitions.
	DefaultSampleBytes = 4 << 20
	// sharedSampleBytes is divided among the topics, so that hundreds take seconds too.
	sharedSampleBytes = 16 * DefaultSampleBytes
	// leastSampleBytes still compresses nearly as well as a full fetch.
	leastSampleBytes = 256 << 10
)

// sampleLimits returns how much to read of each source: what was asked for, or
// else a share. The large ones get more, since the total depends on them.
func sampleLimits(sources []sample.Source, asked int) []int {
	if asked != 0 {
		return slices.Repeat([]int{asked}, len(sources))
	}
	var all int64
	for _, s := range sources {
		all += s.Bytes
	}
	limits := make([]int, len(sources))
	for i, s := range sources {
		share := max(1/float64(len(sources)), float64(s.Bytes)/float64(max(all, 1)))
		limits[i] = min(max(int(share*sharedSampleBytes), leastSampleBytes), DefaultSampleBytes)
	}
	return limits
}
