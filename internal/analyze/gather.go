package analyze

import (
	"cmp"
	"slices"
	"time"

	"kproxy/codec"
	"kproxy/internal/record"
	"kproxy/rewrite"
)

// gatherWait is the max_wait of the recommended rule, and the linger.ms that is tried.
const gatherWait = 20 * time.Millisecond

// A window says which writes go into one batch.
type window struct {
	// maxBytes bounds the batch, uncompressed.
	maxBytes int
	// fromFirstRecord starts the wait as a producer does. kproxy's starts once a whole write is there.
	fromFirstRecord bool
}

// A group is writes that go into one batch.
type group struct {
	writes run
	// merged is uncompressed and in format v2, or else a lone write that cannot merge.
	merged []byte
}

// codec returns the first that any of the writes came in.
func (g group) codec() (came codec.Codec) {
	for _, b := range g.writes {
		came = cmp.Or(came, b.Codec())
	}
	return came
}

// gather merges the writes that come within gatherWait of a first one.
func (m *meter) gather(writes run, w window) (groups []group) {
	times := writes.arrivals()
	for i := 0; i < len(writes); {
		end := times[i] + gatherWait.Milliseconds()
		if w.fromFirstRecord {
			end -= writes[i].spanMillis
		}
		n := 1
		for size := writes[i].rawBytes; i+n < len(writes) && times[i+n] < end; n++ {
			if size += writes[i+n].rawBytes - writes[i+n].headerBytes(); size > w.maxBytes {
				break
			}
		}
		for rest := writes[i : i+n]; len(rest) > 0; {
			g := m.join(rest)
			groups, rest = append(groups, g), rest[len(g.writes):]
		}
		i += n
	}
	return groups
}

// join merges the first write and those after it, up to one that does not fit in.
func (m *meter) join(writes run) group {
	var merger record.Merger
	merged, offset, n := make([]byte, record.HeaderLen), int64(0), 0
	for _, write := range writes {
		b := m.unpacked(write)
		if b == nil {
			break
		}
		record.Shift(b, offset-b.Offset()) // others' batches lay between them in the log
		var ok bool
		if merged, ok = merger.Append(merged, b, b[record.HeaderLen:]); !ok {
			break
		}
		offset, n = b.LastOffset()+1, n+1
	}
	if n == 0 {
		return group{writes[:1], writes[0].Batch}
	}
	return group{writes[:n], merger.Finish(merged)}
}

// unpacked returns an uncompressed copy of b in format v2, or nil if there can be none.
func (m *meter) unpacked(b batch) record.Batch {
	isUnpacked := func(b record.Batch) bool { return !b.Legacy() && b.Codec() == codec.None }
	if isUnpacked(b.Batch) {
		return slices.Clone(b.Batch)
	}
	for _, reply := range m.fetch([][]byte{b.Batch}, rewrite.Policy{Target: choice{codec.None, 0}.target(rewrite.MergeNone)}).replies {
		if out, err := record.Next(reply); err == nil && isUnpacked(out) {
			return out
		}
	}
	return nil
}

// size returns the bytes of the batches once each has been brought to a target.
func (m *meter) size(batches [][]byte, target rewrite.Target) int {
	return m.fetch(batches, rewrite.Policy{Target: target}).bytesOut
}
