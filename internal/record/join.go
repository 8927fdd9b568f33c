package record

import (
	"errors"
	"fmt"

	"kproxy/codec"
)

// Times are those of a batch's records.
type Times struct{ First, Earliest, Latest int64 }

// Fit reports whether the records can be in a batch whose first timestamp is base.
func (t Times) Fit(base int64) bool {
	return SharesBase(base, t.Earliest) && SharesBase(base, t.Latest)
}

// CheckJoinable returns nil if a broker does the same with the records of b, a
// producer's uncompressed v2 batch, wherever Join puts them.
func CheckJoinable(b Batch) (t Times, _ error) {
	if b.Legacy() || be.Uint16(b[attributesAt:]) != uint16(codec.None) || b.Sequenced() || b.Count() <= 0 {
		return t, fmt.Errorf("%w: not a plain batch of records", ErrIrregular)
	}
	if err := errors.Join(b.Verify(), CheckProduced(b, b[HeaderLen:])); err != nil {
		return t, err
	}
	var r Record
	for reader := NewReader(b, b[HeaderLen:]); reader.Next(&r); {
		if r.Offset == 0 {
			t = Times{r.Timestamp, r.Timestamp, r.Timestamp}
		}
		t.Earliest, t.Latest = min(t.Earliest, r.Timestamp), max(t.Latest, r.Timestamp)
	}
	if !t.Fit(t.First) {
		return t, fmt.Errorf("%w: timestamps from %d to %d", ErrIrregular, t.Earliest, t.Latest)
	}
	return t, nil
}

// JoinedLen is the most that b adds to a joined batch.
func JoinedLen(b Batch) int { return len(b) - HeaderLen + b.Count()*MaxGrowth }

// Join makes one of joinable batches whose times fit the first's. It overwrites
// their base offsets.
func Join(batches []Batch) (Batch, error) {
	size := HeaderLen
	for _, b := range batches {
		size += JoinedLen(b)
	}
	var m Merger
	joined, next := make([]byte, HeaderLen, size), 0
	for i, b := range batches {
		be.PutUint64(b, uint64(next))
		var ok bool
		if joined, ok = m.Append(joined, b, b[HeaderLen:]); !ok {
			return nil, fmt.Errorf("batch %d cannot be joined to those before it", i)
		}
		next += b.Count()
	}
	return m.Finish(joined), nil
}
