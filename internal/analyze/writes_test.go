package analyze

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/analyze/sample"
	"kproxy/internal/batchtest"
)

const mergeKeys = "merge: non_idempotent, max_wait: 20ms"

// singly returns a log with a batch for each record.
func singly(c codec.Codec, records []batchtest.Record, edits ...func(*kmsg.RecordBatch)) (log []byte) {
	for one := range slices.Chunk(records, 1) {
		log = append(log, batchtest.V2(c, one, edits...)...)
	}
	return log
}

func by(producer int64, attributes int16) func(*kmsg.RecordBatch) {
	return func(b *kmsg.RecordBatch) {
		b.ProducerID, b.ProducerEpoch, b.FirstSequence = producer, 0, 0
		b.Attributes |= attributes
	}
}

// inZstd1 returns the size of the records in batches of n, as a producer would number them.
func inZstd1(t *testing.T, n int, records []batchtest.Record) (size int) {
	t.Helper()
	const header = 61
	for some := range slices.Chunk(renumbered(records), n) {
		payload, err := codec.Zstd.Compress(nil, batchtest.V2(codec.None, some)[header:], codec.Options{Level: 1})
		if err != nil {
			t.Fatal(err)
		}
		size += header + len(payload)
	}
	return size
}

func renumbered(records []batchtest.Record) []batchtest.Record {
	records = slices.Clone(records)
	for i := range records {
		records[i].Offset = int64(i)
	}
	return records
}

func wantKinds(t *testing.T, got topic, want string) {
	t.Helper()
	var counts []string
	for _, w := range got.Writes {
		counts = append(counts, fmt.Sprint(w.Batches, " ", w.Kind))
	}
	if text := strings.Join(counts, ", "); text != want {
		t.Errorf("the writes are %s, want %s", text, want)
	}
}

func wantMerged(t *testing.T, got topic, batches, bytes int) {
	t.Helper()
	if w := got.MergedWrites; w == nil || w.Batches != batches || w.Bytes != bytes {
		t.Errorf("merged, the writes are %+v, want %d batches of %d bytes", w, batches, bytes)
	}
}

func TestWritesWithin20msBecomeOneBatch(t *testing.T) {
	records := paced(100, 1)
	withHeaders := slices.Clone(records)
	for i := range withHeaders {
		withHeaders[i].Headers = []kmsg.Header{{Key: "trace", Value: fmt.Append(nil, i*i)}}
	}
	var wrappers []byte
	for pair := range slices.Chunk(records, 2) {
		wrappers = append(wrappers, batchtest.Legacy(1, codec.Gzip, pair)...)
	}
	for name, tc := range map[string]struct {
		log     []byte
		records []batchtest.Record
		kinds   string
	}{
		"uncompressed": {singly(codec.None, records), records, "100 mergeable"},
		"lz4":          {singly(codec.LZ4, records), records, "100 mergeable"},
		"headers":      {singly(codec.None, withHeaders), withHeaders, "100 mergeable"},
		"v1":           {batchtest.Legacy(1, codec.None, records), records, "100 mergeable"},
		"v1 in gzip":   {wrappers, records, "50 mergeable"},
	} {
		t.Run(name, func(t *testing.T) {
			before := slices.Clone(tc.log)
			got := analyzed(t, tc.log)
			wantKinds(t, got, tc.kinds)
			wantMerged(t, got, 5, inZstd1(t, 20, tc.records))
			if !strings.Contains(got.Rule, "produce: {codec: zstd, level: 1, ") || !strings.Contains(got.Rule, mergeKeys) {
				t.Errorf("the rule is %s", got.Rule)
			}
			if hasNote(got, "backwards") || hasNote(got, "0.11") != strings.HasPrefix(name, "v1") {
				t.Errorf("the notes are %q", got.Notes)
			}
			if !slices.Equal(tc.log, before) {
				t.Error("the sample was changed")
			}
		})
	}
}

func TestAppendTimeCountsAndNotTheProducers(t *testing.T) {
	var log []byte
	for i, r := range paced(100, 60_000) {
		log = append(log, batchtest.V2(codec.None, []batchtest.Record{r}, func(b *kmsg.RecordBatch) {
			b.Attributes, b.MaxTimestamp = batchtest.LogAppendTime, 1_800_000_000_000+int64(i)
		})...)
	}
	wantMerged(t, analyzed(t, log), 5, inZstd1(t, 20, paced(100, 1)))
}

func TestATinyMergedBatchStaysUncompressedIfItCameSo(t *testing.T) {
	records := paced(40, 5)
	wantMerged(t, analyzed(t, singly(codec.None, records)), 10, len(inBatches(codec.None, 4, records)))
	wantMerged(t, analyzed(t, singly(codec.Gzip, records)), 10, inZstd1(t, 4, records))
}

