package record

import (
	"encoding/binary"
	"math/bits"

	"kproxy/codec"
)

// MaxOverhead is the most that AppendMessage or AppendRecord adds to a key and
// a value.
const MaxOverhead = 34

// Summary is what the header of a batch or wrapper says about its records.
type Summary struct {
	Count                        int
	FirstOffset, LastOffset      int64
	FirstTimestamp, MaxTimestamp int64
	LogAppendTime                bool
}

// Add takes the next record into account.
func (s *Summary) Add(r *Record) {
	if s.Count == 0 {
		*s = Summary{FirstOffset: r.Offset, FirstTimestamp: r.Timestamp, MaxTimestamp: r.Timestamp, LogAppendTime: r.LogAppendTime}
	}
	s.Count++
	s.LastOffset = r.Offset
	s.MaxTimestamp = max(s.MaxTimestamp, r.Timestamp)
}

// AppendMessage appends r as a plain v0 or v1 message.
func AppendMessage(dst []byte, magic int8, r *Record) []byte {
	start := len(dst)
	dst = appendMessageHead(dst, magic, r.Offset, r.Timestamp, r.LogAppendTime)
	dst = append(be.AppendUint32(dst, uint32(nullableLen(r.Key))), r.Key...)
	dst = append(be.AppendUint32(dst, uint32(nullableLen(r.Value))), r.Value...)
	Batch(dst[start:]).stamp()
	return dst
}

// AppendRecord appends r, without headers, as a record of the v2 batch that s
// sums up so far.
func AppendRecord(dst []byte, s *Summary, r *Record) []byte {
	timeDelta, offsetDelta := r.Timestamp-s.FirstTimestamp, r.Offset-s.FirstOffset
	keyLen, valueLen := nullableLen(r.Key), nullableLen(r.Value)
	const attributesAndHeaderCount = 2
	size := attributesAndHeaderCount + varintLen(timeDelta) + varintLen(offsetDelta) +
		varintLen(keyLen) + len(r.Key) + varintLen(valueLen) + len(r.Value)

	dst = append(binary.AppendVarint(dst, int64(size)), 0)
	dst = binary.AppendVarint(dst, timeDelta)
	dst = binary.AppendVarint(dst, offsetDelta)
	dst = append(binary.AppendVarint(dst, keyLen), r.Key...)
	dst = append(binary.AppendVarint(dst, valueLen), r.Value...)
	return append(dst, 0)
}

// AppendHead appends all of a wrapper or a v2 batch that comes before its
// payload, at most HeaderLen bytes. Append the payload and call Seal.
func AppendHead(dst []byte, magic int8, s Summary) []byte {
	const minusOne = ^uint64(0)
	if magic < 2 {
		dst = appendMessageHead(dst, magic, s.LastOffset, s.MaxTimestamp, s.LogAppendTime)
		return be.AppendUint64(dst, minusOne) // a null key, and room for the value's length
	}
	dst = be.AppendUint64(dst, uint64(s.FirstOffset))
	dst = be.AppendUint64(dst, minusOne) // room for the size, and an unknown leader epoch
	dst = append(dst, 2, 0, 0, 0, 0, 0, timeAttribute(s.LogAppendTime))
	dst = be.AppendUint32(dst, uint32(s.LastOffset-s.FirstOffset))
	dst = be.AppendUint64(dst, uint64(s.FirstTimestamp))
	dst = be.AppendUint64(dst, uint64(s.MaxTimestamp))
	dst = be.AppendUint64(dst, minusOne)                  // no producer id,
	dst = append(dst, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff) // epoch or sequence
	return be.AppendUint32(dst, uint32(s.Count))
}

// Seal completes a head followed by its payload: it sets the codec, the
// lengths and the checksum, and leaves every other field alone.
func Seal(b Batch, c codec.Codec) {
	at := b.attributesIndex()
	b[at] = b[at]&^codecMask | byte(c)
	if b.Legacy() {
		valueAt := minLen[b.Magic()]
		be.PutUint32(b[valueAt-4:], uint32(len(b)-valueAt))
	}
	b.stamp()
}

func (b Batch) stamp() {
	be.PutUint32(b[sizeAt:], uint32(len(b)-prefixLen))
	at, sum := b.checksum()
	be.PutUint32(b[at:], sum)
}

func appendMessageHead(dst []byte, magic int8, offset, timestamp int64, logAppendTime bool) []byte {
	dst = be.AppendUint64(dst, uint64(offset))
	dst = be.AppendUint64(dst, 0) // room for the size and the checksum
	if magic == 0 {
		return append(dst, 0, 0)
	}
	return be.AppendUint64(append(dst, 1, timeAttribute(logAppendTime)), uint64(timestamp))
}

func timeAttribute(logAppendTime bool) byte {
	if logAppendTime {
		return logAppendTimeBit
	}
	return 0
}

func nullableLen(b []byte) int64 {
	if b == nil {
		return -1
	}
	return int64(len(b))
}

func varintLen(v int64) int {
	zigzag := uint64(v<<1) ^ uint64(v>>63)
	return (bits.Len64(zigzag|1) + 6) / 7
}
