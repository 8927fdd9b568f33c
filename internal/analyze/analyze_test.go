package analyze

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"kproxy/codec"
	"kproxy/internal/analyze/sample"
	"kproxy/internal/batchtest"
	"kproxy/internal/record"
)

// sourceOf is a topic with a partition for each log.
func sourceOf(name string, logs ...[]byte) sample.Source {
	return sample.Source{Name: name, IsTopic: true, Read: func(context.Context, int) (s sample.Sample, _ error) {
		for i, log := range logs {
			s.Runs = append(s.Runs, sample.Run{Partition: int32(i), Batches: log})
			s.Logs = append(s.Logs, sample.Log{Bytes: int64(len(log)), Replicas: 1})
		}
		s.Compression.Type = producersChoice
		return s, nil
	}}
}

// altered is a source whose samples have been edited.
func altered(source sample.Source, edit func(*sample.Sample)) sample.Source {
	read := source.Read
	source.Read = func(ctx context.Context, limit int) (sample.Sample, error) {
		s, err := read(ctx, limit)
		edit(&s)
		return s, err
	}
	return source
}

func analyzed(t *testing.T, logs ...[]byte) topic {
	t.Helper()
	return analyzedSource(t, sourceOf("orders", logs...))
}

func analyzedSource(t *testing.T, source sample.Source) topic {
	t.Helper()
	s, err := source.Read(t.Context(), DefaultSampleBytes)
	got := analyst{everyTable: true, progress: &progress{total: 1}}.analyze(newMeter(), source, s, DefaultSampleBytes)
	if err != nil || got.Error != "" {
		t.Fatal(err, got.Error)
	}
	return got
}

// all returns the same outcome for every affordable choice.
func all(bytes int) (outcomes []outcome) {
	for _, c := range affordable {
		outcomes = append(outcomes, outcome{Codec: c.codec.String(), Level: c.level, Bytes: bytes})
	}
	return outcomes
}

// inBatches returns a log in format v2, with size records to a batch.
func inBatches(c codec.Codec, size int, records []batchtest.Record) (log []byte) {
	for some := range slices.Chunk(records, size) {
		log = append(log, batchtest.V2(c, some)...)
	}
	return log
}

// paced returns n records that are a number of milliseconds apart.
func paced(n int, gap int64) []batchtest.Record {
	records := batchtest.Text(0, n)
	for i := range records {
		records[i].Timestamp = records[0].Timestamp + int64(i)*gap
	}
	return records
}

func with(outcomes []outcome, c codec.Codec, level int) outcome {
	return choice{c, level}.in(outcomes)
}

func hasNote(got topic, text string) bool {
	return strings.Contains(strings.Join(got.Notes, "\n"), text)
}

func TestPredictionsAreTheSizesOfTheBatchesThatAConsumerWouldGet(t *testing.T) {
	records := paced(100, 2)
	log := inBatches(codec.None, 1, records)
	got := analyzed(t, log, log)

	want := totals{Partitions: 2, Batches: 200, Records: 200, Bytes: 2 * len(log), UncompressedBytes: 2 * len(log), RecordsPerSecond: 500}
	if got.Sample != want {
		t.Errorf("the sample is %+v, want %+v", got.Sample, want)
	}
	for _, c := range []choice{{codec.None, 0}, {codec.LZ4, 0}, {codec.Zstd, 3}, {codec.Gzip, 6}} { // the default levels
		if o, want := with(got.CatchingUp, c.codec, c.level), 2*len(inBatches(c.codec, 100, records)); o.Bytes != want {
			t.Errorf("catching up with %s: %d bytes, want %d", o.label(), o.Bytes, want)
		}
		if o, want := with(got.Tailing, c.codec, c.level), 2*len(inBatches(c.codec, 50, records)); o.Bytes != want {
			t.Errorf("tailing with %s: %d bytes, want %d", o.label(), o.Bytes, want)
		}
	}
	if o := with(got.PerBatch, codec.Zstd, 1); o.Ratio < 1 || o.Ratio > 1.1 {
		t.Errorf("one record compresses %v times", o.Ratio)
	}
	if o := with(got.CatchingUp, codec.Gzip, 6); o.CompressCPUSeconds <= 0 || math.Abs(o.Ratio-float64(want.Bytes)/float64(o.Bytes)) > 0.005 {
		t.Errorf("gzip: %+v", o)
	}
	wantFormats := []formatCost{
		{"v0", []string{"none"}, 2 * len(batchtest.Legacy(0, codec.None, records))},
		{"v1", []string{"none"}, 2 * len(batchtest.Legacy(1, codec.None, records))},
		{"v2", []string{"none"}, 2 * len(log)},
	}
	if !reflect.DeepEqual(got.Formats, wantFormats) {
		t.Errorf("the formats are %+v, want %+v", got.Formats, wantFormats)
	}
}

