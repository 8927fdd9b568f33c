package estimate

import (
	"log/slog"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"kproxy/codec"
	"kproxy/internal/batchtest"
	"kproxy/internal/metrics"
)

func TestOneSampleOfEachDirectionIsTakenAtATime(t *testing.T) {
	e := New(metrics.New(nil, metrics.Options{}), slog.Default())
	records := batchtest.Legacy(1, codec.None, batchtest.Text(0, 5000))
	for range 10 {
		e.Offer(metrics.Produce, records[:10]) // no whole batch
		e.Offer(metrics.Produce, records)
		e.Offer(metrics.Fetch, records)
	}
	if len(e.samples) != 2 {
		t.Fatalf("%d samples wait", len(e.samples))
	}
	clear(records) // as the frame's buffer will be
	if s := <-e.samples; len(s.records) > sampleBytes || len(batchtest.Records(t, s.records)) < 200 {
		t.Errorf("the sample has %d bytes", len(s.records))
	}
}

func TestASampleThatCannotBeReadCountsForNoCodec(t *testing.T) {
	registry := prometheus.NewRegistry()
	e := New(metrics.New(registry, metrics.Options{}), slog.Default())
	good := batchtest.V2(codec.Gzip, batchtest.Text(0, 10))
	bomb := batchtest.V2(codec.Zstd, []batchtest.Record{{Value: make([]byte, 2*maxRawBytes)}})
	for i, records := range [][]byte{batchtest.Damaged(good), bomb, good} {
		e.measure(t.Context(), sample{metrics.Fetch, records})
		want := i / 2 * (len(candidates) + 2)
		if got, err := testutil.GatherAndCount(registry, "kproxy_estimate_bytes_total"); got != want || err != nil {
			t.Errorf("sample %d: %d series, want %d: %v", i, got, want, err)
		}
	}
	if used, _ := e.memory.Usage(); used != 0 {
		t.Errorf("%d bytes are still held", used)
	}
}

func TestSamplesStandForBytesAndNotForFrames(t *testing.T) {
	const small, large = 1000, 1 << 20
	for _, first := range []int{small, large} { // the large frames have many batches, or one
		var l sampler
		var sampled [2]int
		for range 2000 {
			for range 100 {
				if l.picks(small, small) {
					sampled[0] += small
				}
			}
			if l.picks(large, first) {
				sampled[1] += max(first, sampleBytes)
			}
		}
		if got, want := float64(sampled[0])/float64(sampled[1]), 100.0*small/large; got < 0.8*want || got > 1.3*want {
			t.Errorf("small frames are %.3f of the large ones in the samples, and %.3f in the traffic", got, want)
		}
	}
}

func TestTheFirstOfABurstDoesNotStandForAllOfIt(t *testing.T) {
	const bursts, frames = 20_000, 3
	e, firsts, samples := New(metrics.New(nil, metrics.Options{}), slog.Default()), 0.0, 0.0
	for range bursts {
		e.produce.due.Store(0)
		for i := range frames {
			if e.Claim(metrics.Produce, 1000, 1000) {
				firsts, samples = firsts+float64(1-min(i, 1)), samples+1
			}
		}
	}
	if share := firsts / samples; share > 0.45 {
		t.Errorf("the first of three is %.2f of the samples", share)
	}
}
