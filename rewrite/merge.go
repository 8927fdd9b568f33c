package rewrite

import (
	"kproxy/codec"
	"kproxy/internal/record"
)

// Merge says which batches of a partition become one. Offsets, timestamps,
// headers, leader epochs and transaction outcomes stay exact.
type Merge uint8

// The choices.
const (
	MergeNone Merge = iota
	// MergeSameProducer is for fetched batches, and keeps every producer id and epoch too.
	MergeSameProducer
	// MergeAll also merges across producers, outside transactions. Such a batch
	// names no producer.
	MergeAll
	// MergeNonIdempotent is for produced batches without a producer id. It spans
	// requests, so a proxy does it, and a Rewriter does not.
	MergeNonIdempotent
)

// String returns "none", "same_producer", "all" or "non_idempotent".
func (m Merge) String() string {
	return [...]string{"none", "same_producer", "all", "non_idempotent"}[min(m, MergeNonIdempotent)]
}

const (
	// maxMergedBytes, decompressed, is safe for every client's decoder.
	maxMergedBytes = 1 << 20
	// mergeChunkBytes replaces chunkBytes, since batches merge only within a chunk.
	mergeChunkBytes = 512 << 10
)

// merge makes one batch of those that set begins with, if that takes fewer
// bytes. If not, c has no bytes. The result may grow to left.
func (w *worker) merge(set []byte, part *partition, r outputLimit, left int) (c conversion, _ error) {
	policy := &part.in.Policy
	merger := record.Merger{AnyProducer: policy.Target.Merge == MergeAll}
	if !worthTrying(merger, set) {
		return c, nil
	}
	pl := part.plan(record.Batch(set), fetch, r.plain)
	if pl.want.codec == codec.None && pl.have.codec != codec.None {
		return c, nil // wider deltas would cost as much as the saved headers
	}
	run, err := w.gather(&merger, set, part, r, pl.want)
	if isHalt(err) {
		return c, err
	}
	if run.batches == 0 && err != nil && pl.want == pl.have { // or else the rewrite that follows counts it
		c.lost.skipped[newError(0, err).Reason]++
	}
	if run.batches < 2 {
		return c, nil
	}

	merged := merger.Finish(w.merged)
	pl.have = encodingOf(merged)
	c = conversion{in: unit{first: merged, bytes: set[:run.bytes], lastOffset: merged.LastOffset()}, from: part.in.Offset, merged: true, origin: run.origin}
	if c, err = w.attempt(c, pl, pl.want, policy, r.batch); isHalt(err) {
		return c, err
	}
	if c.same {
		c.same, c.out = false, merged
	}
	// Batches that would each be compressed anew take more bytes apart than
	// together, even where both are more than was stored.
	shrinks := len(c.out) < run.bytes || !run.passable && len(c.out) < len(merged) && len(c.out) <= left
	if err != nil || !shrinks {
		return conversion{apart: run.bytes}, nil
	}
	return c, nil
}

// gathered is the batches that went into a merged one.
type gathered struct {
	batches, bytes int
	// passable is true if one of them could have gone on as it came.
	passable bool
	origin   origin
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
// get one encoding. The error is why the next one could not be opened.
func (w *worker) gather(m *record.Merger, set []byte, part *partition, r outputLimit, want encoding) (run gathered, _ error) {
	if err := reuse(w.mem, &w.merged, record.HeaderLen+len(set)); err != nil {
		return run, err
	}
	w.merged = w.merged[:record.HeaderLen]
	most := min(maxMergedBytes, w.rewriter.limits.MaxDecompressedBytes)
	if want.codec == codec.Zstd {
		most = min(most, r.batch)
	}
	for b := range record.All(set) {
		pl := part.plan(b, fetch, r.plain)
		if !m.Admits(b) || pl.want != want || len(w.merged)+rawSize(b) > most {
			break
		}
		records, err := w.open(unit{first: b})
		if err != nil {
			return run, err
		}
		// A record takes at least a byte, which bounds a count that lies.
		size := len(records) + min(b.Count(), len(records))*record.MaxGrowth
		if len(w.merged)+size > most {
			break
		}
		if err := reserve(w.mem, &w.merged, size); err != nil {
			return run, err
		}
		var ok bool
		if w.merged, ok = m.Append(w.merged, b, records); !ok {
			break
		}
		run = gathered{run.batches + 1, run.bytes + len(b), run.passable || encodingOf(b) == want, max(run.origin, pl.originOf(want))}
	}
	return run, nil
}
