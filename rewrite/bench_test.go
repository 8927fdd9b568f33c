package rewrite_test

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"kproxy/codec"
	"kproxy/internal/batchtest"
	"kproxy/internal/budget"
	"kproxy/rewrite"
)

// benchRecords returns about size bytes of records: the lines of the file, or
// of one in the folder, that KPROXY_BENCH_DATA names, or else generated text.
func benchRecords(tb testing.TB, size int) []batchtest.Record {
	path := os.Getenv("KPROXY_BENCH_DATA")
	if path == "" {
		return batchtest.Text(0, size/100)
	}
	// Of a folder, take the file that the end-to-end benchmarks put first.
	for _, pattern := range []string{"earthquakes*.jsonl", "*.jsonl"} {
		if files, _ := filepath.Glob(filepath.Join(path, pattern)); len(files) > 0 {
			path = files[0]
			break
		}
	}
	data, err := os.ReadFile(path)
	if err != nil {
		tb.Fatal(err)
	}
	lines := bytes.Split(bytes.TrimSpace(data), []byte("\n"))
	var records []batchtest.Record
	for i := 0; size > 0; i++ {
		line := lines[i%len(lines)]
		records = append(records, batchtest.Record{Offset: int64(i), Timestamp: 1e12 + int64(i), Value: line})
		size -= len(line)
	}
	return records
}

// caller makes a call as the proxy does, with pooled memory.
func caller(tb testing.TB, f call, part rewrite.Partition) func() {
	account, parts, ctx := budget.NewAccount(1<<30), []rewrite.Partition{part}, tb.Context()
	return func() {
		lease := account.Open(ctx, len(part.Records), nil)
		defer lease.Release()
		if out, err := f(lease, parts, noLimit); err != nil || !out.Results[0].Changed || out.Results[0].Err != nil {
			tb.Fatalf("not rewritten: %v, %v", err, out.Results[0].Err)
		}
	}
}

// bare holds the libraries' own calls, on contexts and buffers that are reused.
type bare struct {
	inflater gzip.Reader
	source   bytes.Reader
	sink     bytes.Buffer
	deflater *gzip.Writer
	zstdIn   *zstd.Decoder
	zstdOut  *zstd.Encoder
	lz4      lz4.Compressor
	raw, out []byte
}

func newBare(rawLen int) *bare {
	l := &bare{raw: make([]byte, rawLen), out: make([]byte, 2*rawLen)}
	l.deflater, _ = gzip.NewWriterLevel(nil, 6)
	l.zstdIn, _ = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
	l.zstdOut, _ = zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false))
	return l
}

func (l *bare) recompress(from, target codec.Codec, payload []byte) (err error) {
	raw := l.raw
	switch from {
	case codec.Gzip:
		l.source.Reset(payload)
		if err = l.inflater.Reset(&l.source); err == nil {
			_, err = io.ReadFull(&l.inflater, raw)
		}
	case codec.Snappy:
		raw, err = snappy.DecodeStrict(raw, payload)
	case codec.Zstd:
		raw, err = l.zstdIn.DecodeAll(payload, raw[:0])
	default:
		raw = payload
	}
	if err != nil {
		return err
	}
	switch target {
	case codec.Gzip:
		l.sink.Reset()
		l.deflater.Reset(&l.sink)
		if _, err = l.deflater.Write(raw); err == nil {
			err = l.deflater.Close()
		}
	case codec.LZ4:
		_, err = l.lz4.CompressBlock(raw, l.out)
	default:
		l.zstdOut.EncodeAll(raw, l.out[:0])
	}
	return err
}

