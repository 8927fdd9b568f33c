package batch

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// NoTimestamp is the timestamp of a record that has been in format v0.
const NoTimestamp = -1

// Record is what a consumer sees. A nil key or value is null, which differs from empty.
type Record struct {
	Offset    int64    `json:"offset"`
	Timestamp int64    `json:"timestamp"`
	Key       []byte   `json:"key"`
	Value     []byte   `json:"value"`
	Headers   []Header `json:"headers,omitempty"`
}

// Header is one of a record's headers.
type Header struct {
	Key   string `json:"key"`
	Value []byte `json:"value"`
}

// Equal reports whether no consumer could tell two records apart.
func (r Record) Equal(other Record) bool {
	return r.Offset == other.Offset && r.Timestamp == other.Timestamp &&
		sameBytes(r.Key, other.Key) && sameBytes(r.Value, other.Value) &&
		slices.EqualFunc(r.Headers, other.Headers, func(a, b Header) bool {
			return a.Key == b.Key && sameBytes(a.Value, b.Value)
		})
}

func sameBytes(a, b []byte) bool { return (a == nil) == (b == nil) && bytes.Equal(a, b) }

func (r Record) String() string {
	return fmt.Sprintf("{offset %d, time %d, key %s, value %s, headers %q}",
		r.Offset, r.Timestamp, abridge(r.Key), abridge(r.Value), r.Headers)
}

func abridge(field []byte) string {
	if field == nil {
		return "null"
	}
	return fmt.Sprintf("%.24q (%d bytes)", field, len(field))
}

// serial makes every sample record unlike all others.
var serial atomic.Int64

// Sample returns n records with offsets from 0. Among any five are a null and
// an empty key, a null and an empty value, headers, and time going backwards.
// Every codec shrinks each record even in a batch of its own, so however a
// client batches them, none is left uncompressed for lack of gain.
func Sample(n int) []Record {
	records := make([]Record, n)
	start := time.Now().Add(-time.Hour).UnixMilli()
	for i := range records {
		id := serial.Add(1)
		text := fmt.Appendf(nil, "record %d: %s", id, strings.Repeat(fmt.Sprintf("sensor %d is fine; ", id%97), 20))
		r := Record{Offset: int64(i), Timestamp: start + int64(i), Key: fmt.Appendf(nil, "key %d", id), Value: text}
		switch i % 5 {
		case 0:
			r.Headers = []Header{{"trace", []byte{0, 0xff, byte(id)}}, {"empty", []byte{}}}
		case 1:
			r.Key = nil
		case 2:
			r.Key, r.Timestamp = []byte{}, start-1000
		case 3:
			r.Key, r.Value = text, nil
		case 4:
			r.Key, r.Value = text, []byte{}
		}
		records[i] = r
	}
	return records
}

// Random returns n records that depend on the seed and on start alone. Their
// sizes vary, some fields are null or empty, and their times are in no order.
func Random(rng *rand.Rand, n int, start time.Time) []Record {
	field := func(most int) []byte {
		switch rng.IntN(8) {
		case 0:
			return nil
		case 1:
			return []byte{}
		default: // long enough for every codec to shrink
			return bytes.Repeat(fmt.Appendf(nil, "%x ", rng.Uint32()), 10+rng.IntN(most))
		}
	}
	records := make([]Record, n)
	for i := range records {
		records[i] = Record{Offset: int64(i), Timestamp: start.UnixMilli() + rng.Int64N(10_000), Key: field(2), Value: field(100)}
		if rng.IntN(4) == 0 {
			records[i].Headers = []Header{{"trace", field(1)}}
		}
	}
	return records
}

// At returns the records with consecutive offsets from first.
func At(first int64, records []Record) []Record {
	records = slices.Clone(records)
	for i := range records {
		records[i].Offset = first + int64(i)
	}
	return records
}

// Keep returns what is left of records that have been in this format.
func (f Format) Keep(records []Record) []Record {
	records = slices.Clone(records)
	for i := range records {
		if f < V2 {
			records[i].Headers = nil
		}
		if f < V1 {
			records[i].Timestamp = NoTimestamp
		}
	}
	return records
}
