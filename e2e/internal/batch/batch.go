// Package batch reads and writes Kafka's record formats v0, v1 and v2. It
// shares no code with kproxy, so that a mistake there is not repeated here,
// and it is strict where kproxy must be lenient.
package batch

import (
	"encoding/binary"
	"fmt"
)

var be = binary.BigEndian

// Format is a record format. Its value is the magic byte.
type Format int8

// The formats.
const (
	V0 Format = iota
	V1
	V2
)

func (f Format) String() string { return fmt.Sprintf("v%d", int8(f)) }

// Flags are a batch's attributes, less the codec.
type Flags int16

// The flags of format v2. Format v1 has only the first.
const (
	LogAppendTime Flags = 0x08 << iota
	Transactional
	Control
	DeleteHorizon
)

const (
	codecMask = 0x07
	// Every format opens with an offset and the size of what follows.
	prefixSize = 12
	magicAt    = 16
)

// Producer identifies a batch for idempotence.
type Producer struct {
	ID       int64
	Epoch    int16
	Sequence int32
}

// NoProducer marks a batch that is not idempotent.
var NoProducer = Producer{-1, -1, -1}

// Envelope is what recompression must leave as it is. Formats v0 and v1 have
// only Flags, LastOffset and MaxTimestamp.
type Envelope struct {
	BaseOffset, LastOffset      int64
	BaseTimestamp, MaxTimestamp int64
	LeaderEpoch                 int32
	Flags                       Flags
	Producer                    Producer
}

// Batch is a v2 batch, a compressed v0 or v1 wrapper, or one plain message.
type Batch struct {
	Format Format
	Codec  Codec
	Envelope
	Records []Record
	// Bytes is the whole batch, and Payload its compressed part. Parse sets them.
	Bytes, Payload []byte
	// InnerOffsets are those written in a wrapper's messages. Parse sets them.
	InnerOffsets []int64
}

// New returns a batch as a plain producer would send it, with offsets from 0.
func New(format Format, codec Codec, records []Record) Batch {
	b := Batch{Format: format, Codec: codec, Records: At(0, records)}
	b.Envelope = Envelope{
		LastOffset:    int64(len(records) - 1),
		BaseTimestamp: records[0].Timestamp,
		LeaderEpoch:   -1,
		Producer:      NoProducer,
	}
	for _, r := range records {
		b.MaxTimestamp = max(b.MaxTimestamp, r.Timestamp)
	}
	return b
}

// Encode returns the batch's bytes. An uncompressed batch in format v0 or v1
// becomes one message for each record.
func (b Batch) Encode() []byte { return b.EncodeWith(b.Codec.Compress) }

// EncodeWith is Encode with another dialect of the batch's codec.
func (b Batch) EncodeWith(compress func(raw []byte) []byte) []byte {
	if b.Format == V2 {
		return b.encodeV2(compress)
	}
	return b.encodeLegacy(compress)
}

// Parse decodes a records field and verifies every CRC. Like a consumer, it
// ignores a last batch that the broker cut short.
func Parse(data []byte) ([]Batch, error) {
	var batches []Batch
	for {
		entry, rest := cutEntry(data)
		if entry == nil {
			return batches, nil
		}
		b, err := parseEntry(entry)
		if err != nil {
			return nil, fmt.Errorf("batch at offset %d: %w", int64(be.Uint64(entry)), err)
		}
		batches, data = append(batches, b), rest
	}
}

// cutEntry splits off the first batch or message, or returns nil if it is not whole.
func cutEntry(data []byte) (entry, rest []byte) {
	if len(data) < prefixSize {
		return nil, data
	}
	size := prefixSize + int(be.Uint32(data[8:]))
	if size > len(data) {
		return nil, data
	}
	return data[:size], data[size:]
}

func parseEntry(entry []byte) (Batch, error) {
	if len(entry) <= magicAt {
		return Batch{}, fmt.Errorf("only %d bytes", len(entry))
	}
	switch format := Format(entry[magicAt]); format {
	case V0, V1:
		return parseLegacy(entry)
	case V2:
		return parseV2(entry)
	default:
		return Batch{}, fmt.Errorf("unknown format %v", format)
	}
}

// Records returns the records of all batches but control batches.
func Records(batches []Batch) []Record {
	var records []Record
	for _, b := range batches {
		if b.Flags&Control == 0 {
			records = append(records, b.Records...)
		}
	}
	return records
}

// Size returns the bytes that parsed batches took.
func Size(batches []Batch) int {
	size := 0
	for _, b := range batches {
		size += len(b.Bytes)
	}
	return size
}
