package analyze

import "kproxy/internal/analyze/sample"

// What relaying takes kproxy beside any codec, from "Relaying" in docs/performance.md.
// That is at full load. One that sleeps between requests takes more for each.
const (
	secondsPerWrite = 30e-6
	secondsPerByte  = 0.5 / 1e9
)

// weigh scales what the rule does to the sample up to the whole topic.
func (t *topic) weigh(logs []sample.Log, runs []run) {
	var offsets, held int64
	for _, r := range runs {
		offsets, held = offsets+r.offsets(), held+r.held()
	}
	// What compaction has removed takes no disk, but it was written.
	bytesPerOffset, writtenPerOffset := float64(t.Sample.Bytes)/float64(offsets), float64(t.Sample.Bytes)/float64(held)
	for _, l := range logs {
		if l.Bytes == 0 && l.Offsets > 0 {
			l.Bytes, t.Size.Estimated = int64(float64(l.Offsets)*bytesPerOffset), true
		}
		t.Size.Bytes += l.Bytes
		t.Size.DiskBytes += l.Bytes * int64(max(l.Replicas, 1))
		t.Size.Replicas = max(t.Size.Replicas, l.Replicas)
		t.Load.BytesPerSecond += l.OffsetsPerSecond * writtenPerOffset
	}

	saved := func(of int64, left outcome) int64 {
		return int64(float64(of) * (1 - float64(left.Bytes)/float64(t.unruledBytes)))
	}
	t.Saving = saving{DiskBytes: saved(t.Size.DiskBytes, t.advice.stored), ReadBytes: saved(t.Size.Bytes, t.advice.fetched)}

	write, read := t.cpuSeconds()
	t.Load.WriteCPUSecondsPerGB, t.Load.ReadCPUSecondsPerGB = write/float64(t.Sample.Bytes)*1e9, read/float64(t.Sample.Bytes)*1e9
	t.Load.WriteCores, t.Load.ReadCores = t.Load.coresAt(t.Load.BytesPerSecond)
}

// offsets returns how many the run spans. Markers and compaction make that more than its records.
func (r run) offsets() int64 {
	first := r[0].Offset()
	if r[0].Legacy() { // a compressed message has the offset of its last record
		first -= int64(r[0].records - 1)
	}
	return max(r[len(r)-1].LastOffset()-first+1, 1)
}

// held returns how many of its offsets the run still has a record or a marker for.
func (r run) held() (offsets int64) {
	for _, b := range r {
		offsets += int64(max(b.records, 1))
	}
	return offsets
}

// cpuSeconds returns what it takes kproxy to write the sample under the rule, a
// request for each batch, and to deliver it once in full fetches.
func (t *topic) cpuSeconds() (write, read float64) {
	a := t.advice
	write = secondsPerWrite*float64(t.Sample.Batches) + secondsPerByte*float64(t.Sample.Bytes)
	if a.produce != "" {
		write += t.Sample.DecompressCPUSeconds + a.stored.CompressCPUSeconds
	}
	read = secondsPerByte * float64(a.stored.Bytes)
	if a.fetch != "" {
		read += a.stored.DecompressCPUSeconds + a.fetched.CompressCPUSeconds
	}
	return write, read
}

func (l load) coresAt(bytesPerSecond float64) (write, read float64) {
	return l.WriteCPUSecondsPerGB * bytesPerSecond / 1e9, l.ReadCPUSecondsPerGB * bytesPerSecond / 1e9
}
