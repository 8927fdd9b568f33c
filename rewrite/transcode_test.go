package rewrite

import (
	"bytes"
	"compress/gzip"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/batchtest"
	"kproxy/internal/record"
	"kproxy/internal/transcode"
)

var toZstd1 = Policy{Target: Target{Recompress: true, Codec: codec.Zstd, Level: 1}}

// gzipped is a batch in the standard library's gzip, with an edit of that if one is given.
func gzipped(level int, records []batchtest.Record, edit func([]byte) []byte) []byte {
	plain := batchtest.V2(codec.None, records)
	var out bytes.Buffer
	w, _ := gzip.NewWriterLevel(&out, level)
	_, _ = w.Write(plain[record.HeaderLen:])
	_ = w.Close()
	payload := out.Bytes()
	if edit != nil {
		payload = edit(payload)
	}
	batch := slices.Concat(plain[:record.HeaderLen], payload)
	record.Seal(batch, codec.Gzip)
	return batch
}

// prose is what gzip's search does better on than zstd's fastest.
func prose(n int) []batchtest.Record {
	rng, records := rand.New(rand.NewPCG(1, 1)), batchtest.Text(0, n)
	words := bytes.Fields([]byte("the a broker topic offset record partition consumer producer leader replica segment commit fetch batch of to"))
	for i := range records {
		for range 30 {
			records[i].Value = append(append(records[i].Value, ' '), words[rng.IntN(len(words))]...)
		}
	}
	return records
}

// repeat rewrites one batch n times, and returns the last result and the sum of the tallies.
func repeat(t *testing.T, call func(Memory, []Partition, int) (Output, error), batch []byte, p Policy, n int) (res Result, sum Tally) {
	t.Helper()
	for range n {
		out, err := call(nil, []Partition{{Records: batch, Policy: p}}, unlimited)
		if err != nil {
			t.Fatal(err)
		}
		res = out.Results[0]
		sum.addEffort(&out.Tally)
		sum.add(&out.Tally.Shortfall)
	}
	return res, sum
}

func TestGzipIsTranscodedInBothDirectionsAndCountedAsTheCodecs(t *testing.T) {
	records := prose(500)
	batch, content := gzipped(6, records, nil), len(batchtest.V2(codec.None, records))-record.HeaderLen
	for _, call := range []func(Memory, []Partition, int) (Output, error){New(Limits{}).Produce, New(Limits{}).Fetch} {
		const n = trialEvery + 2
		res, sum := repeat(t, call, batch, toZstd1, n)
		batchtest.Equal(t, batchtest.Records(t, res.Records()), records)
		if sum.Transcoded != n-2 || sum.TranscoderFault != nil || len(sum.Work) != 2 {
			t.Fatalf("%+v", sum)
		}
		in, out := sum.Work[0], sum.Work[1]
		if in.Codec != codec.Gzip || in.RawBytes != n*content || in.CompressedBytes != n*(len(batch)-record.HeaderLen) || in.CPU <= 0 ||
			out.Codec != codec.Zstd || out.Level != 1 || out.RawBytes != n*content || out.CPU <= 0 {
			t.Errorf("%+v", sum.Work)
		}
	}
}

func TestWhatTheLibrariesKeep(t *testing.T) {
	records, noise := prose(100), batchtest.Text(0, 10)
	for i := range noise {
		noise[i].Value = batchtest.Noise(rand.New(rand.NewPCG(uint64(i), 0)), 1000)
	}
	usual, off, level3, auto := gzipped(6, records, nil), toZstd1, toZstd1, toZstd1
	off.NoTranscode, level3.Target.Level, auto.Target.Level, auto.AnyLevel = true, 3, 3, true
	for name, c := range map[string]struct {
		batch      []byte
		policy     Policy
		transcoded int
	}{
		"usual": {usual, toZstd1, 2}, "off": {usual, off, 0}, "level 3": {usual, level3, 0}, "any level": {usual, auto, 2},
		"tiny":           {gzipped(6, records[:3], nil), toZstd1, 0},
		"noise":          {gzipped(6, noise, nil), toZstd1, 0},
		"poorly matched": {gzipped(gzip.BestSpeed, batchtest.Text(0, 1000), nil), toZstd1, 0},
		"trailing bytes": {gzipped(6, records, func(b []byte) []byte { return append(b, b[len(b)-8:]...) }), toZstd1, 0},
	} {
		res, sum := repeat(t, New(Limits{}).Produce, c.batch, c.policy, 3)
		if batchtest.Batches(t, res.Records()); sum.Transcoded != c.transcoded || sum.TranscoderFault != nil {
			t.Errorf("%s: %+v", name, sum)
		}
	}
}

