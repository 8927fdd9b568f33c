package analyze

import (
	"cmp"
	"math"
	"slices"

	"kproxy/codec"
	"kproxy/rewrite"
)

// A choice is a codec and a level, as a rule would name them.
type choice struct {
	codec codec.Codec
	level int
}

// levels leave out those that the libraries do not tell apart, and those that are
// too slow for a proxy. Any other codec is measured at its default.
var levels = map[codec.Codec][]int{codec.Zstd: {1, 3, 7}, codec.Gzip: {1, 6}}

// choices are in the table's order, but for gzip, which is the slowest and comes last.
var choices = func() (all []choice) {
	others := slices.DeleteFunc(codec.All(), func(c codec.Codec) bool { return c == codec.Gzip })
	for _, c := range append(others, codec.Gzip) {
		if levels[c] == nil {
			all = append(all, choice{c, 0})
		}
		for _, level := range levels[c] {
			all = append(all, choice{c, level})
		}
	}
	return all
}()

// target asks for format v2, without which there is no zstd.
func (c choice) target(merge rewrite.Merge) rewrite.Target {
	return rewrite.Target{Recompress: true, Codec: c.codec, Level: c.level, Format: rewrite.V2, Merge: merge}
}

// in returns c's outcome, which must be among them.
func (c choice) in(outcomes []outcome) outcome {
	return outcomes[slices.IndexFunc(outcomes, func(o outcome) bool { return o.Codec == c.codec.String() && o.Level == c.level })]
}

// measure fills in what the affordable choices would make of the runs. With
// everyTable it adds the other choices, linger.ms and the formats.
func (t *topic) measure(m *meter, runs []run, everyTable bool, show func(step string)) error {
	m.begin(t.Sample.Bytes)
	single, backlog := alone(runs), catchingUp(runs)
	var tail [][]byte
	if t.Sample.RecordsPerSecond > 0 {
		tail = tailing(runs)
	} else {
		t.notef("the batches have no timestamps, or none that differ, so there is no rate to tail them at")
	}

	t.Sample.DecompressCPUSeconds, t.unruledBytes = m.watch.decompressing(backlog).Seconds(), t.Sample.Bytes
	if t.forced != nil {
		t.unruledBytes = m.size(single, rewrite.Target{Recompress: true, Codec: t.forced.codec})
	}
	for _, c := range choices {
		if !everyTable && !slices.Contains(affordable, c) {
			continue
		}
		show(codecLabel(c.codec.String(), c.level))
		t.CatchingUp = append(t.CatchingUp, m.try(c, rewrite.MergeAll, backlog))
		t.PerBatch = append(t.PerBatch, m.try(c, rewrite.MergeNone, single))
		if tail != nil {
			t.Tailing = append(t.Tailing, m.try(c, rewrite.MergeAll, tail))
		}
	}
	if slices.ContainsFunc(t.Stored, func(s stored) bool { return s.Format != rewrite.V2.String() && s.Codec == codec.None.String() }) {
		t.notef("an uncompressed v0 or v1 message counts as a batch: the log does not show which were produced together")
	}

	if !slices.Contains(brokerTopics, t.Name) {
		show("writes")
		t.measureWrites(m, runs)
		if everyTable {
			t.measureLinger(m, runs)
		}
		t.noteDoubts(runs)
	}
	if everyTable {
		show("formats")
		t.measureFormats(m, backlog)
	}
	return cmp.Or(m.err, m.watch.err)
}

func (t *topic) measureFormats(m *meter, replies [][]byte) {
	for f := rewrite.V0; f <= rewrite.V2; f++ {
		if cost, ok := m.convert(f, replies); ok {
			t.Formats = append(t.Formats, cost)
		} else {
			t.notef("some batches cannot be converted to format %v", f)
		}
	}
}

// A meter runs replies through a Rewriter. After a failure it yields zeros, so
// a caller measures on and checks err once. It lasts from topic to topic, since
// the codecs' contexts take tens of megabytes, and time to set up.
type meter struct {
	sampleBytes int
	rewriter    *rewrite.Rewriter
	watch       stopwatch
	err         error
}

func newMeter() *meter {
	return &meter{
		rewriter: rewrite.New(rewrite.Limits{MaxDecompressedBytes: maxDecompressedBytes}),
		watch:    stopwatch{contexts: map[codec.Cost]*codec.Context{}},
	}
}

// begin turns to another sample, and forgets any failure.
func (m *meter) begin(sampleBytes int) { m.sampleBytes, m.err, m.watch.err = sampleBytes, nil, nil }

func (m *meter) try(c choice, merge rewrite.Merge, replies [][]byte) outcome {
	d := m.fetch(replies, rewrite.Policy{Target: c.target(merge)})
	return outcome{
		Codec: c.codec.String(), Level: c.level,
		Bytes: d.bytesOut, Ratio: ratio(m.sampleBytes, d.bytesOut),
		CompressCPUSeconds:   m.watch.compressing(c, d.compressed).Seconds(),
		DecompressCPUSeconds: m.watch.decompressing(d.replies).Seconds(),
	}
}

func ratio(before, after int) float64 { return math.Round(100*float64(before)/float64(after)) / 100 }

// convert delivers the replies to a consumer that reads only format f. It
// returns false if that consumer would not get them all.
func (m *meter) convert(f rewrite.Format, replies [][]byte) (formatCost, bool) {
	d := m.fetch(replies, rewrite.Policy{Peer: rewrite.Peer{MinFormat: f, MaxFormat: f}})
	slices.Sort(d.codecs)
	return formatCost{Format: f.String(), Codecs: d.codecs, Bytes: d.bytesOut}, d.bytesIn == m.sampleBytes
}

// A delivery is what the proxy would make of some replies. It keeps sums, since
// a sample can be millions of replies.
type delivery struct {
	replies           [][]byte
	bytesIn, bytesOut int
	codecs            []string
	// compressed are the replies that took any compressing.
	compressed [][]byte
}

func (m *meter) fetch(replies [][]byte, policy rewrite.Policy) delivery {
	d := delivery{replies: make([][]byte, 0, len(replies))}
	for _, reply := range replies {
		out, err := m.rewriter.Fetch(nil, []rewrite.Partition{{Records: reply, Policy: policy}}, math.MaxInt32)
		if m.err = cmp.Or(m.err, err); m.err != nil {
			break
		}
		d.add(out.Results[0].Records(), out.Tally)
	}
	return d
}

func (d *delivery) add(reply []byte, tally rewrite.Tally) {
	d.replies = append(d.replies, reply)
	for _, in := range tally.In {
		d.bytesIn += in.Bytes
	}
	for _, out := range tally.Out {
		d.bytesOut += out.Bytes
		if name := out.Codec.String(); !slices.Contains(d.codecs, name) {
			d.codecs = append(d.codecs, name)
		}
	}
	if slices.ContainsFunc(tally.Work, func(w rewrite.Work) bool { return w.Op == rewrite.Compress }) {
		d.compressed = append(d.compressed, reply)
	}
}
