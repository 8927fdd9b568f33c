package record_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/batchtest"
	"kproxy/internal/record"
)

var edgeCases = []batchtest.Record{
	{Offset: 7, Timestamp: 1 << 50, Key: nil, Value: []byte{}},
	{Offset: 9, Timestamp: -1, Key: []byte{}, Value: nil},
	{Offset: 1 << 20, Timestamp: 0, Key: []byte("k"), Value: bytes.Repeat([]byte("v"), 200)},
}

// readAll reads an uncompressed v2 batch, or plain messages.
func readAll(set []byte) ([]batchtest.Record, error) {
	b, err := record.Next(set)
	if err != nil {
		return nil, err
	}
	if !b.Legacy() {
		set = b[record.HeaderLen:]
	}
	var records []batchtest.Record
	var r record.Record
	reader := record.NewReader(b, set)
	for reader.Next(&r) {
		records = append(records, batchtest.Record{Offset: r.Offset, Timestamp: r.Timestamp, LogAppendTime: r.LogAppendTime, Key: r.Key, Value: r.Value})
	}
	return records, reader.Err()
}

func TestWrittenBytesEqualKmsgs(t *testing.T) {
	var summary record.Summary
	var payload []byte
	var messages [2][]byte
	for _, e := range edgeCases {
		r := &record.Record{Offset: e.Offset, Timestamp: e.Timestamp, Key: e.Key, Value: e.Value}
		summary.Add(r)
		payload = record.AppendRecord(payload, &summary, r)
		for magic := range messages {
			messages[magic] = record.AppendMessage(messages[magic], int8(magic), r)
		}
	}
	batch := append(record.AppendHead(nil, 2, summary), payload...)
	record.Seal(batch, codec.None)

	for magic, got := range append(messages[:], batch) {
		want := batchtest.V2(codec.None, edgeCases)
		if magic < 2 {
			want = batchtest.Legacy(int8(magic), codec.None, edgeCases)
		}
		if !bytes.Equal(got, want) {
			t.Errorf("v%d:\ngot  %x\nwant %x", magic, got, want)
		}
		records, err := readAll(want)
		if err != nil {
			t.Fatal(err)
		}
		batchtest.Equal(t, records, batchtest.InFormat(int8(magic), edgeCases))
	}
}

func TestNextTellsFragmentsFromGarbage(t *testing.T) {
	batch := batchtest.V2(codec.None, edgeCases)
	for n := range batch {
		if _, err := record.Next(batch[:n]); !errors.Is(err, record.ErrFragment) {
			t.Fatalf("cut at %d: %v", n, err)
		}
	}
	with := func(size int32, magic byte) []byte {
		b := slices.Clone(batch)
		binary.BigEndian.PutUint32(b[8:], uint32(size))
		b[16] = magic
		return b
	}
	for _, garbage := range [][]byte{with(-1, 2), with(0, 0), with(13, 0), with(21, 1), with(48, 2), with(60, 3), with(60, 0xff)} {
		if _, err := record.Next(garbage); err == nil || errors.Is(err, record.ErrFragment) {
			t.Errorf("%x: %v", garbage[:17], err)
		}
	}
}

func TestOutlineSeesInAHeadWhatNextSeesInTheSet(t *testing.T) {
	check := func(set []byte) {
		t.Helper()
		want, err := record.Next(set)
		got, size := record.Outline(slices.Clip(set[:min(len(set), record.OutlineLen)]), len(set))
		if size != len(want) || err == nil && (got.Magic() != want.Magic() || got.Codec() != want.Codec()) {
			t.Fatalf("%.30x: an outline of %d bytes, where Next has %d and error %v", set, size, len(want), err)
		}
	}
	for _, c := range []codec.Codec{codec.None, codec.Gzip, codec.LZ4} {
		for _, set := range [][]byte{batchtest.Legacy(0, c, edgeCases), batchtest.Legacy(1, c, edgeCases), batchtest.V2(c, edgeCases)} {
			for n := range len(set) + 1 {
				check(set[:n])
			}
			for i := range record.OutlineLen << 8 { // each value of each byte
				damaged := slices.Clone(set)
				damaged[i>>8] = byte(i)
				check(damaged)
			}
		}
	}
}

func TestVerifyCoversEveryByteAfterTheChecksum(t *testing.T) {
	for from, b := range map[int][]byte{17: batchtest.V2(codec.None, edgeCases), 18: batchtest.Legacy(1, codec.Gzip, edgeCases)} {
		if err := record.Batch(b).Verify(); err != nil {
			t.Fatal(err)
		}
		for i := from; i < len(b); i++ {
			b[i] ^= 0x10
			if err := record.Batch(b).Verify(); !errors.Is(err, record.ErrCRC) {
				t.Fatalf("byte %d flipped: %v", i, err)
			}
			b[i] ^= 0x10
		}
	}
}

func TestV2RecordsMustMatchTheirCountAndLengths(t *testing.T) {
	withCount := func(n int32) []byte {
		return batchtest.V2(codec.None, edgeCases, func(b *kmsg.RecordBatch) { b.NumRecords = n })
	}
	one := func(payload ...byte) []byte {
		return batchtest.Reseal(append(batchtest.V2(codec.None, edgeCases[:1])[:record.HeaderLen], payload...))
	}
	if _, err := readAll(one(12, 0, 0, 0, 1, 1, 0)); err != nil {
		t.Fatalf("the smallest record: %v", err)
	}
	for name, b := range map[string][]byte{
		"too few declared":  withCount(2),
		"too many declared": withCount(4),
		"negative count":    withCount(-1),
		"null record":       one(1),
		"length too long":   one(14, 0, 0, 0, 1, 1, 0),
		"bytes left over":   one(14, 0, 0, 0, 1, 1, 0, 0),
		"six-byte varint":   one(22, 0, 0, 0x80, 0x80, 0x80, 0x80, 0x80, 0, 1, 1, 0),
		"negative headers":  one(12, 0, 0, 0, 1, 1, 1),
		"null header key":   one(16, 0, 0, 0, 1, 1, 2, 1, 1),
		"missing header":    one(12, 0, 0, 0, 1, 1, 2),
	} {
		if _, err := readAll(b); err == nil {
			t.Errorf("%s: no error", name)
		}
	}
	if got, err := readAll(one(12, 0, 0, 0, 3, 1, 0)); err != nil || got[0].Key != nil {
		t.Errorf("key length -2: got %v, %v; want a null key, as Kafka reads it", got, err)
	}
}

// FuzzReader holds the reader to kmsg's decoder, on all that it accepts.
func FuzzReader(f *testing.F) {
	f.Add(batchtest.V2(codec.None, edgeCases))
	f.Add(batchtest.Legacy(0, codec.None, edgeCases[2:]))
	f.Add(batchtest.Legacy(1, codec.None, edgeCases[:1]))
	f.Fuzz(func(t *testing.T, set []byte) {
		if len(set) >= 26 {
			set = batchtest.Reseal(bytes.Clone(set))
		}
		got, err := readAll(set)
		if err != nil || record.Batch(set).Codec() != codec.None {
			return
		}
		if batches, err := batchtest.Decode(set); err == nil {
			batchtest.Equal(t, got, batchtest.InFormat(min(batches[0].Magic, 1), batches[0].Records))
		}
	})
}
