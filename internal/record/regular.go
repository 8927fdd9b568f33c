package record

import (
	"errors"
	"fmt"
)

var (
	// ErrIrregular marks produced records that a broker may judge by how they are packed.
	ErrIrregular = errors.New("the records are irregular")
	// ErrEndsInHole marks a v2 batch whose last record is not at its last offset.
	ErrEndsInHole = errors.New("the batch ends in a hole")
)

// CheckProduced returns nil if a broker does the same with b's records in any
// codec and format. Its arguments are those of NewReader.
//
// A broker checks uncompressed batches, compressed ones, and those that it packs
// anew in three different ways. They agree only on records that are numbered from
// 0, claim no append time, and have no negative timestamp but -1.
func CheckProduced(b Batch, payload []byte) error {
	var r Record
	reader, n := NewReader(b, payload), int64(0)
	for ; reader.Next(&r); n++ {
		switch {
		case r.LogAppendTime || r.Timestamp < NoTimestamp:
			return fmt.Errorf("%w: record %d has an append time, or one before 1970", ErrIrregular, n)
		case !b.Legacy() && r.Offset != n: // a broker numbers messages itself
			return fmt.Errorf("%w: record %d has offset %d", ErrIrregular, n, r.Offset)
		}
	}
	if reader.Err() == nil && !b.Legacy() && (b.Offset() != 0 || b.LastOffset() != n-1) {
		return fmt.Errorf("%w: %d records for offsets %d to %d", ErrIrregular, n, b.Offset(), b.LastOffset())
	}
	return reader.Err()
}

// CheckEnd returns nil if the last record of the v2 batch b has its last offset,
// which compaction leaves as it was. Its arguments are those of NewReader.
func CheckEnd(b Batch, payload []byte) error {
	var r Record
	reader := NewReader(b, payload)
	for more := true; more; {
		more = reader.Next(&r)
	}
	if reader.Err() == nil && r.Offset != b.LastOffset() {
		return ErrEndsInHole
	}
	return reader.Err()
}
