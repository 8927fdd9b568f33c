package batch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	v2CRCAt = 17
	// V2HeaderSize is the part of a v2 batch that is never compressed.
	V2HeaderSize = 61
)

func v2CRC(entry []byte) uint32 {
	return crc32.Checksum(entry[v2CRCAt+4:], crc32.MakeTable(crc32.Castagnoli))
}

func (b Batch) encodeV2(compress func([]byte) []byte) []byte {
	var raw []byte
	for _, r := range b.Records {
		record := kmsg.Record{
			TimestampDelta64: r.Timestamp - b.BaseTimestamp,
			OffsetDelta:      int32(r.Offset - b.BaseOffset),
			Key:              r.Key,
			Value:            r.Value,
		}
		for _, h := range r.Headers {
			record.Headers = append(record.Headers, kmsg.Header{Key: h.Key, Value: h.Value})
		}
		body := record.AppendTo(nil)[1:] // less its length, which is still 0
		raw = append(binary.AppendVarint(raw, int64(len(body))), body...)
	}
	payload := compress(raw)
	wire := kmsg.RecordBatch{
		FirstOffset:          b.BaseOffset,
		Length:               int32(V2HeaderSize - prefixSize + len(payload)),
		PartitionLeaderEpoch: b.LeaderEpoch,
		Magic:                int8(V2),
		Attributes:           int16(b.Flags) | int16(b.Codec),
		LastOffsetDelta:      int32(b.LastOffset - b.BaseOffset),
		FirstTimestamp:       b.BaseTimestamp,
		MaxTimestamp:         b.MaxTimestamp,
		ProducerID:           b.Producer.ID,
		ProducerEpoch:        b.Producer.Epoch,
		FirstSequence:        b.Producer.Sequence,
		NumRecords:           int32(len(b.Records)),
		Records:              payload,
	}
	entry := wire.AppendTo(nil)
	be.PutUint32(entry[v2CRCAt:], v2CRC(entry))
	return entry
}

func parseV2(entry []byte) (Batch, error) {
	var wire kmsg.RecordBatch
	if err := wire.ReadFrom(entry); err != nil {
		return Batch{}, err
	}
	if uint32(wire.CRC) != v2CRC(entry) {
		return Batch{}, errors.New("wrong CRC")
	}
	b := Batch{
		Format: V2,
		Codec:  Codec(wire.Attributes & codecMask),
		Envelope: Envelope{
			BaseOffset:    wire.FirstOffset,
			LastOffset:    wire.FirstOffset + int64(wire.LastOffsetDelta),
			BaseTimestamp: wire.FirstTimestamp,
			MaxTimestamp:  wire.MaxTimestamp,
			LeaderEpoch:   wire.PartitionLeaderEpoch,
			Flags:         Flags(wire.Attributes &^ codecMask),
			Producer:      Producer{wire.ProducerID, wire.ProducerEpoch, wire.FirstSequence},
		},
		Bytes:   entry,
		Payload: wire.Records,
	}
	raw, err := b.Codec.decompress(b.Payload)
	if err != nil {
		return Batch{}, err
	}
	for len(raw) > 0 {
		var r Record
		if r, raw, err = b.cutRecord(raw); err != nil {
			return Batch{}, err
		}
		b.Records = append(b.Records, r)
	}
	if len(b.Records) != int(wire.NumRecords) {
		return Batch{}, fmt.Errorf("%d records, but the header says %d", len(b.Records), wire.NumRecords)
	}
	return b, nil
}

func (e Envelope) cutRecord(raw []byte) (r Record, rest []byte, err error) {
	length, n := binary.Varint(raw)
	if n <= 0 || length < 0 || length > int64(len(raw)-n) {
		return Record{}, nil, errors.New("bad record length")
	}
	end := n + int(length)
	var wire kmsg.Record
	if err := wire.ReadFrom(raw[:end]); err != nil {
		return Record{}, nil, err
	}
	r = Record{
		Offset:    e.BaseOffset + int64(wire.OffsetDelta),
		Timestamp: e.BaseTimestamp + wire.TimestampDelta64,
		Key:       wire.Key,
		Value:     wire.Value,
	}
	if e.Flags&LogAppendTime != 0 {
		r.Timestamp = e.MaxTimestamp
	}
	for _, h := range wire.Headers {
		r.Headers = append(r.Headers, Header{h.Key, h.Value})
	}
	return r, raw[end:], nil
}
