// Package record knows the byte layouts of Kafka's message formats v0, v1 and
// v2. It scans, verifies, reads and writes them, and never compresses.
package record

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"kproxy/codec"
)

// Byte positions shared by every format.
const (
	sizeAt    = 8
	prefixLen = 12 // the offset and the size, which counts what follows them
	magicAt   = 16
)

// Byte positions in formats v0 and v1.
const (
	legacyCRCAt        = 12
	legacyAttributesAt = 17
	legacyTimestampAt  = 18 // v1 only
)

// Byte positions in format v2.
const (
	leaderEpochAt     = 12
	crcAt             = 17
	attributesAt      = 21 // an int16 whose high byte is unused
	lastOffsetDeltaAt = 23
	baseTimestampAt   = 27
	maxTimestampAt    = 35
	producerIDAt      = 43
	sequenceAt        = 53
	countAt           = 57

	// HeaderLen is the size of a v2 batch without its records.
	HeaderLen = 61
)

// Attribute bits. The first two mean the same in every format that has them.
const (
	codecMask        = 0x07
	logAppendTimeBit = 0x08
	transactionalBit = 0x10
	controlBit       = 0x20
)

// NoTimestamp is the timestamp of a record that has none.
const NoTimestamp = -1

var (
	// ErrFragment means that the bytes end inside a batch.
	ErrFragment = errors.New("the last batch is cut short")
	// ErrCRC means that a batch or message does not match its checksum.
	ErrCRC = errors.New("checksum mismatch")

	be         = binary.BigEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	// minLen is the size of the smallest entry, by magic.
	minLen = [...]int{26, 34, HeaderLen}
)

// Batch is one whole entry of a records field: a v2 batch, a legacy message,
// or a legacy wrapper of compressed messages. Only Next makes a valid one.
type Batch []byte

// DeclaredLen returns the length that the first batch of set claims, or 0 if
// set ends before that claim does.
func DeclaredLen(set []byte) int64 {
	if len(set) < prefixLen {
		return 0
	}
	return prefixLen + int64(int32(be.Uint32(set[sizeAt:])))
}

// Next returns the batch that set begins with.
func Next(set []byte) (Batch, error) {
	n := DeclaredLen(set)
	if len(set) < prefixLen || n > int64(len(set)) {
		return nil, ErrFragment
	}
	if n <= magicAt {
		return nil, fmt.Errorf("a batch declares the impossible size %d", n-prefixLen)
	}
	magic := set[magicAt]
	if int(magic) >= len(minLen) {
		return nil, fmt.Errorf("unknown message format %d", magic)
	}
	if n < int64(minLen[magic]) {
		return nil, fmt.Errorf("a v%d batch of %d bytes is shorter than its own header", magic, n)
	}
	return Batch(set[:n:n]), nil
}

// OutlineLen is how much of a batch shows its size, format and codec.
const OutlineLen = attributesAt + 2

// Outline is Next for a set of n bytes of which only head, OutlineLen or more,
// are at hand. Only what lies in head may be asked of b. size is 0 if Next would fail.
func Outline(head []byte, n int) (b Batch, size int) {
	declared := DeclaredLen(head)
	if len(head) < OutlineLen || declared > int64(n) || int(head[magicAt]) >= len(minLen) || declared < int64(minLen[head[magicAt]]) {
		return nil, 0
	}
	return head, int(declared)
}

// Magic returns the format: 0, 1 or 2.
func (b Batch) Magic() int8 { return int8(b[magicAt]) }

// Legacy reports whether the format is v0 or v1.
func (b Batch) Legacy() bool { return b[magicAt] < 2 }

// Plain reports whether b is a single uncompressed legacy message.
func (b Batch) Plain() bool { return b.Legacy() && b.Codec() == codec.None }

// Codec returns the compression type, which may not be a valid one.
func (b Batch) Codec() codec.Codec { return codec.Codec(b.attributes() & codecMask) }

// Offset returns the offset field: a v2 batch's first, a wrapper's last.
func (b Batch) Offset() int64 { return int64(be.Uint64(b)) }