func TestALoneWriteInTheRulesCodecStaysAsItIs(t *testing.T) {
	records := paced(25, 1)
	for i := 20; i < len(records); i++ {
		records[i].Timestamp += 1000
	}
	last := batchtest.V2(codec.Zstd, records[20:])
	wantMerged(t, analyzed(t, append(singly(codec.None, records[:20]), last...)), 2, inZstd1(t, 20, records[:20])+len(last))
}

func TestSparseWritesGetNoMergeRule(t *testing.T) {
	log := singly(codec.None, paced(30, 20))
	got := analyzed(t, log, log) // the same times, in two partitions
	wantKinds(t, got, "60 alone")
	if text := topicText(&got); got.MergedWrites != nil || strings.Contains(got.Rule, mergeKeys) || !strings.Contains(text, "no two small writes within 20ms") {
		t.Error(text)
	}

	records := paced(30, 500)
	records[1].Timestamp = records[0].Timestamp + 19
	got = analyzed(t, singly(codec.None, records))
	wantKinds(t, got, "2 mergeable, 28 alone")
	if strings.Contains(got.Rule, mergeKeys) {
		t.Errorf("for one pair, the rule is %s", got.Rule)
	}
}

func TestMergingIsNotCreditedWithWhatTheCodecSaves(t *testing.T) {
	for _, tc := range []struct {
		codecAlone, bytes, batches int
		want                       bool
	}{
		{82, 70, 90, false}, {82, 60, 90, true},
		{82, 95, 50, true}, {82, 95, 51, false}, // that codec is not recommended, and fewer batches are
		{30, 31, 10, false}, {100, 101, 10, false},
	} {
		got := topic{
			unruledBytes: 100, Sample: totals{Batches: 100}, PerBatch: all(tc.codecAlone), CatchingUp: all(100),
			MergedWrites: &mergedWrites{Bytes: tc.bytes, Batches: tc.batches},
		}
		if got.recommend(true); strings.Contains(got.Rule, mergeKeys) != tc.want {
			t.Errorf("%+v: the rule is %q", tc, got.Rule)
		}
	}
}

func TestTheBoundsOnAWriteAndOnAMergedBatch(t *testing.T) {
	// Beside its value, such a record takes 11 bytes.
	ofSize := func(n, size int) []batchtest.Record {
		records := paced(n, 0)
		for i := range records {
			records[i].Key, records[i].Value = nil, make([]byte, size-11)
		}
		records[n-1].Timestamp++
		return records
	}
	wantKinds(t, analyzed(t, singly(codec.Zstd, ofSize(2, 16<<10))), "2 mergeable")
	wantKinds(t, analyzed(t, singly(codec.Zstd, ofSize(2, 16<<10+1))), "2 large")
	// 63 of them fit in 1 MiB, with the header.
	wantKinds(t, analyzed(t, singly(codec.Zstd, ofSize(64, 16<<10))), "63 mergeable, 1 alone")
}

func TestWithoutUsableTimesNoSavingIsClaimed(t *testing.T) {
	seconds := paced(60, 100)
	for i := range seconds {
		seconds[i].Timestamp -= seconds[i].Timestamp % 1000
	}
	for name, log := range map[string][]byte{
		"v0":            batchtest.Legacy(0, codec.None, paced(60, 1)),
		"v0 made v2":    singly(codec.None, batchtest.InFormat(0, paced(60, 1))),
		"one time":      singly(codec.None, paced(60, 0)),
		"whole seconds": singly(codec.None, seconds),
	} {
		got := analyzed(t, log)
		wantKinds(t, got, "60 untimed")
		if got.MergedWrites != nil || strings.Contains(got.Rule, mergeKeys) || !hasNote(got, "does not show what that would save") {
			t.Errorf("%s:\n%s", name, topicText(&got))
		}
	}
	if got := analyzed(t, singly(codec.None, seconds, by(1, 0))); got.Linger != nil {
		t.Errorf("whole seconds: linger.ms would give %+v", got.Linger)
	}
}

func TestTimesOutOfOrderAreSortedAndDoubted(t *testing.T) {
	records := paced(120, 1)
	for i := 0; i < len(records); i += 2 {
		records[i].Timestamp -= 3_600_000
	}
	// Each of the two clocks covers 120 ms.
	if got := analyzed(t, singly(codec.None, records)); got.MergedWrites.Batches != 12 || !hasNote(got, "go backwards") {
		t.Error(topicText(&got))
	}
}

func TestABatchThatCompactionCutIsNotMerged(t *testing.T) {
	records := paced(6, 1)
	cut := batchtest.V2(codec.None, records[2:3], func(b *kmsg.RecordBatch) { b.LastOffsetDelta++ })
	wantKinds(t, analyzed(t, slices.Concat(singly(codec.None, records[:2]), cut, singly(codec.None, records[4:]))), "4 mergeable, 1 alone")
}

