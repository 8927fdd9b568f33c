package status

import (
	"slices"
	"sync"
	"time"

	"kproxy/codec"
)

const (
	sampleEvery = 5 * time.Second
	longestSpan = 15 * time.Minute
	maxSamples  = int(longestSpan/sampleEvery) + 1
)

// codecs are those that take CPU.
var codecs = func() (names []string) {
	for _, c := range codec.All()[1:] {
		names = append(names, c.String())
	}
	return names
}()

// maxCodecs is as many as a batch's attributes can name, beside none.
const maxCodecs = 7

// sample is the counters behind the charts, at one moment.
type sample struct {
	at time.Time
	flows
	cpu          [maxCodecs]float64
	brokerFaults float64
}

// history is the latest samples, oldest first.
type history struct {
	mu      sync.Mutex
	samples []sample
}

func (h *history) add(s sample) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.samples) == maxSamples {
		h.samples = slices.Delete(h.samples, 0, 1)
	}
	h.samples = append(h.samples, s)
}

// last returns the samples within span of the newest.
func (h *history) last(span time.Duration) []sample {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(h.samples), func(s sample) bool {
		return h.samples[len(h.samples)-1].at.Sub(s.at) > span+sampleEvery/2 // ticks are not exact
	})
}
