package analyze

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"kproxy/codec"
	"kproxy/internal/analyze/sample"
	"kproxy/internal/batchtest"
)

func failing(name string, cause error) sample.Source {
	return sample.Source{Name: name, Read: func(context.Context, int) (sample.Sample, error) { return sample.Sample{}, cause }}
}

func output(t *testing.T, o Options, sources ...sample.Source) string {
	t.Helper()
	var out strings.Builder
	if err := Run(t.Context(), &out, sources, o); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

// wantLines wants a line to match each pattern, in their order.
func wantLines(t *testing.T, text string, patterns ...string) {
	t.Helper()
	rest := strings.Split(text, "\n")
	for _, pattern := range patterns {
		i := slices.IndexFunc(rest, regexp.MustCompile(pattern).MatchString)
		if i < 0 {
			t.Fatalf("no further line matches %q in:\n%s", pattern, text)
		}
		rest = rest[i+1:]
	}
}

func cluster() []sample.Source {
	plain, packed := inBatches(codec.None, 200, paced(200, 2)), inBatches(codec.Zstd, 200, paced(200, 2))
	sources := []sample.Source{
		withLogs(sourceOf("huge", packed), sample.Log{Bytes: 900e9, Replicas: 1}),
		withLogs(sourceOf("lone", plain), sample.Log{Bytes: 30e9, Replicas: 1}),
		withLogs(sourceOf("replicated", plain), sample.Log{Bytes: 20e9, Replicas: 3, OffsetsPerSecond: 1e5}),
		withSetting(withLogs(sourceOf("forced", plain), sample.Log{Bytes: 10e9, Replicas: 1}), sample.Compression{Type: "uncompressed"}),
		failing("vacant", sample.ErrEmpty), sourceOf("markers", batchtest.Marker(0, 1)),
	}
	for i := range 20 {
		sources = append(sources, sourceOf(fmt.Sprint("small-", i), plain))
	}
	return sources
}

func TestTheFirstScreenIsTheAnswer(t *testing.T) {
	text := output(t, Options{}, cluster()...)
	wantLines(t, strings.Join(strings.Split(text, "\n")[:24], "\n"),
		`^replicated +60.0 GB +\S+ GB +\d+% +\S+ GB +\d+%  store it as zstd 1$`,
		`^lone +30.0 GB `,
		`^forced +10.0 GB +- +\S+ GB +\d+%  merge fetches into zstd 1 \(compression.type=uncompressed\)$`,
		`^12 more +900 GB .* rules below for 11 of them$`,
		`^Total +1.00 TB .* 24 topics, and 2 empty$`,
		`^kproxy would need about \S+ cores for the \S+ MB/s that are written`,
		`^forced: compression.type is set`,
		`^vacant, markers: empty$`)
	wantLines(t, text, `^rules:$`, `^  - produce: {codec: zstd, level: 1}$`, `^    topics: \["replicated", "lone", "small-0",`, `^  - {topics: \["forced"\], fetch`)
	if strings.Contains(text, "Batch by batch") {
		t.Errorf("there are tables in:\n%s", text)
	}
}

func TestDetailsAddEveryTopicAndItsTablesButNoOtherRules(t *testing.T) {
	brief, detailed := output(t, Options{}, cluster()...), output(t, Options{Details: true}, cluster()...)
	wantLines(t, detailed, `^small-19 `, `^huge +900 GB +- +-  leave it as it is$`, `^Total`, `^replicated: sampled`, `^    gzip 6 `, `^vacant: empty$`, `^rules:$`)
	if _, rules, _ := strings.Cut(brief, "\nrules:\n"); !strings.HasSuffix(detailed, rules) {
		t.Errorf("the rules differ from:\n%s", rules)
	}
	wantLines(t, output(t, Options{}, cluster()[1]), `^lone +30.0 GB`, `for each 10.0 MB/s of such writes`, `^    gzip 6 `)
}

func TestTheJSONKeepsItsOrderAndItsTables(t *testing.T) {
	var r report
	if err := json.Unmarshal([]byte(output(t, Options{JSON: true}, cluster()...)), &r); err != nil {
		t.Fatal(err)
	}
	if huge := r.Topics[0]; huge.Name != "huge" || len(huge.PerBatch) != len(choices) || len(huge.Formats) != 3 {
		t.Errorf("the first topic is %+v", huge)
	}
	if vacant := r.Topics[4]; !vacant.Empty || vacant.Error != "the topic is empty" {
		t.Errorf("the empty topic is %+v", vacant)
	}
	var saved int64
	for _, topic := range r.Topics {
		saved += topic.Saving.DiskBytes
	}
	if r.Total.Analysed != 24 || r.Total.Empty != 2 || r.Total.Saving.DiskBytes != saved || saved == 0 {
		t.Errorf("the total is %+v, want %d bytes saved", r.Total, saved)
	}
}

func TestTheSummaryHidesNoDoubtAndNoFailure(t *testing.T) {
	log := inBatches(codec.None, 200, paced(200, 2))
	sources := []sample.Source{
		withSetting(withLogs(sourceOf("guessed", log), sample.Log{Offsets: 1e6, Replicas: 1}), sample.Compression{Err: errors.New("forbidden")}),
		altered(sourceOf("cut\x1b[2J", log), func(s *sample.Sample) { s.Flawed = true }),
	}
	for i := range 5 {
		sources = append(sources, failing(fmt.Sprint("secret-", i), errors.New("no\x1b")))
	}
	var out strings.Builder
	if err := Run(t.Context(), &out, sources, Options{}); err == nil || strings.Contains(out.String(), "\x1b") {
		t.Errorf("got error %v, and %q", err, &out)
	}
	wantLines(t, out.String(), `^guessed +~`, `^Total +~.* 2 topics, and 5 not analysed$`, `^~: estimated from offsets`,
		`^guessed: compression.type is not known`, `^"cut\\x1b\[2J": some partitions`, `^secret-0, secret-1, secret-2 and 2 more: not analysed: "no\\x1b"$`)
}

func TestNoShareIsMinusZero(t *testing.T) {
	var b strings.Builder
	writeFormats(&b, &topic{Formats: []formatCost{{Format: "v1", Bytes: 999}, {Format: "v2", Bytes: 1000}}})
	wantLines(t, b.String(), `v1 +999 +\+0%`)
}
