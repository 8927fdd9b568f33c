package rewrite

import (
	"errors"
	"math"

	"kproxy/internal/record"
)

// unit is what is rewritten as a whole: one batch, or a run of plain v0 or v1
// messages, which can only be compressed or upgraded together.
type unit struct {
	first record.Batch
	bytes []byte
	// lastOffset is the last one that the unit covers.
	lastOffset int64
	// largest is the size of the largest batch or message.
	largest int
}

// nextUnit returns the unit that begins with first, the first batch of set.
func nextUnit(first record.Batch, set []byte, dir direction) unit {
	u := unit{first: first, bytes: first, lastOffset: first.LastOffset(), largest: len(first)}
	// A damaged fetched message stands alone, so that its neighbours get through.
	if !first.Plain() || dir == fetch && first.Verify() != nil {
		return u
	}
	for m := range record.All(set[len(first):]) {
		if !m.Plain() || m.Magic() != first.Magic() || dir == fetch && !u.admits(m) {
			break
		}
		u.bytes, u.lastOffset, u.largest = set[:len(u.bytes)+len(m)], m.Offset(), max(u.largest, len(m))
	}
	return u
}

// admits reports whether every consumer would read m correctly from a batch
// that it shares with u.
func (u *unit) admits(m record.Batch) bool {
	base, t := u.first.MaxTimestamp(), m.MaxTimestamp()
	switch {
	case m.Offset() <= u.lastOffset || m.Offset()-u.first.Offset() > math.MaxInt32:
		return false
	case m.LogAppendTime() != u.first.LogAppendTime() || m.LogAppendTime() && t != base:
		return false
	default:
		return record.SharesBase(base, t) && m.Verify() == nil
	}
}

var errNotOneUnit = errors.New("a partition's records must be one batch, one compressed message, " +
	"or plain messages of one format, and whole")