func TestAStoredCodecForACompactedTopicComesWithACaution(t *testing.T) {
	for removed, want := range []bool{false, true} {
		log := batchtest.V2(codec.None, batchtest.Text(0, 500), func(b *kmsg.RecordBatch) { b.LastOffsetDelta += int32(removed) })
		got := analyzed(t, slices.Concat(log, batchtest.V2(codec.None, batchtest.Text(501, 500))))
		if rules := rulesSection([]topic{got}); strings.Contains(rules, "leave out the produce codec") != want {
			t.Errorf("with %d records removed, the rules are:\n%s", removed, rules)
		}
	}
}

func TestAMixedTopic(t *testing.T) {
	var log []byte
	var small, others []batchtest.Record
	rng := rand.New(rand.NewPCG(1, 2))
	for i, r := range paced(80, 0) {
		r.Timestamp += int64(i / 2)
		if one := []batchtest.Record{r}; i%2 == 0 {
			log, small = append(log, singly(codec.None, one)...), append(small, r)
		} else {
			one[0].Value = batchtest.Noise(rng, 20) // which no codec changes
			log, others = append(log, singly(codec.None, one, by(7, 0))...), append(others, one...)
		}
	}
	big := batchtest.Text(80, 500)
	marker := batchtest.Marker(580, 8)
	got := analyzed(t, slices.Concat(log, batchtest.V2(codec.None, big), marker))

	wantKinds(t, got, "40 mergeable, 1 large, 40 idempotent")
	wantMerged(t, got, 2+1+40, inZstd1(t, 20, small)+inZstd1(t, 500, big)+len(singly(codec.None, others))+len(marker))
	if want := (writes{mergeable, 40, 40, len(singly(codec.None, small))}); got.Writes[0] != want {
		t.Errorf("got %+v, want %+v", got.Writes[0], want)
	}
	if l := got.Linger; l.BatchesToday != 40 || l.Batches != 2 {
		t.Errorf("linger.ms would give %+v", l)
	}
}

func TestLingerJoinsOnlyOneProducersBatches(t *testing.T) {
	var log []byte
	var own [2][]batchtest.Record
	for i, r := range paced(120, 1) {
		log, own[i%2] = append(log, singly(codec.LZ4, []batchtest.Record{r}, by(int64(i%2), 0))...), append(own[i%2], r)
	}
	in := func(c codec.Codec) int {
		return len(inBatches(c, 10, renumbered(own[0]))) + len(inBatches(c, 10, renumbered(own[1])))
	}
	got := analyzed(t, log)
	wantKinds(t, got, "120 idempotent")
	want := linger{Millis: 20, Producers: 2, BatchesToday: 120, BytesToday: len(log), Batches: 12, Bytes: in(codec.LZ4), ZstdBytes: in(codec.Zstd)}
	if *got.Linger != want || got.MergedWrites != nil || strings.Contains(got.Rule, mergeKeys) {
		t.Errorf("got %+v and the rule %s, want %+v", got.Linger, got.Rule, want)
	}
}

func TestWhatEndsALingeringBatch(t *testing.T) {
	var transactions []byte
	for i, r := range paced(6, 1) {
		r.Offset = int64(2 * i)
		transactions = append(transactions, singly(codec.None, []batchtest.Record{r}, by(1, batchtest.Transactional))...)
		// Only every third marker is this producer's.
		transactions = append(transactions, batchtest.Marker(r.Offset+1, int64(3-i%3))...)
	}
	records := paced(21, 1)
	lingering := slices.Concat(batchtest.V2(codec.None, records[:20], by(1, 0)), singly(codec.None, records[20:], by(1, 0)))
	heavy := paced(9, 1)
	for i := range heavy {
		heavy[i].Value = make([]byte, 5000)
	}
	for name, tc := range map[string]struct {
		log     []byte
		batches int
		text    string
	}{
		"its transaction's end": {transactions, 2, "transactional"},
		"batch.size":            {singly(codec.None, heavy, by(1, 0)), 3, "With linger.ms=20"},
		"a wait that it has":    {lingering, 2, "Nor would linger.ms=20"},
	} {
		if got := analyzed(t, tc.log); got.Linger.Batches != tc.batches || !strings.Contains(topicText(&got), tc.text) {
			t.Errorf("%s: want %d batches and %q:\n%s", name, tc.batches, tc.text, topicText(&got))
		}
	}
}

func TestTheReportSaysWhatTheLogCannotShow(t *testing.T) {
	for gap, want := range map[int64]bool{1: true, 500: false} {
		for _, asJSON := range []bool{false, true} {
			var out strings.Builder
			if err := Run(t.Context(), &out, []sample.Source{sourceOf("orders", singly(codec.None, paced(40, gap)))}, Options{JSON: asJSON}); err != nil {
				t.Fatal(err)
			}
			for _, text := range []string{"client ids, acks or logins", "own SASL login merges only with itself", "upstream.sasl or upstream.tls.identities"} {
				if strings.Contains(out.String(), text) != want {
					t.Errorf("%d ms apart, %q should be there: %v\n%s", gap, text, want, &out)
				}
			}
		}
	}
}