func TestTranscodingRefusesWhatTheLibrariesDo(t *testing.T) {
	records := prose(100)
	usual, holed := gzipped(6, records, nil), slices.Clone(records)
	holed[50].Offset++
	var header kmsg.RecordBatch
	_ = header.ReadFrom(batchtest.V2(codec.None, records))
	for reason, batch := range map[Reason][]byte{
		Damaged:   batchtest.Damaged(usual),
		Malformed: gzipped(6, records, func(b []byte) []byte { b[len(b)-5]++; return b }),
		Irregular: gzipped(6, holed, nil),
		Oversized: gzipped(6, prose(101), nil),
	} {
		r := New(Limits{MaxDecompressedBytes: len(header.Records) + 1})
		for i := range r.transcoding.kinds { // past their trials
			r.transcoding.kinds[i].untilTrial.Store(1)
			r.transcoding.kinds[i].pays.Store(true)
		}
		if res, sum := repeat(t, r.Produce, batch, toZstd1, 1); res.Changed || sum.Skipped(reason) != 1 {
			t.Errorf("%v: changed %v, %+v", reason, res.Changed, sum)
		}
	}
}

func TestAFaultSwitchesTheTranscoderOff(t *testing.T) {
	records := prose(100)
	for name, spoil := range map[string]func(*transcode.Result){
		"frame": func(res *transcode.Result) { res.Frame[len(res.Frame)-20]++ },
		"content": func(res *transcode.Result) {
			res.Content[100]++
			res.Frame, _ = codec.Zstd.Compress(res.Frame[:record.HeaderLen], res.Content, codec.Options{})
		},
		"panic": func(*transcode.Result) { panic("a bug") },
	} {
		r, calls := New(Limits{}), 0
		r.transcoding.run = func(tr *transcode.Transcoder, dst, content, src []byte) (transcode.Result, error) {
			res, err := tr.GzipToZstd(dst, content, src)
			calls++
			spoil(&res)
			return res, err
		}
		res, first := repeat(t, r.Produce, gzipped(6, records, nil), toZstd1, 1)
		batchtest.Equal(t, batchtest.Records(t, res.Records()), records)
		if _, later := repeat(t, r.Produce, gzipped(6, records, nil), toZstd1, trialEvery); first.TranscoderFault == nil || later.TranscoderFault != nil || calls != 1 {
			t.Errorf("%s: %v, then %v, in %d calls", name, first.TranscoderFault, later.TranscoderFault, calls)
		}
	}
}

func TestATrialIsNotLostAndTheCacheKeepsNoFrameOnceItIsOff(t *testing.T) {
	r, batch, off := New(Limits{CacheBytes: 1 << 20}), gzipped(6, prose(100), nil), toZstd1
	off.NoTranscode = true
	repeat(t, r.Produce, batchtest.Damaged(batch), toZstd1, 1)
	repeat(t, r.Produce, batch, toZstd1, 1)
	transcoded, first := repeat(t, r.Fetch, batch, toZstd1, 1)
	if res, _ := repeat(t, r.Fetch, batch, off, 1); first.Transcoded != 1 || bytes.Equal(res.Records(), transcoded.Records()) {
		t.Errorf("%d were transcoded, or that frame was served again", first.Transcoded)
	}
}
