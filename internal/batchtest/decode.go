package batchtest

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
)

// Batch is one decoded entry: a v2 batch, a wrapper or a plain message.
type Batch struct {
	Bytes   []byte
	Magic   int8
	Codec   codec.Codec
	Records []Record
	// Header is set for format v2.
	Header kmsg.RecordBatch
	// InnerOffsets are those of a wrapper's messages, as written.
	InnerOffsets []int64
}

// Batches decodes a records field, which must be whole and valid.
func Batches(tb testing.TB, set []byte) []Batch {
	tb.Helper()
	batches, err := Decode(set)
	if err != nil {
		tb.Fatalf("decoding %d bytes of records: %v", len(set), err)
	}
	return batches
}

// Records returns the records of a field, without transaction markers.
func Records(tb testing.TB, set []byte) []Record {
	tb.Helper()
	var records []Record
	for _, b := range Batches(tb, set) {
		if b.Header.Attributes&Control == 0 {
			records = append(records, b.Records...)
		}
	}
	return records
}

// Decode is Batches with an error.
func Decode(set []byte) ([]Batch, error) {
	var batches []Batch
	for len(set) > 0 {
		if len(set) < 26 {
			return nil, errors.New("cut short")
		}
		n := 12 + int(binary.BigEndian.Uint32(set[8:]))
		if n < 26 || n > len(set) {
			return nil, errors.New("cut short")
		}
		b := Batch{Bytes: set[:n:n], Magic: int8(set[16])}
		if !bytes.Equal(b.Bytes, Reseal(bytes.Clone(b.Bytes))) {
			return nil, errors.New("wrong checksum")
		}
		decode := b.decodeLegacy
		if b.Magic == 2 {
			decode = b.decodeV2
		}
		if err := decode(); err != nil {
			return nil, err
		}
		batches, set = append(batches, b), set[n:]
	}
	return batches, nil
}

func (b *Batch) decodeV2() error {
	h := &b.Header
	if err := h.ReadFrom(b.Bytes); err != nil {
		return err
	}
	b.Codec = codec.Codec(h.Attributes & 7)
	raw, err := b.Codec.Decompress(nil, h.Records, 1<<28)
	if err != nil {
		return err
	}
	for len(raw) > 0 {
		size, n := binary.Varint(raw)
		if n <= 0 || size < 0 || size > int64(len(raw)-n) {
			return errors.New("a record is cut short")
		}
		var r kmsg.Record
		if err := r.ReadFrom(raw[:n+int(size)]); err != nil {
			return err
		}
		raw = raw[n+int(size):]
		rec := Record{Offset: h.FirstOffset + int64(r.OffsetDelta), Timestamp: h.FirstTimestamp + r.TimestampDelta64, Key: r.Key, Value: r.Value, Headers: r.Headers}
		if h.Attributes&LogAppendTime != 0 {
			rec.Timestamp, rec.LogAppendTime = h.MaxTimestamp, true
		}
		b.Records = append(b.Records, rec)
	}
	if len(b.Records) != int(h.NumRecords) {
		return fmt.Errorf("%d records, where %d are declared", len(b.Records), h.NumRecords)
	}
	return nil
}

func (b *Batch) decodeLegacy() error {
	m := kmsg.MessageV1{Timestamp: -1}
	if b.Magic == 0 {
		var v0 kmsg.MessageV0
		if err := v0.ReadFrom(b.Bytes); err != nil {
			return err
		}
		m.Offset, m.Attributes, m.Key, m.Value = v0.Offset, v0.Attributes&7, v0.Key, v0.Value
	} else if err := m.ReadFrom(b.Bytes); err != nil {
		return err
	}
	outer := Record{Offset: m.Offset, Timestamp: m.Timestamp, LogAppendTime: m.Attributes&LogAppendTime != 0, Key: m.Key, Value: m.Value}
	if b.Codec = codec.Codec(m.Attributes & 7); b.Codec == codec.None {
		b.Records = []Record{outer}
		return nil
	}
	raw, err := b.Codec.Decompress(nil, m.Value, 1<<28)
	if err != nil {
		return err
	}
	inner, err := Decode(raw)
	if err != nil || len(inner) == 0 {
		return errors.Join(errors.New("a bad wrapper"), err)
	}
	for _, in := range inner {
		if in.Magic != b.Magic || in.Codec != codec.None {
			return errors.New("a wrapper holds another format or codec")
		}
		b.InnerOffsets = append(b.InnerOffsets, in.Records[0].Offset)
		b.Records = append(b.Records, in.Records[0])
	}
	for i := range b.Records {
		r := &b.Records[i]
		if b.Magic == 1 && outer.Offset != 0 {
			r.Offset += outer.Offset - b.InnerOffsets[len(inner)-1]
		}
		if r.LogAppendTime = outer.LogAppendTime; r.LogAppendTime {
			r.Timestamp = outer.Timestamp
		}
	}
	return nil
}
