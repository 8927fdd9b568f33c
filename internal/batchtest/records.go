package batchtest

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
)

// Codecs lists every codec.
var Codecs = []codec.Codec{codec.None, codec.Gzip, codec.Snappy, codec.LZ4, codec.Zstd}

// Text returns n records of about 100 bytes that compress well, from an offset on.
func Text(first int64, n int) []Record {
	records := make([]Record, n)
	for i := range records {
		offset := first + int64(i)
		records[i] = Record{
			Offset: offset, Timestamp: 1_700_000_000_000 + offset,
			Key:   fmt.Appendf(nil, "key-%d", offset),
			Value: fmt.Appendf(nil, `{"order":%d,"state":"shipped","warehouse":"north","carrier":"rail","weight":%d}`, offset, offset*7919%1000),
		}
	}
	return records
}

// Noise returns n bytes that no codec can shrink.
func Noise(rng *rand.Rand, n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(rng.Uint32())
	}
	return b
}

// InFormat returns what a format can hold of records.
func InFormat(magic int8, records []Record) []Record {
	records = slices.Clone(records)
	for i := range records {
		if magic < 2 {
			records[i].Headers = nil
		}
		if magic == 0 {
			records[i].Timestamp, records[i].LogAppendTime = -1, false
		}
	}
	return records
}

// Equal fails the test unless got and want are the same, null and empty apart.
func Equal(tb testing.TB, got, want []Record) {
	tb.Helper()
	for i := range min(len(got), len(want)) {
		g, w := got[i], want[i]
		sameHeader := func(a, b kmsg.Header) bool { return a.Key == b.Key && sameBytes(a.Value, b.Value) }
		if g.Offset != w.Offset || g.Timestamp != w.Timestamp || g.LogAppendTime != w.LogAppendTime ||
			!sameBytes(g.Key, w.Key) || !sameBytes(g.Value, w.Value) || !slices.EqualFunc(g.Headers, w.Headers, sameHeader) {
			tb.Fatalf("record %d is\n%.400s\nwant\n%.400s", i, g.describe(), w.describe())
		}
	}
	if len(got) != len(want) {
		tb.Fatalf("got %d records, want %d", len(got), len(want))
	}
}

func sameBytes(a, b []byte) bool { return bytes.Equal(a, b) && (a == nil) == (b == nil) }

func (r Record) describe() string {
	return fmt.Sprintf("offset %d, time %d (append time: %v), %d headers, key %q (null: %v), value (null: %v) %q",
		r.Offset, r.Timestamp, r.LogAppendTime, len(r.Headers), r.Key, r.Key == nil, r.Value == nil, r.Value)
}
