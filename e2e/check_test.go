//go:build e2e

package e2e

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
)

// recompressing changes every batch of a client that sends gzip, on the way in
// and again on the way out. One that is stored as gzip went round kproxy.
const recompressing = `rules: [{produce: {codec: zstd}, fetch: {codec: lz4}}]`

func wantEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

func wantRecords(t *testing.T, what string, got, want []batch.Record) {
	t.Helper()
	for i := range min(len(got), len(want)) {
		if !got[i].Equal(want[i]) {
			t.Fatalf("%s: record %d:\n got %v\nwant %v", what, i, got[i], want[i])
		}
	}
	wantEqual(t, what+": number of records", len(got), len(want))
}

// wantRecordsInAnyOrder is for records from several partitions.
func wantRecordsInAnyOrder(t *testing.T, what string, got, want []batch.Record) {
	t.Helper()
	wantRecords(t, what, sorted(got), sorted(want))
}

func sorted(records []batch.Record) []batch.Record {
	return slices.SortedFunc(slices.Values(records), func(a, b batch.Record) int { return strings.Compare(a.String(), b.String()) })
}

// wantBatches checks the records in batches, and how each but a control batch is encoded.
func wantBatches(t *testing.T, what string, got []batch.Batch, format batch.Format, codec batch.Codec, want []batch.Record) {
	t.Helper()
	wantRecords(t, what, batch.Records(got), want)
	for _, b := range got {
		if b.Flags&batch.Control == 0 && (b.Format != format || b.Codec != codec) {
			t.Fatalf("%s: the batch that ends at %d is %v %v, want %v %v", what, b.LastOffset, b.Format, b.Codec, format, codec)
		}
	}
}

// wantUntouched checks that two reads of a log gave the same bytes.
func wantUntouched(t *testing.T, what string, got, want []batch.Batch) {
	t.Helper()
	wantEqual(t, what+": number of batches", len(got), len(want))
	for i, b := range got {
		if !bytes.Equal(b.Bytes, want[i].Bytes) {
			t.Fatalf("%s: batch %d was %v %v and is now other bytes, %v %v", what, i, want[i].Format, want[i].Codec, b.Format, b.Codec)
		}
	}
}

// fill writes a batch in each codec straight to the broker, and returns all that the partition then holds.
func fill(t *testing.T, p *kafka.Partition, codecs ...batch.Codec) []batch.Record {
	t.Helper()
	for _, codec := range codecs {
		p.Append(t, batch.New(batch.V2, codec, batch.Sample(10)))
	}
	return batch.Records(p.Stored(t))
}

func wantErrorAbout(t *testing.T, what string, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("%s: got error %v, want one about %q", what, err, text)
	}
}
