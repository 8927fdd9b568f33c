package analyze

import (
	"math"
	"slices"
	"testing"

	"kproxy/codec"
	"kproxy/internal/analyze/sample"
	"kproxy/internal/batchtest"
)

func withLogs(source sample.Source, logs ...sample.Log) sample.Source {
	return altered(source, func(s *sample.Sample) { s.Logs = logs })
}

func near(got, want float64) bool { return math.Abs(got-want) <= 1e-6*want }

func TestTheSampleIsScaledToEveryReplica(t *testing.T) {
	log := singly(codec.None, paced(100, 1))
	got := analyzedSource(t, withLogs(sourceOf("orders", log),
		sample.Log{Bytes: 4e9, Replicas: 3, Offsets: 1, OffsetsPerSecond: 700}, sample.Log{Bytes: 1e9, Replicas: 2, OffsetsPerSecond: 300}))

	if want := (size{Bytes: 5e9, DiskBytes: 14e9, Replicas: 3}); got.Size != want {
		t.Errorf("the size is %+v, want %+v", got.Size, want)
	}
	saved := func(bytes int) float64 { return 1 - float64(bytes)/float64(len(log)) }
	if !near(float64(got.Saving.DiskBytes), 14e9*saved(got.MergedWrites.Bytes)) || !near(float64(got.Saving.ReadBytes), 5e9*saved(with(got.CatchingUp, codec.Zstd, 1).Bytes)) {
		t.Errorf("saves %+v:\n%s", got.Saving, topicText(&got))
	}
	// Each second brings ten times the sample.
	write := 100*secondsPerWrite + float64(len(log))*secondsPerByte + got.MergedWrites.CompressCPUSeconds
	if l := got.Load; !near(l.BytesPerSecond, 10*float64(len(log))) || !near(l.WriteCores, 10*write) || l.ReadCores <= 0 {
		t.Errorf("the load is %+v, want %v cores for the writes", l, 10*write)
	}
}

func TestASizeThatIsNotToldIsEstimatedFromOffsets(t *testing.T) {
	for name, log := range map[string][]byte{ // each of 100 offsets
		"v2":        inBatches(codec.None, 10, batchtest.Text(500, 100)),
		"wrapped":   batchtest.Legacy(1, codec.Gzip, batchtest.Text(500, 100)),
		"compacted": slices.Concat(batchtest.V2(codec.None, batchtest.Text(500, 5)), batchtest.V2(codec.None, batchtest.Text(595, 5))),
	} {
		got := analyzedSource(t, withLogs(sourceOf("orders", log), sample.Log{Offsets: 100_000, Replicas: 2}, sample.Log{Bytes: 7000, Replicas: 2}))
		if want := 2 * float64(1000*len(log)+7000); !got.Size.Estimated || math.Abs(float64(got.Size.DiskBytes)-want) > 2 {
			t.Errorf("%s: the size is %+v, want an estimate of %.0f", name, got.Size, want)
		}
	}
}

func TestTheRateCountsWhatCompactionRemoved(t *testing.T) {
	log := slices.Concat(batchtest.V2(codec.None, batchtest.Text(500, 5)), batchtest.V2(codec.None, batchtest.Text(595, 5)))
	got := analyzedSource(t, withLogs(sourceOf("orders", log), sample.Log{Bytes: 1e6, Replicas: 1, OffsetsPerSecond: 10}))
	if want := float64(len(log)); !near(got.Load.BytesPerSecond, want) {
		t.Errorf("ten records a second come to %v bytes, want %v", got.Load.BytesPerSecond, want)
	}
}

func TestTheTotalsCPUIsAMeanBySize(t *testing.T) {
	of := func(bytes int64, perGB float64) topic {
		return topic{weight: weight{Size: size{Bytes: bytes}, Load: load{WriteCPUSecondsPerGB: perGB, WriteCores: 1}}}
	}
	if got := totalOf([]topic{of(100, 50), of(300, 10)}).Load; !near(got.WriteCPUSecondsPerGB, 20) || got.WriteCores != 2 {
		t.Errorf("got %+v, want 20 s a GB and 2 cores", got)
	}
}