func TestCodecsAreNotSetUpForEachBatch(t *testing.T) {
	allocated := func(batches int) int64 {
		log := inBatches(codec.None, 1, paced(batches, 2))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		analyzed(t, log)
		runtime.ReadMemStats(&after)
		return int64(after.TotalAlloc - before.TotalAlloc)
	}
	// The contexts of all the codecs take megabytes.
	if each := (allocated(600) - allocated(100)) / 500; each > 500<<10 {
		t.Errorf("each further batch takes %d bytes", each)
	}
}

func TestRecommendations(t *testing.T) {
	noise, rng := paced(20, 500), rand.New(rand.NewPCG(1, 2))
	fastNoise := paced(20, 2)
	for i := range noise {
		noise[i].Value = batchtest.Noise(rng, 1000)
		fastNoise[i].Value = noise[i].Value
	}
	const merge = `{topics: ["orders"], fetch: {codec: zstd, level: 1, merge: all}}`
	for name, tc := range map[string]struct {
		log  []byte
		rule string
		wait bool
	}{
		"small and fast":   {inBatches(codec.None, 1, paced(60, 1)), strings.Replace(merge, "fetch", "produce: {codec: zstd, level: 1, "+mergeKeys+"}, fetch", 1), true},
		"encrypted, fast":  {inBatches(codec.None, 1, fastNoise), `{topics: ["orders"], produce: {` + mergeKeys + "}}", false},
		"small and slow":   {inBatches(codec.None, 1, paced(30, 500)), merge, false},
		"large":            {inBatches(codec.None, 1000, paced(2000, 2)), `{topics: ["orders"], produce: {codec: zstd, level: 1}}`, false},
		"large, in zstd":   {inBatches(codec.Zstd, 1000, paced(2000, 2)), "", false},
		"encrypted values": {inBatches(codec.None, 1, noise), "", false},
		"format v0":        {batchtest.Legacy(0, codec.None, paced(60, 2)), strings.Replace(merge, "merge", "format: v2, merge", 1), false},
	} {
		got := analyzed(t, tc.log)
		if got.Rule != tc.rule || got.advice.waits != tc.wait || (got.Recommendation == leaveIt) != (tc.rule == "") {
			t.Errorf("%s: %s: got rule %q and wait %v, want %q and %v", name, got.Recommendation, got.Rule, got.advice.waits, tc.rule, tc.wait)
		}
	}
}

func TestWhatIsStoredIsCountedByFormatAndCodec(t *testing.T) {
	v0, v1 := batchtest.Legacy(0, codec.None, batchtest.Text(0, 40)), batchtest.Legacy(1, codec.Gzip, batchtest.Text(40, 30))
	v2, marker := batchtest.V2(codec.Zstd, batchtest.Text(70, 2)), batchtest.Marker(72, 1)
	got := analyzed(t, slices.Concat(v0, v1, v2, marker, batchtest.Damaged(batchtest.V2(codec.LZ4, batchtest.Text(73, 5)))))

	want := []stored{{"v0", "none", 40, 40, len(v0)}, {"v1", "gzip", 1, 30, len(v1)}, {"v2", "zstd", 1, 2, len(v2)}}
	if !slices.Equal(got.Stored, want) || got.Sample.Bytes != len(v0)+len(v1)+len(v2)+len(marker) || len(got.Formats) != 3 {
		t.Errorf("got %+v, %+v and %+v, want %+v", got.Sample, got.Formats, got.Stored, want)
	}
	if !hasNote(got, "left out 1 batch that kproxy could not rewrite either; at offset 73: checksum mismatch") {
		t.Errorf("the notes are %q", got.Notes)
	}
}

func TestWithoutARateThereIsNoTailing(t *testing.T) {
	for _, log := range [][]byte{batchtest.Legacy(0, codec.Gzip, batchtest.Text(0, 40)), inBatches(codec.None, 1, paced(40, 0))} {
		got := analyzed(t, log)
		if got.Tailing != nil || got.advice.waits || !hasNote(got, "no rate") || strings.Contains(topicText(&got), "tailing") {
			t.Error(topicText(&got))
		}
	}
}

func TestTheWaitIsNotCreditedWithWhatTheCodecSaves(t *testing.T) {
	for tailing, want := range map[int]bool{79: false, 60: true} {
		got := topic{unruledBytes: 100, PerBatch: all(82), CatchingUp: all(20), Tailing: all(tailing)}
		if got.recommend(true); got.advice.waits != want {
			t.Errorf("from 82 bytes to %d: the wait is recommended: %v", tailing, got.advice.waits)
		}
	}
}

func TestKafkasOwnTopicsGetNoRule(t *testing.T) {
	got := analyzedSource(t, sourceOf("__consumer_offsets", inBatches(codec.None, 1, paced(60, 2))))
	if got.Rule != "" || got.advice.waits || got.Writes != nil || got.Recommendation != leaveIt || !hasNote(got, "Kafka's own") {
		t.Error(topicText(&got))
	}
}

