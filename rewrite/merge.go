package rewrite

import "kproxy/internal/record"

// Merge says which neighbouring batches of a fetched partition become one.
// Offsets, timestamps, headers, leader epochs and transaction outcomes stay exact.
type Merge uint8

// The choices.
const (
	MergeNone Merge = iota
	// MergeSameProducer keeps every producer id and epoch too.
	MergeSameProducer
	// MergeAll also merges across producers, outside transactions. Such a batch
	// names no producer.
	MergeAll
)

// String returns "none", "same_producer" or "all".
func (m Merge) String() string {
	return [...]string{"none", "same_producer", "all"}[min(m, MergeAll)]
}

const (
	// maxMergedBytes, decompressed, is safe for every client's decoder.
	maxMergedBytes = 1 << 20
	// mergeSpanBytes replaces spanBytes, since batches merge only within a span.
	mergeSpanBytes = 512 << 10
)

// merge makes one batch of those that set begins with, if that takes fewer
// bytes. If not, c is empty but for c.apart.
func (w *worker) merge(set []byte, part *Partition) (c conversion, _ error) {
	policy := &part.Policy
	merger := record.Merger{AnyProducer: policy.Target.Merge == MergeAll}
	if !worthTrying(merger, set) {
		return c, nil
	}
	pl := policy.plan(record.Batch(set), fetch)
	taken, count, err := w.gather(&merger, set, policy, pl.want)
	if count < 2 {
		if err == nil || isMemoryError(err) {
			return c, err
		}
		if count == 0 && pl.want == pl.have { // otherwise the rewrite that follows counts it
			c.lost.skipped[newError(0, err).Reason]++
		}
		return c, nil
	}
	if isMemoryError(err) {
		return c, err
	}

	merged := merger.Finish(w.merged)
	pl.have = shapeOf(merged)
	c = conversion{unit: unit{first: merged, bytes: set[:taken], lastOffset: merged.LastOffset()}, from: part.Offset}
	if c, err = w.attempt(c, pl, pl.want, policy); isMemoryError(err) {
		return c, err
	}
	if c.same {
		c.same, c.out = false, merged
	}
	if err != nil || len(c.out) >= taken {
		return conversion{apart: taken}, nil
	}
	return c, nil
}

// worthTrying spares a batch from being opened when it will stay alone anyway.
func worthTrying(m record.Merger, set []byte) bool {
	first, err := record.Next(set)
	if err != nil {
		return false
	}
	second, err := record.Next(set[len(first):])
	return err == nil && m.Follows(first, second) && rawSize(first)+rawSize(second) <= maxMergedBytes
}

// rawSize guesses the size of a v2 batch's records once decompressed.
func rawSize(b record.Batch) int { return b.Codec().SizeHint(b[record.HeaderLen:]) }

// gather appends batches to w.merged for as long as they merge and are all to
// get one shape. The error is why the next one could not be opened.
func (w *worker) gather(m *record.Merger, set []byte, policy *Policy, want shape) (taken, count int, _ error) {
	if err := reuse(w.mem, &w.merged, record.HeaderLen+len(set)); err != nil {
		return 0, 0, err
	}
	w.merged = w.merged[:record.HeaderLen]
	most := min(maxMergedBytes, w.limits.MaxDecompressedBytes)
	for b := range record.All(set) {
		if !m.Admits(b) || policy.plan(b, fetch).want != want || len(w.merged)+rawSize(b) > most {
			break
		}
		records, err := w.open(unit{first: b})
		if err != nil {
			return taken, count, err
		}
		// A record takes at least a byte, which bounds a count that lies.
		size := len(records) + min(b.Count(), len(records))*record.MaxGrowth
		if len(w.merged)+size > most {
			break
		}
		if err := reserve(w.mem, &w.merged, size); err != nil {
			return taken, count, err
		}
		var ok bool
		if w.merged, ok = m.Append(w.merged, b, records); !ok {
			break
		}
		taken, count = taken+len(b), count+1
	}
	return taken, count, nil
}
