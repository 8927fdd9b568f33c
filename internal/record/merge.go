package record

import (
	"bytes"
	"encoding/binary"
	"math"
)

// Merger makes one uncompressed v2 batch of neighbouring ones, such that every
// consumer reads the same from it as from them.
type Merger struct {
	// AnyProducer lets plain and idempotent batches of different producers merge.
	// The result then names no producer.
	AnyProducer bool

	first   Batch
	summary Summary
	mixed   bool
}

// MaxGrowth is the most that Append adds to a record, for its wider deltas.
const MaxGrowth = 10

// Admits reports whether b may follow the batches so far, going by its header.
func (m *Merger) Admits(b Batch) bool {
	if b.Legacy() || b.Dataless() || b.Count() < 0 || b.LastOffset() < b.Offset() {
		return false
	}
	if m.first == nil {
		return true
	}
	const alike = logAppendTimeBit | transactionalBit
	switch first := m.first; {
	case b.Offset() <= m.summary.LastOffset || b.LastOffset()-first.Offset() > math.MaxInt32:
		return false
	case !bytes.Equal(b[leaderEpochAt:magicAt], first[leaderEpochAt:magicAt]) || (b.attributes()^first.attributes())&alike != 0:
		return false
	case b.LogAppendTime() && b.MaxTimestamp() != first.MaxTimestamp():
		return false
	case b.Transactional():
		// With no offset between them there is no marker either, so they share
		// one transaction and one outcome.
		return sameProducer(first, b) && b.Offset() == m.summary.LastOffset+1
	default:
		return m.AnyProducer || sameProducer(first, b)
	}
}

// Follows reports whether b could be merged onto a, going by their headers.
func (m Merger) Follows(a, b Batch) bool {
	if m.first = nil; !m.Admits(a) {
		return false
	}
	m.first, m.summary.LastOffset = a, a.LastOffset()
	return m.Admits(b)
}

func sameProducer(a, b Batch) bool {
	return bytes.Equal(a[producerIDAt:sequenceAt], b[producerIDAt:sequenceAt])
}

// Append adds the records of an admitted batch to dst, which begins with
// HeaderLen bytes for Finish to fill. If the records turn out not to fit in, to be
// malformed or to end in a hole, it returns false and everything is as it was.
func (m *Merger) Append(dst []byte, b Batch, payload []byte) ([]byte, bool) {
	start, s := len(dst), m.summary
	last := b.Offset() - 1
	var r Record
	reader := NewReader(b, payload)
	for reader.Next(&r) {
		if s.Add(&r); s.Count == 1 {
			s.FirstOffset = b.Offset()
		}
		if r.Offset <= last || r.Offset > b.LastOffset() || !SharesBase(s.FirstTimestamp, r.Timestamp) {
			return dst[:start], false
		}
		last = r.Offset
		timeDelta, offsetDelta := r.Timestamp-s.FirstTimestamp, r.Offset-s.FirstOffset
		dst = binary.AppendVarint(dst, int64(1+varintLen(timeDelta)+varintLen(offsetDelta)+len(r.body)))
		dst = binary.AppendVarint(append(dst, r.attributes), timeDelta)
		dst = append(binary.AppendVarint(dst, offsetDelta), r.body...)
	}
	if reader.Err() != nil || last != b.LastOffset() {
		return dst[:start], false
	}
	if m.first == nil {
		m.first = b
	}
	m.summary, m.mixed = s, m.mixed || !sameProducer(m.first, b)
	return dst, true
}

// Finish completes the batch that Append has built. It has no delete horizon,
// which only the log cleaner reads.
func (m *Merger) Finish(merged []byte) Batch {
	b := Batch(merged)
	AppendHead(b[:0], 2, m.summary)
	copy(b[leaderEpochAt:magicAt], m.first[leaderEpochAt:])
	b[b.attributesIndex()] |= m.first.attributes() & transactionalBit
	if !m.mixed {
		copy(b[producerIDAt:countAt], m.first[producerIDAt:])
	}
	b.stamp()
	return b
}

// SharesBase reports whether every consumer reads timestamp t correctly from a
// v2 batch with that base: sarama mishandles a negative base, and old franz-go
// a delta beyond 32 bits.
func SharesBase(base, t int64) bool {
	return t == base || base >= 0 && t >= 0 && t-base <= math.MaxInt32 && t-base >= math.MinInt32
}