func TestAMarkerDoesNotChangeTheRate(t *testing.T) {
	got := analyzed(t, append(inBatches(codec.None, 1, paced(20, 2)), batchtest.Marker(20, 1)...))
	if rate := got.Sample.RecordsPerSecond; math.Round(rate) != 500 {
		t.Errorf("got %v records/s, want 500", rate)
	}
}

func TestAWrongClockDoesNotChangeTheReplies(t *testing.T) {
	records := paced(200, 2)
	records[10].Timestamp += 3_600_000
	var r run
	for b := range record.All(inBatches(codec.None, 1, records)) {
		r = append(r, batch{Batch: b})
	}
	var sizes []int
	for _, reply := range tailing([]run{r}) {
		sizes = append(sizes, len(batchtest.Batches(t, reply)))
	}
	if want := []int{49, 50, 50, 50, 1}; !slices.Equal(sizes, want) {
		t.Errorf("the replies hold %v batches, want %v", sizes, want)
	}
}

func TestTheLimitBoundsDecompressedBytesToo(t *testing.T) {
	var got topic
	runs, err := got.survey([]sample.Run{{Batches: inBatches(codec.Zstd, 100, batchtest.Text(0, 5000))}}, 100_000)
	if err != nil {
		t.Fatal(err)
	}
	if last := runs[0][len(runs[0])-1].LastOffset(); got.Sample.Records != 1000 || last != 4999 {
		t.Errorf("got %+v up to offset %d, want the newest 1000 records", got.Sample, last)
	}
}

func TestTheLimitHoldsAcrossPartitionsOfDenseBatches(t *testing.T) {
	dense := sample.Run{Batches: batchtest.V2(codec.Zstd, []batchtest.Record{{Value: make([]byte, 60_000)}})}
	var got topic
	runs, err := got.survey(slices.Repeat([]sample.Run{dense}, 40), 100_000)
	if err != nil || len(runs) != 2 || got.Sample.Records != 2 || !hasNote(got, "full after 2 of the 40") {
		t.Errorf("got %d runs, %+v, notes %q and error %v", len(runs), got.Sample, got.Notes, err)
	}
}

func TestOneFailureDoesNotEndTheRest(t *testing.T) {
	hostile := sample.Source{Name: "a\x1b[2J\n", Read: func(context.Context, int) (sample.Sample, error) {
		return sample.Sample{Notes: []string{"b\x1b"}}, errors.New("c\u009b")
	}}
	sources := []sample.Source{hostile, sourceOf("damaged", batchtest.Damaged(inBatches(codec.None, 1, paced(1, 0)))), sourceOf("orders", inBatches(codec.None, 1, paced(20, 2)))}

	var text, terminal, encoded strings.Builder
	if err := Run(t.Context(), &text, sources, Options{Details: true, Terminal: &terminal}); err == nil || !strings.HasPrefix(err.Error(), "2 of 3 ") {
		t.Errorf("got error %v", err)
	}
	for _, want := range []string{
		`"a\x1b[2J\n": not analysed: "c\u009b"`, `Note: "b\x1b"`, "damaged: not analysed: the sample holds no records",
		"orders: sampled 20 records", "at 500 records/s a partition", "\nrules:\n  - {topics: [\"orders\"]",
	} {
		if !strings.Contains(text.String(), want) {
			t.Errorf("no %q in:\n%s", want, &text)
		}
	}
	if drawn := terminal.String(); !strings.Contains(drawn, "orders: zstd 1") || !strings.Contains(drawn, "[####################] 3/3") ||
		strings.Contains(drawn, "\x1b[2J") || !strings.HasSuffix(drawn, "\r\x1b[K") {
		t.Errorf("the terminal got %q", drawn)
	}

	var r report
	_ = Run(t.Context(), &encoded, sources, Options{JSON: true})
	if err := json.Unmarshal([]byte(encoded.String()), &r); err != nil {
		t.Fatal(err)
	}
	if len(r.Topics) != 3 || r.Topics[0].Name != hostile.Name || r.Topics[2].Sample.Records != 20 || !strings.HasSuffix(text.String(), r.Rules) {
		t.Errorf("got %s", &encoded)
	}
}

func TestEveryJSONFieldIsDocumented(t *testing.T) {
	page, err := os.ReadFile("../../docs/analyze.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, object := range []reflect.Type{
		reflect.TypeFor[report](), reflect.TypeFor[topic](), reflect.TypeFor[totals](),
		reflect.TypeFor[stored](), reflect.TypeFor[outcome](), reflect.TypeFor[formatCost](),
		reflect.TypeFor[writes](), reflect.TypeFor[mergedWrites](), reflect.TypeFor[linger](),
		reflect.TypeFor[total](), reflect.TypeFor[weight](), reflect.TypeFor[size](), reflect.TypeFor[saving](), reflect.TypeFor[load](),
	} {
		for field := range object.Fields() {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && !strings.Contains(string(page), "`"+name+"`") {
				t.Errorf("docs/analyze.md lacks `%s`", name)
			}
		}
	}
}
