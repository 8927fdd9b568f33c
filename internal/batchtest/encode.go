// Package batchtest builds and reads record batches for tests. It does so with
// kmsg's types and none of package record, so that each checks the other.
package batchtest

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
)

// Attribute bits of a batch, beside its codec.
const (
	LogAppendTime = 0x08
	Transactional = 0x10
	Control       = 0x20
	DeleteHorizon = 0x40
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Record is a record as a consumer sees it.
type Record struct {
	Offset, Timestamp int64
	LogAppendTime     bool
	Key, Value        []byte
	Headers           []kmsg.Header
}

// V2 builds a batch from a plain producer. Edits may change its header, whose
// base offset and base timestamp the records are then written against.
func V2(c codec.Codec, records []Record, edits ...func(*kmsg.RecordBatch)) []byte {
	b := kmsg.RecordBatch{
		Magic: 2, PartitionLeaderEpoch: -1, Attributes: int16(c), NumRecords: int32(len(records)),
		FirstTimestamp: -1, MaxTimestamp: -1, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
	}
	if len(records) > 0 {
		b.FirstOffset, b.FirstTimestamp = records[0].Offset, records[0].Timestamp
		b.LastOffsetDelta = int32(records[len(records)-1].Offset - b.FirstOffset)
	}
	for _, r := range records {
		b.MaxTimestamp = max(b.MaxTimestamp, r.Timestamp)
	}
	for _, edit := range edits {
		edit(&b)
	}
	var raw []byte
	for _, r := range records {
		rec := kmsg.Record{
			TimestampDelta64: r.Timestamp - b.FirstTimestamp, OffsetDelta: int32(r.Offset - b.FirstOffset),
			Key: r.Key, Value: r.Value, Headers: r.Headers,
		}
		rec.Length = int32(len(rec.AppendTo(nil)) - 1)
		raw = rec.AppendTo(raw)
	}
	b.Records = compress(c, raw, 2)
	return Reseal(b.AppendTo(nil))
}

// Marker builds the commit marker of a transaction.
func Marker(offset, producerID int64) []byte {
	commit := Record{Offset: offset, Key: []byte{0, 0, 0, 1}, Value: make([]byte, 6)}
	return V2(codec.None, []Record{commit}, func(b *kmsg.RecordBatch) {
		b.Attributes, b.ProducerID, b.ProducerEpoch = Transactional|Control, producerID, 0
	})
}

// Emptied builds what compaction leaves of a batch whose records are all gone.
func Emptied(first, last int64) []byte {
	return V2(codec.None, nil, func(b *kmsg.RecordBatch) { b.FirstOffset, b.LastOffsetDelta = first, int32(last-first) })
}

// Legacy builds plain v0 or v1 messages, or one wrapper of them, as a broker
// stores it. Headers are left out.
func Legacy(magic int8, c codec.Codec, records []Record) []byte {
	var set []byte
	wrapper := Record{Timestamp: -1}
	for _, r := range records {
		wrapper = Record{Offset: r.Offset, Timestamp: max(wrapper.Timestamp, r.Timestamp), LogAppendTime: r.LogAppendTime}
		if magic == 1 && c != codec.None {
			r.Offset -= records[0].Offset
		}
		set = append(set, Message(magic, codec.None, r)...)
	}
	if c == codec.None {
		return set
	}
	wrapper.Value = compress(c, set, magic)
	return Message(magic, c, wrapper)
}

// Message builds one v0 or v1 message. Its value is taken as it is.
func Message(magic int8, c codec.Codec, r Record) []byte {
	if magic == 0 {
		return Reseal((&kmsg.MessageV0{Offset: r.Offset, Attributes: int8(c), Key: r.Key, Value: r.Value}).AppendTo(nil))
	}
	m := kmsg.MessageV1{Offset: r.Offset, Magic: 1, Attributes: int8(c), Timestamp: r.Timestamp, Key: r.Key, Value: r.Value}
	if r.LogAppendTime {
		m.Attributes |= LogAppendTime
	}
	return Reseal(m.AppendTo(nil))
}

// Reseal gives one batch or message the size and checksum that fit its bytes.
func Reseal(b []byte) []byte {
	binary.BigEndian.PutUint32(b[8:], uint32(len(b)-12))
	if b[16] == 2 {
		binary.BigEndian.PutUint32(b[17:], crc32.Checksum(b[21:], castagnoli))
	} else {
		binary.BigEndian.PutUint32(b[12:], crc32.ChecksumIEEE(b[16:]))
	}
	return b
}

// Damaged returns a copy of b with its last bit flipped.
func Damaged(b []byte) []byte {
	b = append([]byte{}, b...)
	b[len(b)-1] ^= 1
	return b
}

func compress(c codec.Codec, raw []byte, magic int8) []byte {
	out, err := c.Compress(nil, raw, codec.Options{LegacyLZ4: magic == 0})
	if err != nil {
		panic(err)
	}
	return out
}
