package record

import (
	"bytes"
	"iter"
)

// All yields the batches of set, up to a fragment or bytes that are no batch.
func All(set []byte) iter.Seq[Batch] {
	return func(yield func(Batch) bool) {
		for {
			b, err := Next(set)
			if err != nil || !yield(b) {
				return
			}
			set = set[len(b):]
		}
	}
}

// Summarize sums up a run of plain messages.
func Summarize(messages []byte) Summary {
	var s Summary
	for m := range All(messages) {
		s.Add(&Record{Offset: m.Offset(), Timestamp: m.MaxTimestamp(), LogAppendTime: m.LogAppendTime()})
	}
	return s
}

// Shift adds delta to the offset of each message. No checksum covers offsets.
func Shift(messages []byte, delta int64) {
	for m := range All(messages) {
		be.PutUint64(m, uint64(m.Offset()+delta))
	}
}

// Prefix returns as many whole batches of set as fit in n bytes, and always
// the first.
func Prefix(set []byte, n int) []byte {
	end := 0
	for b := range All(set) {
		if end > 0 && end+len(b) > n {
			break
		}
		end += len(b)
	}
	return set[:end]
}

// IsPadding reports whether rest, which follows a whole batch, is zeros and too
// short for a size. Kafka ignores that, and it holds nothing of a message.
func IsPadding(rest []byte) bool {
	return len(rest) < prefixLen && len(bytes.TrimLeft(rest, "\x00")) == 0
}

// Consecutive returns the plain messages that messages begins with, up to the
// first gap in their offsets.
func Consecutive(messages []byte) []byte {
	end, next := 0, int64(0)
	for m := range All(messages) {
		if end > 0 && m.Offset() != next {
			break
		}
		end, next = end+len(m), m.Offset()+1
	}
	return messages[:end]
}
