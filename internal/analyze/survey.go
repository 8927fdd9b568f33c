package analyze

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"kproxy/internal/analyze/sample"
	"kproxy/internal/record"
	"kproxy/rewrite"
)

// maxDecompressedBytes is the proxy's default bound on one batch.
const maxDecompressedBytes = 64 << 20

// A run is sound batches that follow each other in one partition.
type run []batch

type batch struct {
	record.Batch
	// records is zero for a marker, and for a batch that compaction has emptied.
	records int
	// rawBytes is the size that it would have without its codec.
	rawBytes int
	// spanMillis is the time from its first record to its latest.
	spanMillis int64
}

// headerBytes is the part of rawBytes that is not records.
func (b batch) headerBytes() int {
	if b.Legacy() {
		return 0
	}
	return record.HeaderLen
}

// survey opens the sampled batches and counts what is stored today. It returns
// the sound ones, and of those the newest that decompress to about limit bytes:
// the work ahead grows with that size, not with the stored one.
func (t *topic) survey(sampled []sample.Run, limit int) ([]run, error) {
	total := 0
	for _, s := range sampled {
		total += len(s.Batches)
	}
	var runs []run
	var o opener
	partitions := map[int32]bool{}
	for i, s := range sampled {
		// Each run gives at least one batch, which may be far more than its share.
		if t.Sample.Records > 0 && t.Sample.UncompressedBytes >= limit {
			t.notef("once decompressed, the sample was full after %d of the %d partitions or files that were read", i, len(sampled))
			break
		}
		share := float64(len(s.Batches)) / float64(total)
		r := o.newest(s.Batches, int(share*float64(limit)))
		if len(r) > 0 {
			runs, partitions[s.Partition] = append(runs, r), true
		}
		for _, b := range r {
			t.count(b)
		}
	}
	if o.damaged > 0 {
		t.flawed = true
		t.notef("left out %s that kproxy could not rewrite either; %v", plural(o.damaged, "batch", "batches"), o.cause)
	}
	switch {
	case t.Sample.Records == 0 && t.flawed:
		return nil, errors.New("the sample holds no records that can be read")
	case t.Sample.Records == 0: // only markers, or batches that compaction has emptied
		return nil, sample.ErrEmpty
	}
	t.Sample.Partitions, t.Sample.RecordsPerSecond = len(partitions), recordsPerSecond(runs)
	slices.SortStableFunc(t.Stored, func(a, b stored) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return runs, nil
}

func (t *topic) count(b batch) {
	t.Sample.Bytes += len(b.Batch)
	t.Sample.UncompressedBytes += b.rawBytes
	if b.records == 0 {
		return
	}
	thinned := !b.Legacy() && int64(b.records) <= b.LastOffset()-b.Offset()
	t.compactedOrTransactional = t.compactedOrTransactional || thinned || b.Transactional()
	t.Sample.Batches++
	t.Sample.Records += b.records

	format, codec := (rewrite.V0 + rewrite.Format(b.Magic())).String(), b.Codec().String()
	i := slices.IndexFunc(t.Stored, func(s stored) bool { return s.Format == format && s.Codec == codec })
	if i < 0 {
		i, t.Stored = len(t.Stored), append(t.Stored, stored{Format: format, Codec: codec})
	}
	t.Stored[i].Batches++
	t.Stored[i].Records += b.records
	t.Stored[i].Bytes += len(b.Batch)
}

// An opener reads batches, and keeps count of those that it cannot.
type opener struct {
	scratch []byte
	damaged int
	cause   error // of the last one
}

// newest opens set from its end, until it has records and limit raw bytes.
func (o *opener) newest(set []byte, limit int) run {
	var r run
	records := 0
	for _, stored := range slices.Backward(slices.Collect(record.All(set))) {
		if limit <= 0 && records > 0 {
			break
		}
		b, err := o.open(stored)
		if err != nil {
			o.damaged, o.cause = o.damaged+1, fmt.Errorf("at offset %d: %w", stored.Offset(), err)
			continue
		}
		r, records, limit = append(r, b), records+b.records, limit-b.rawBytes
	}
	slices.Reverse(r)
	return r
}

func (o *opener) open(stored record.Batch) (batch, error) {
	b := batch{Batch: stored, rawBytes: len(stored)}
	if err := b.Verify(); err != nil || b.Dataless() {
		return b, err
	}
	raw := []byte(stored)
	if !b.Plain() {
		payload, err := b.Payload()
		if err != nil {
			return b, err
		}
		if o.scratch, err = b.Codec().DecompressAsKafka(o.scratch[:0], payload, maxDecompressedBytes, b.Magic()); err != nil {
			return b, err
		}
		if raw, b.rawBytes = o.scratch, len(o.scratch); !b.Legacy() {
			b.rawBytes += record.HeaderLen
		}
	}
	reader := record.NewReader(stored, raw)
	for rec := new(record.Record); reader.Next(rec); {
		if b.records++; b.records == 1 {
			b.spanMillis = max(b.MaxTimestamp()-rec.Timestamp, 0)
		}
	}
	return b, reader.Err()
}
