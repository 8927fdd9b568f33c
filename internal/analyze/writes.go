package analyze

import (
	"slices"

	"kproxy/codec"
	"kproxy/internal/merge"
	"kproxy/rewrite"
)

// maxMergedBytes is about the default of limits.max_batch_bytes.
const maxMergedBytes = 1 << 20

// A kind is what a merge rule would make of a write. Those that the proxy
// counts have the names that it gives them.
type kind string

const (
	mergeable     kind = "mergeable"
	lone               = kind(merge.Alone)
	untimed       kind = "untimed"
	large              = kind(merge.Large)
	idempotent         = kind(merge.Idempotent)
	transactional      = kind(merge.Transactional)
)

// kinds are in the report's order.
var kinds = []kind{mergeable, lone, untimed, large, idempotent, transactional}

// kindOf goes by b itself: one that is mergeable may still turn out to be alone.
func kindOf(b batch, coarse bool) kind {
	switch {
	case b.Transactional():
		return transactional
	case b.Sequenced():
		return idempotent
	case b.rawBytes-b.headerBytes() > merge.MaxWriteBytes:
		return large
	case coarse || b.MaxTimestamp() < 0:
		return untimed
	default:
		return mergeable
	}
}

// measureWrites fills in which writes a merge rule would merge, and what would be stored then.
func (t *topic) measureWrites(m *meter, runs []run) {
	var groups []group
	var others [][]byte
	for _, r := range runs {
		var small run
		coarse := r.coarse()
		for _, b := range r {
			k := kindOf(b, coarse)
			if k == mergeable && b.records > 0 {
				small = append(small, b)
				continue
			}
			others = append(others, b.Batch)
			t.countWrites(k, b)
		}
		groups = append(groups, m.gather(small, window{maxBytes: maxMergedBytes})...)
	}
	batches := t.Sample.Batches
	for _, g := range groups {
		if batches -= len(g.writes) - 1; len(g.writes) == 1 {
			t.countWrites(lone, g.writes...)
		} else {
			t.countWrites(mergeable, g.writes...)
		}
	}
	slices.SortFunc(t.Writes, func(a, b writes) int { return slices.Index(kinds, a.Kind) - slices.Index(kinds, b.Kind) })
	if batches == t.Sample.Batches {
		return
	}
	var best outcome
	if t.forced != nil {
		// Where kproxy does not compress a batch, the broker does.
		best = m.storeMerged(*t.forced, groups, others, func(group) bool { return true })
	} else {
		best = m.bestMerged(groups, others)
	}
	t.MergedWrites = &mergedWrites{
		MaxWaitMillis: gatherWait.Milliseconds(), Codec: best.Codec, Level: best.Level,
		Batches: batches, Bytes: best.Bytes, Ratio: ratio(t.Sample.Bytes, best.Bytes),
		CompressCPUSeconds: best.CompressCPUSeconds, DecompressCPUSeconds: best.DecompressCPUSeconds,
	}
}

func (t *topic) countWrites(k kind, batches ...batch) {
	for _, b := range batches {
		if b.records == 0 {
			continue
		}
		i := slices.IndexFunc(t.Writes, func(w writes) bool { return w.Kind == k })
		if i < 0 {
			i, t.Writes = len(t.Writes), append(t.Writes, writes{Kind: k})
		}
		t.Writes[i].Batches++
		t.Writes[i].Records += b.records
		t.Writes[i].Bytes += len(b.Batch)
	}
}

// bestMerged returns the outcome of the codec that is worth its CPU under a merge
// rule. It names no codec if none is.
func (m *meter) bestMerged(groups []group, others [][]byte) outcome {
	var outcomes []outcome
	for _, c := range affordable {
		outcomes = append(outcomes, m.storeMerged(c, groups, others, group.worthCompressing))
	}
	best, plain := pick(outcomes).in(outcomes), outcome{Bytes: m.size(others, rewrite.Target{})}
	for _, g := range groups {
		if g.codec() != codec.None {
			return best // with no codec named, it would be one of theirs
		}
		plain.Bytes += len(g.merged)
	}
	if smaller(best.Bytes, plain.Bytes, worthARewrite) {
		return best
	}
	return plain
}

// storeMerged returns what a merge rule with a codec makes of the groups and the other batches.
func (m *meter) storeMerged(c choice, groups []group, others [][]byte, compresses func(group) bool) outcome {
	batches, plainBytes := slices.Clone(others), 0
	for _, g := range groups {
		switch first := g.writes[0]; {
		case len(g.writes) == 1 && !first.Legacy() && first.Codec() == c.codec:
			batches = append(batches, first.Batch)
		case compresses(g):
			batches = append(batches, g.merged)
		default:
			plainBytes += len(g.merged)
		}
	}
	o := m.try(c, rewrite.MergeNone, batches)
	o.Bytes += plainBytes
	return o
}

func (g group) worthCompressing() bool { return merge.WorthCompressing(len(g.merged), g.codec()) }

// noteDoubts tells where the sample is poor evidence of what merging would do.
func (t *topic) noteDoubts(runs []run) {
	if slices.ContainsFunc(t.Writes, func(w writes) bool { return w.Kind == untimed }) {
		t.notef("untimed writes have no timestamps, or too coarse ones; kproxy may merge them, but the log does not show what that would save")
	}
	if (t.MergedWrites != nil || t.Linger != nil) && scattered(runs) {
		t.notef("the timestamps often go backwards, so they are event times or from clocks that differ, and what waiting %v would save is a guess", gatherWait)
	}
	if t.MergedWrites != nil && t.hasLegacy() {
		t.notef("writes are merged only for brokers that have format v2, from 0.11 on")
	}
}
