package transcode

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"kproxy/codec"
	"kproxy/internal/batchtest"
	"kproxy/internal/record"
)

// dataSets are the lines of the JSON Lines files that KPROXY_BENCH_DATA names, or else generated text.
func dataSets(b *testing.B) map[string][]batchtest.Record {
	path := os.Getenv("KPROXY_BENCH_DATA")
	if path == "" {
		return map[string][]batchtest.Record{"generated": batchtest.Text(0, 20_000)}
	}
	files, _ := filepath.Glob(filepath.Join(path, "*.jsonl"))
	if len(files) == 0 {
		files = []string{path}
	}
	sets := map[string][]batchtest.Record{}
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			b.Fatal(err)
		}
		name := strings.TrimSuffix(filepath.Base(file), ".jsonl")
		for line := range bytes.Lines(data) {
			i := int64(len(sets[name]))
			sets[name] = append(sets[name], batchtest.Record{Offset: i, Timestamp: 1e12 + i, Value: bytes.TrimSpace(line)})
		}
	}
	return sets
}

// BenchmarkTranscode takes turns with the two library calls, and reports its time and its
// bytes over theirs. Batches differ, so that the processor cannot learn their branches.
func BenchmarkTranscode(b *testing.B) {
	for name, records := range dataSets(b) {
		for _, size := range []int{2 << 10, 16 << 10, 256 << 10} {
			b.Run(fmt.Sprintf("%s/%dKiB", name, size>>10), func(b *testing.B) {
				var batches [][]byte
				for some := range slices.Chunk(records, size*len(records)/len(batchtest.V2(codec.None, records))) {
					var out bytes.Buffer
					w := gzip.NewWriter(&out)
					_, _ = w.Write(batchtest.V2(codec.None, some)[record.HeaderLen:])
					_ = w.Close()
					batches = append(batches, out.Bytes())
				}
				var inflater, encoder codec.Context
				var ourTime, theirTime time.Duration
				var ourBytes, theirBytes int
				raw, dst := make([]byte, 0, 4*size), make([]byte, 0, 8*size)
				for i := 0; b.Loop(); i++ {
					src, start := batches[i%len(batches)], time.Now()
					ours, err := shared.GzipToZstd(dst, raw, src)
					if err != nil {
						b.Fatal(err)
					}
					middle := time.Now()
					content, _ := inflater.DecompressAsKafka(codec.Gzip, raw, src, cap(raw), 2)
					theirs, _ := encoder.Compress(codec.Zstd, dst, content, codec.Options{Level: 1})
					ourTime, theirTime = ourTime+middle.Sub(start), theirTime+time.Since(middle)
					ourBytes, theirBytes = ourBytes+len(ours.Frame), theirBytes+len(theirs)
				}
				b.ReportMetric(float64(ourTime)/float64(theirTime), "x-time")
				b.ReportMetric(float64(ourBytes)/float64(theirBytes), "x-bytes")
				b.ReportMetric(0, "ns/op")
			})
		}
	}
}