// BenchmarkRecompress alternates the rewriter with the bare library calls, and
// reports the ratio of their times as x-bare.
func BenchmarkRecompress(b *testing.B) {
	zstd1 := rewrite.Target{Recompress: true, Codec: codec.Zstd, Level: 1}
	for _, size := range []int{16 << 10, 256 << 10} {
		for _, job := range []struct {
			from codec.Codec
			to   rewrite.Target
		}{{codec.Gzip, zstd1}, {codec.None, zstd1}, {codec.Snappy, zstd1}, {codec.Zstd, to(codec.Gzip)}, {codec.Zstd, to(codec.LZ4)}} {
			b.Run(fmt.Sprintf("%v-to-%v/%dKiB", job.from, job.to.Codec, size>>10), func(b *testing.B) {
				records := benchRecords(b, size)
				plain, in := batchtest.V2(codec.None, records), batchtest.V2(job.from, records)
				if job.from == codec.Snappy { // raw, as the library takes it
					in = batchtest.Reseal(append(in[:61], s2.EncodeSnappy(nil, plain[61:])...))
				}
				library := newBare(len(plain) - 61)
				ours := caller(b, rewriter.Produce, rewrite.Partition{Records: in, Policy: rewrite.Policy{Target: job.to, NoTranscode: true}})
				var ourTime, bareTime time.Duration
				for b.Loop() {
					start := time.Now()
					ours()
					middle := time.Now()
					if err := library.recompress(job.from, job.to.Codec, in[61:]); err != nil {
						b.Fatal(err)
					}
					ourTime, bareTime = ourTime+middle.Sub(start), bareTime+time.Since(middle)
				}
				b.ReportMetric(float64(ourTime)/float64(bareTime), "x-bare")
				b.ReportMetric(float64(b.N*len(plain))/1e6/ourTime.Seconds(), "MB/s")
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(testing.AllocsPerRun(20, ours), "allocs/call")
			})
		}
	}
}

// BenchmarkConvert shows whether time is linear in a batch's size: MB/s, of
// uncompressed v2, should hold as the size grows.
func BenchmarkConvert(b *testing.B) {
	large := rewrite.New(rewrite.Limits{})
	for _, down := range []bool{true, false} {
		for _, c := range batchtest.Codecs {
			for _, size := range []int{16 << 10, 1 << 20, 10 << 20} {
				name, magic, f, policy := "v2-to-v1", int8(2), call(large.Fetch), rewrite.Policy{Peer: upToV1}
				stored := c
				if !down {
					name, magic, f, policy = "v1-to-v2", 1, large.Produce, rewrite.Policy{Target: to(c), Peer: onlyV2}
					if c == codec.Zstd { // which v1 cannot hold
						stored = codec.None
					}
				}
				b.Run(fmt.Sprintf("%s/%v/%dKiB", name, c, size>>10), func(b *testing.B) {
					records := benchRecords(b, size)
					convert := caller(b, f, rewrite.Partition{Records: encode(magic, stored, records), Policy: policy})
					b.SetBytes(int64(len(batchtest.V2(codec.None, records))))
					b.ReportAllocs()
					for b.Loop() {
						convert()
					}
				})
			}
		}
	}
}

func TestNoAllocationPerRecord(t *testing.T) {
	const records = 20_000
	text := batchtest.Text(0, records)
	for name, convert := range map[string]func(){
		"recompress": caller(t, rewriter.Produce, rewrite.Partition{Records: batchtest.V2(codec.Snappy, text), Policy: rewrite.Policy{Target: to(codec.LZ4)}}),
		"v2 to v1":   caller(t, rewriter.Fetch, rewrite.Partition{Records: batchtest.V2(codec.Snappy, text), Policy: rewrite.Policy{Peer: upToV1}}),
		"v1 to v2":   caller(t, rewriter.Produce, rewrite.Partition{Records: batchtest.Legacy(1, codec.None, text), Policy: rewrite.Policy{Peer: onlyV2}}),
	} {
		// The margin is for the race detector, which empties pools at random.
		if n := testing.AllocsPerRun(3, convert); n > records/100 {
			t.Errorf("%s: %v allocations for %d records", name, n, records)
		}
	}
}
