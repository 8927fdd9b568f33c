package batch

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// In format v0, Kafka computes the lz4 header's check byte over the wrong range.
var (
	lz4Header   = []byte{0x04, 0x22, 0x4D, 0x18, 0x60, 0x40, 0x82}
	lz4HeaderV0 = []byte{0x04, 0x22, 0x4D, 0x18, 0x60, 0x40, 0x1A}
)

func swapPrefix(data, from, to []byte) []byte {
	if rest, ok := bytes.CutPrefix(data, from); ok {
		return slices.Concat(to, rest)
	}
	return data
}

func (b Batch) encodeLegacy(compress func([]byte) []byte) []byte {
	var messages []byte
	for _, r := range b.Records {
		messages = append(messages, encodeMessage(b.Format, int8(b.Flags), r)...)
	}
	if b.Codec == None {
		return messages
	}
	payload := compress(messages)
	if b.Format == V0 && b.Codec == LZ4 {
		payload = swapPrefix(payload, lz4Header, lz4HeaderV0)
	}
	wrapper := Record{Offset: b.LastOffset, Timestamp: b.MaxTimestamp, Value: payload}
	return encodeMessage(b.Format, int8(b.Flags)|int8(b.Codec), wrapper)
}

func encodeMessage(format Format, attributes int8, r Record) []byte {
	var entry []byte
	if format == V0 {
		wire := kmsg.MessageV0{Offset: r.Offset, Attributes: attributes, Key: r.Key, Value: r.Value}
		entry = wire.AppendTo(nil)
	} else {
		wire := kmsg.MessageV1{Offset: r.Offset, Magic: 1, Attributes: attributes, Timestamp: r.Timestamp, Key: r.Key, Value: r.Value}
		entry = wire.AppendTo(nil)
	}
	be.PutUint32(entry[8:], uint32(len(entry)-prefixSize))
	be.PutUint32(entry[prefixSize:], crc32.ChecksumIEEE(entry[magicAt:]))
	return entry
}

func parseLegacy(entry []byte) (Batch, error) {
	format := Format(entry[magicAt])
	outer, attributes, err := parseMessage(format, entry)
	if err != nil {
		return Batch{}, err
	}
	b := Batch{
		Format:   format,
		Codec:    Codec(attributes & codecMask),
		Envelope: Envelope{LastOffset: outer.Offset, MaxTimestamp: outer.Timestamp, Flags: Flags(attributes &^ codecMask)},
		Bytes:    entry,
		Payload:  outer.Value,
	}
	if b.Codec == None {
		b.Records = []Record{outer}
		return b, nil
	}
	records, err := b.unwrap()
	b.Records = records
	return b, err
}

// unwrap returns the messages inside a wrapper, with absolute offsets.
func (b *Batch) unwrap() ([]Record, error) {
	if !slices.Contains(LegacyCodecs, b.Codec) {
		return nil, fmt.Errorf("%v in format %v", b.Codec, b.Format)
	}
	payload := b.Payload
	if b.Format == V0 && b.Codec == LZ4 {
		payload = swapPrefix(payload, lz4HeaderV0, lz4Header)
	}
	raw, err := b.Codec.decompress(payload)
	if err != nil {
		return nil, err
	}
	var records []Record
	for len(raw) > 0 || len(records) == 0 {
		var entry []byte
		if entry, raw = cutEntry(raw); entry == nil {
			return nil, errors.New("the wrapper is empty or its last message is cut")
		}
		r, attributes, err := parseMessage(b.Format, entry)
		if err != nil {
			return nil, err
		}
		if attributes != int8(b.Flags) {
			return nil, fmt.Errorf("inner attributes %#x, in a wrapper with flags %#x", attributes, b.Flags)
		}
		records, b.InnerOffsets = append(records, r), append(b.InnerOffsets, r.Offset)
	}

	shift := b.LastOffset - records[len(records)-1].Offset
	if b.Format == V0 && shift != 0 {
		return nil, errors.New("inner offsets of format v0 must be absolute")
	}
	for i := range records {
		records[i].Offset += shift
	}
	return records, nil
}

func parseMessage(format Format, entry []byte) (r Record, attributes int8, err error) {
	if len(entry) <= magicAt || Format(entry[magicAt]) != format {
		return Record{}, 0, fmt.Errorf("not a message of format %v", format)
	}
	if be.Uint32(entry[prefixSize:]) != crc32.ChecksumIEEE(entry[magicAt:]) {
		return Record{}, 0, errors.New("wrong CRC")
	}
	if format == V0 {
		var wire kmsg.MessageV0
		err = wire.ReadFrom(entry)
		return Record{Offset: wire.Offset, Timestamp: NoTimestamp, Key: wire.Key, Value: wire.Value}, wire.Attributes, err
	}
	var wire kmsg.MessageV1
	err = wire.ReadFrom(entry)
	return Record{Offset: wire.Offset, Timestamp: wire.Timestamp, Key: wire.Key, Value: wire.Value}, wire.Attributes, err
}