// LastOffset returns the last offset that b covers, even if compaction has
// removed that record.
func (b Batch) LastOffset() int64 {
	if b.Legacy() {
		return b.Offset()
	}
	return b.Offset() + int64(int32(be.Uint32(b[lastOffsetDeltaAt:])))
}

// MaxTimestamp returns the latest record time, or the broker's append time.
func (b Batch) MaxTimestamp() int64 {
	switch b.Magic() {
	case 0:
		return NoTimestamp
	case 1:
		return int64(be.Uint64(b[legacyTimestampAt:]))
	default:
		return int64(be.Uint64(b[maxTimestampAt:]))
	}
}

// LogAppendTime reports whether MaxTimestamp stands for every record's time.
func (b Batch) LogAppendTime() bool { return b.Magic() > 0 && b.attributes()&logAppendTimeBit != 0 }

// Control reports whether b is a control batch, such as a transaction's marker.
func (b Batch) Control() bool { return !b.Legacy() && b.attributes()&controlBit != 0 }

// Dataless reports whether b holds nothing for an application: it is a control
// batch, or compaction has emptied it.
func (b Batch) Dataless() bool { return b.Control() || !b.Legacy() && b.Count() == 0 }

// Transactional reports whether b is part of a transaction, or its marker.
func (b Batch) Transactional() bool { return !b.Legacy() && b.attributes()&transactionalBit != 0 }

// ProducerID returns that of a v2 batch, or -1 if it has none.
func (b Batch) ProducerID() int64 { return int64(be.Uint64(b[producerIDAt:])) }

// Sequenced reports whether b comes from an idempotent or transactional producer.
func (b Batch) Sequenced() bool { return b.Transactional() || !b.Legacy() && b.ProducerID() >= 0 }

// Count returns the number of records that a v2 batch declares.
func (b Batch) Count() int { return int(int32(be.Uint32(b[countAt:]))) }

// Payload returns the part of a v2 batch or a wrapper that its codec applies to.
// A codec that the format does not have is an error.
func (b Batch) Payload() ([]byte, error) {
	if c := b.Codec(); !c.Valid() || c == codec.Zstd && b.Legacy() {
		return nil, fmt.Errorf("format v%d has no %v", b.Magic(), c)
	}
	if !b.Legacy() {
		return b[HeaderLen:], nil
	}
	_, value, err := b.keyAndValue()
	if err == nil && value == nil {
		err = errors.New("a compressed message has a null value")
	}
	return value, err
}

// StoredChecksum returns the one that b carries.
func (b Batch) StoredChecksum() uint32 {
	if b.Legacy() {
		return be.Uint32(b[legacyCRCAt:])
	}
	return be.Uint32(b[crcAt:])
}

// Verify checks b against its checksum.
func (b Batch) Verify() error {
	_, sum := b.checksum()
	if stored := b.StoredChecksum(); stored != sum {
		return fmt.Errorf("%w: stored %08x, computed %08x", ErrCRC, stored, sum)
	}
	return nil
}

// checksum returns where b's checksum belongs and what it should be.
func (b Batch) checksum() (at int, sum uint32) {
	if b.Legacy() {
		return legacyCRCAt, crc32.ChecksumIEEE(b[magicAt:])
	}
	return crcAt, crc32.Checksum(b[attributesAt:], castagnoli)
}

func (b Batch) attributes() byte { return b[b.attributesIndex()] }

func (b Batch) attributesIndex() int {
	if b.Legacy() {
		return legacyAttributesAt
	}
	return attributesAt + 1
}

// keyAt returns the position of a legacy message's key length.
func (b Batch) keyAt() int { return minLen[b.Magic()] - 8 }

func (b Batch) keyAndValue() (key, value []byte, err error) {
	f := fields{data: b[b.keyAt():]}
	key = f.bytes(f.int32())
	value = f.bytes(f.int32())
	if f.failed { // Kafka ignores bytes that are left over
		return nil, nil, errors.New("a message's key and value do not fit in its size")
	}
	return key, value, nil
}
