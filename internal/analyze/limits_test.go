package analyze

import (
	"slices"
	"testing"

	"kproxy/internal/analyze/sample"
)

func TestManyTopicsShareTheSample(t *testing.T) {
	for name, tc := range map[string]struct {
		topics, asked int
		firstBytes    int64
		first, last   int
	}{
		"few":            {16, 0, 1e12, DefaultSampleBytes, DefaultSampleBytes},
		"more":           {64, 0, 0, 1 << 20, 1 << 20},
		"one is large":   {500, 0, 1e12, DefaultSampleBytes, leastSampleBytes},
		"as it is asked": {500, 8 << 20, 1e12, 8 << 20, 8 << 20},
	} {
		sources := slices.Repeat([]sample.Source{{Bytes: tc.firstBytes / 1e6}}, tc.topics)
		sources[0].Bytes = tc.firstBytes
		if got := sampleLimits(sources, tc.asked); got[0] != tc.first || got[tc.topics-1] != tc.last {
			t.Errorf("%s: from %d to %d, want from %d to %d", name, got[0], got[tc.topics-1], tc.first, tc.last)
		}
	}
}
