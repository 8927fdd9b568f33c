//go:build e2e

package e2e

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	fastgzip "github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/client"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/proc"
	"kproxy/e2e/internal/tools"
	"kproxy/internal/transcode" //nolint:depguard // It is under test here, and others read its output.
)

const fastestZstd = "codec: zstd, level: 1"

// zstdConsumers ask for zstd. The last three have the oldest releases of libzstd and klauspost.
var zstdConsumers = []client.Client{
	client.Franz, client.Java, client.Librdkafka, client.Librdkafka261, client.Sarama,
	client.Librdkafka150, client.KafkaGo, client.Sarama138As21,
}

func TestBrokerRefusesAFrameWithAWrongChecksum(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(testing.TB) *kafka.Cluster{"3.9.1": kafka391, "latest": oneBroker} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := start(t)
			p, conn := cluster.NewPartition(t), kafka.Dial(t, cluster.Addr())
			var stored []batch.Record
			for _, size := range []int{1, 100} { // one block, and several
				b := batch.New(batch.V2, batch.Zstd, prose(size))
				frame := transcoded(t, batch.Gzip.Compress(rawRecords(b)))
				wrong := bytes.Clone(frame)
				wrong[len(wrong)-1] ^= 1
				if conn.Produce(9, p, withPayload(b, wrong)).ErrorCode == 0 {
					t.Fatalf("%d records with a wrong checksum were acknowledged", size)
				}
				conn.MustProduce(9, p, withPayload(b, frame))
				stored = append(stored, b.Records...)
			}
			wantBatches(t, "stored", p.Stored(t), batch.V2, batch.Zstd, batch.At(0, stored))
		})
	}
}

// Each of these programs takes files, and writes FILE.LEVEL.gz for each level.
const (
	zlibAtEveryLevel = `
import pathlib, sys, zlib
for name in sys.argv[1:]:
    for level in range(10):
        pathlib.Path(f"{name}.{level}.gz").write_bytes(zlib.compress(pathlib.Path(name).read_bytes(), level, wbits=31))
`
	javaAtEveryLevel = `
import java.nio.file.*;
class Levels {
    public static void main(String[] names) throws Exception {
        for (String name : names) for (int i = 0; i < 10; i++) {
            int level = i;
            var file = Files.newOutputStream(Path.of(name + "." + level + ".gz"));
            try (var out = new java.util.zip.GZIPOutputStream(file) {{ def.setLevel(level); }}) {
                Files.copy(Path.of(name), out);
            }
        }
    }
}
`
)

// libzstdReads takes files named FILE.LEVEL.zst, and compares each with FILE.
const libzstdReads = `
import pathlib, sys, zstandard
for path in map(pathlib.Path, sys.argv[1:]):
    print(path, flush=True)
    if zstandard.decompress(path.read_bytes()) != path.with_suffix("").with_suffix("").read_bytes():
        sys.exit("it has other content")
`

func TestEveryGzipWriterIsTranscodedAtEveryLevel(t *testing.T) {
	t.Parallel()
	for name, write := range map[string]func(t *testing.T, files []string){
		"zlib": func(t *testing.T, files []string) {
			mustRun(t, tools.Python(t, nil, append([]string{"-c", zlibAtEveryLevel}, files...)...))
		},
		"java": func(t *testing.T, files []string) {
			tools.Require(t, "javac")
			source := filepath.Join(t.TempDir(), "Levels.java")
			mustWrite(t, source, []byte(javaAtEveryLevel))
			mustRun(t, kafka.Latest.Java(t, append([]string{source}, files...)...))
		},
		"go":        goAtEveryLevel(gzip.HuffmanOnly, gzip.NewWriterLevel),
		"klauspost": goAtEveryLevel(fastgzip.StatelessCompression, fastgzip.NewWriterLevel),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir, batches := t.TempDir(), map[string]batch.Batch{}
			for name, records := range variedContent() {
				file := filepath.Join(dir, name)
				batches[file] = batch.New(batch.V2, batch.Zstd, records)
				mustWrite(t, file, rawRecords(batches[file]))
			}
			files := slices.Sorted(maps.Keys(batches))
			write(t, files)

			cluster := oneBroker(t)
			p, conn := cluster.NewPartition(t), kafka.Dial(t, cluster.Addr())
			var frames []string
			var sent []batch.Record
			for _, file := range files {
				for level := fastgzip.StatelessCompression; level <= gzip.BestCompression; level++ {
					stem := fmt.Sprint(file, ".", level)
					src, err := os.ReadFile(stem + ".gz")
					if os.IsNotExist(err) && level < 0 {
						continue
					} else if err != nil {
						t.Fatal(err)
					}
					frame := transcoded(t, src)
					mustWrite(t, stem+".zst", frame)
					kafka.MustSucceed(t, stem, conn.Produce(9, p, withPayload(batches[file], frame)).ErrorCode)
					frames, sent = append(frames, stem+".zst"), append(sent, batches[file].Records...)
				}
			}
			mustRun(t, tools.Python(t, []string{"zstandard==0.26.0"}, append([]string{"-c", libzstdReads}, frames...)...))
			sent = batch.At(0, sent)
			wantBatches(t, "stored", p.Stored(t), batch.V2, batch.Zstd, sent)
			for _, oldest := range []client.Client{client.Librdkafka150, client.KafkaGo} {
				wantRecords(t, oldest.Name, oldest.Consume(t, client.Config{Bootstrap: cluster.Addr(), Topic: p.Topic}, len(sent)), sent)
			}
		})
	}
}

func goAtEveryLevel[W io.WriteCloser](lowest int, newWriter func(io.Writer, int) (W, error)) func(*testing.T, []string) {
	return func(t *testing.T, files []string) {
		for _, file := range files {
			content, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			for level := lowest; level <= gzip.BestCompression; level++ {
				var out bytes.Buffer
				w, err := newWriter(&out, level)
				if err != nil {
					t.Fatal(err)
				}
				_, _ = w.Write(content) // Writing to memory cannot fail.
				_ = w.Close()
				mustWrite(t, fmt.Sprint(file, ".", level, ".gz"), out.Bytes())
			}
		}
	}
}

// variedContent takes the encoder down its different ways. Its blocks have up to 64 KiB.
func variedContent() map[string][]batch.Record {
	rng := rand.New(rand.NewPCG(1, 2))
	draw := func(n int, next func() int) []byte {
		value := make([]byte, n)
		for i := range value {
			value[i] = byte(next())
		}
		return value
	}
	noise, text := draw(70_000, rng.Int), prose(40)
	var lines []byte
	for i := range 2000 {
		lines = fmt.Appendf(lines, `{"id":%d,"total":%.2f,"gift":%t}`, i, 300*rng.Float64(), i%7 == 0)
	}
	return map[string][]batch.Record{
		"repeated-offsets": recordsOf(lines),
		"tiny":             recordsOf([]byte("x")),
		"few-literals":     recordsOf(text[0].Value[:400]),
		"one-block":        text[:5],
		"several-blocks":   text,
		"long-matches":     recordsOf(make([]byte, 140_000), bytes.Repeat([]byte("abc"), 1000)),
		"farthest-matches": recordsOf(noise[:32_400], noise[:32_400], noise[:32_400]),
		"most-sequences":   recordsOf(draw(80_000, func() int { return rng.IntN(6) })),
		"skewed-bytes":     recordsOf(draw(30_000, func() int { return 255 - int(8*rng.ExpFloat64()) })),
		"stored-between":   recordsOf(text[0].Value, noise, noise[:100], draw(70_000, rng.Int), text[0].Value, text[1].Value),
	}
}

func TestProducedGzipIsTranscodedForEveryConsumer(t *testing.T) {
	t.Parallel()
	forEach(t, []client.Client{client.Java, client.Librdkafka}, func(t *testing.T, producer client.Client) {
		cluster := oneBroker(t)
		p, proxy := cluster.NewPartition(t), kproxy.Start(t, cluster.Addr(), `rules: [{produce: {`+fastestZstd+`}}]`)
		sent := produceGzip(t, producer, client.Config{Bootstrap: proxy.Addr, Topic: p.Topic})
		stored := p.Stored(t)
		wantBatches(t, "stored", stored, batch.V2, batch.Zstd, sent)
		wantMostTranscoded(t, proxy, "produce", stored)

		// kafka-python's Fetch predates zstd, so only the broker itself gives it that.
		for _, c := range append([]client.Client{client.KafkaPython}, zstdConsumers...) {
			wantConsumed(t, c.Name, c, client.Config{Bootstrap: cluster.Addr(), Topic: p.Topic}, sent)
		}
	})
}

func TestStoredGzipIsTranscodedForEveryConsumer(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	p := cluster.NewPartition(t)
	for _, producer := range []client.Client{client.Java, client.Librdkafka} {
		produceGzip(t, producer, client.Config{Bootstrap: cluster.Addr(), Topic: p.Topic})
	}
	stored := p.Stored(t)
	forEach(t, zstdConsumers, func(t *testing.T, c client.Client) {
		// A second core would take batches of this large reply to the libraries while the first is at its trial.
		oneCore := kproxy.Program{Path: kproxy.Binary(t), Env: []string{"GOMAXPROCS=1"}}
		proxy := oneCore.Start(t, cluster.Addr(), `rules: [{fetch: {`+fastestZstd+`}}]`)
		wantConsumed(t, "consumed", c, client.Config{Bootstrap: proxy.Addr, Topic: p.Topic}, batch.Records(stored))
		proxy.AwaitAtLeast(t, "kproxy_transcoded_batches_total direction=fetch", len(stored)/2+1)
		wantEqual(t, "kproxy_transcoder_failed", proxy.Metric(t, "kproxy_transcoder_failed"), 0)
	})
}

func TestCodecAutoTranscodes(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	proxy := kproxy.Start(t, cluster.Addr(), `rules: [{produce: {codec: auto}, fetch: {codec: auto}}]`)

	p := cluster.NewPartition(t)
	sent := produceGzip(t, client.Java, client.Config{Bootstrap: proxy.Addr, Topic: p.Topic})
	wantBatches(t, "stored", p.Stored(t), batch.V2, batch.Zstd, sent)
	wantMostTranscoded(t, proxy, "produce", p.Stored(t))

	p = cluster.NewPartition(t)
	sent = produceGzip(t, client.Java, client.Config{Bootstrap: cluster.Addr(), Topic: p.Topic})
	fetched := kafka.Dial(t, proxy.Addr).ReadLog(12, p)
	wantBatches(t, "fetched", fetched, batch.V2, batch.Zstd, sent)
	wantMostTranscoded(t, proxy, "fetch", fetched)
}

func TestReloadStopsTranscoding(t *testing.T) {
	t.Parallel()
	const rules = `rules: [{produce: {` + fastestZstd + `}, fetch: {` + fastestZstd + `}}]`
	cluster := oneBroker(t)
	proxy := kproxy.Start(t, cluster.Addr(), rules)
	conn := kafka.Dial(t, proxy.Addr)
	produced, fetched := zstdBothWays(t, cluster, conn, gzipBatches())
	before := wantMostTranscoded(t, proxy, "produce", produced) + wantMostTranscoded(t, proxy, "fetch", fetched)

	proxy.Configure(t, "rewrite: {transcode: false}\n"+rules)
	proxy.Signal(syscall.SIGHUP)
	proxy.AwaitLog(t, "reloaded the configuration")
	produced, fetched = zstdBothWays(t, cluster, conn, gzipBatches())
	wantEqual(t, "transcoded on produce", countTranscoded(t, produced), 0)
	wantEqual(t, "transcoded on fetch", countTranscoded(t, fetched), 0)
	proxy.AwaitMetric(t, "kproxy_transcoded_batches_total", before)
}

func TestCodecSeriesCountEachTranscodedByteOnce(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	proxy := kproxy.Start(t, cluster.Addr(), `rules: [{produce: {`+fastestZstd+`}, fetch: {`+fastestZstd+`}}]`)
	batches := gzipBatches()
	var raw, gzipped int
	for _, b := range batches {
		raw, gzipped = raw+len(rawRecords(b)), gzipped+len(b.Encode())-batch.V2HeaderSize
	}
	produced, fetched := zstdBothWays(t, cluster, kafka.Dial(t, proxy.Addr), batches)

	for direction, delivered := range map[string][]batch.Batch{"produce": produced, "fetch": fetched} {
		wantMostTranscoded(t, proxy, direction, delivered)
		for work, compressed := range map[string]int{
			"op=decompress codec=gzip":       gzipped,
			"op=compress codec=zstd level=1": batch.Size(delivered) - len(delivered)*batch.V2HeaderSize,
		} {
			work = " direction=" + direction + " " + work
			proxy.AwaitMetric(t, "kproxy_codec_raw_bytes_total"+work, raw)
			proxy.AwaitMetric(t, "kproxy_codec_compressed_bytes_total"+work, compressed)
			if cpu := proxy.Metric(t, "kproxy_codec_cpu_seconds_total"+work); cpu <= 0 || cpu > 1 {
				t.Errorf("%s took %v CPU seconds for %d bytes", work, cpu, raw)
			}
		}
	}
	// A trial decodes a frame, which is no traffic.
	proxy.AwaitMetric(t, "kproxy_codec_raw_bytes_total", 4*raw)
}

// zstdBothWays returns what becomes of batches that are produced on conn, and of
// the same when they are stored as they are and fetched on conn.
func zstdBothWays(t *testing.T, cluster *kafka.Cluster, conn *kafka.Conn, batches []batch.Batch) (produced, fetched []batch.Batch) {
	t.Helper()
	in, out := cluster.NewPartition(t), cluster.NewPartition(t)
	for _, b := range batches {
		conn.MustProduce(9, in, b.Encode())
	}
	out.Append(t, batches...)
	produced, fetched = in.Stored(t), conn.ReadLog(12, out)
	records := batch.At(0, batch.Records(batches))
	wantBatches(t, "produced", produced, batch.V2, batch.Zstd, records)
	wantBatches(t, "fetched", fetched, batch.V2, batch.Zstd, records)
	return produced, fetched
}

// The first batch of each size and ratio is a trial, so it takes many alike for most to be transcoded.
const batchesAlike, recordsInEach = 40, 3

func gzipBatches() (batches []batch.Batch) {
	for records := range slices.Chunk(prose(batchesAlike*recordsInEach), recordsInEach) {
		batches = append(batches, batch.New(batch.V2, batch.Gzip, records))
	}
	return batches
}

func produceGzip(t *testing.T, c client.Client, config client.Config) []batch.Record {
	t.Helper()
	config.Codec = batch.Gzip
	producer, sent := c.Producer(t, config), prose(batchesAlike*recordsInEach)
	defer producer.Close()
	for records := range slices.Chunk(sent, recordsInEach) {
		producer.Send(records)
		producer.Flush()
	}
	return sent
}

// wantMostTranscoded also holds the counter to the frames, and returns its value.
func wantMostTranscoded(t *testing.T, proxy *kproxy.Proxy, direction string, delivered []batch.Batch) int {
	t.Helper()
	n := countTranscoded(t, delivered)
	t.Logf("%s: %d batches of %d were transcoded", direction, n, len(delivered))
	if 2*n <= len(delivered) {
		t.Fatal("want most")
	}
	proxy.AwaitMetric(t, "kproxy_transcoded_batches_total direction="+direction, n)
	wantEqual(t, "kproxy_transcoder_failed", proxy.Metric(t, "kproxy_transcoder_failed"), 0)
	return n
}

// countTranscoded goes by the checksum, which kproxy's other frames lack.
func countTranscoded(t *testing.T, batches []batch.Batch) (n int) {
	t.Helper()
	for _, b := range batches {
		var header zstd.Header
		if err := header.Decode(b.Payload); err != nil {
			t.Fatal(err)
		}
		if header.HasCheckSum {
			n++
		}
	}
	return n
}

// prose returns records on which gzip's matches beat those of every level of codec auto.
// Each is large enough to be transcoded, however a client batches them.
func prose(n int) []batch.Record {
	const size = 4000
	words := strings.Fields("the a broker topic offset record partition consumer producer leader replica segment commit fetch batch of to")
	rng, values := rand.New(rand.NewPCG(1, 1)), make([][]byte, n)
	for i := range values {
		for len(values[i]) < size {
			values[i] = fmt.Append(values[i], words[rng.IntN(len(words))], " ")
		}
	}
	return recordsOf(values...)
}

func recordsOf(values ...[]byte) []batch.Record {
	records, now := make([]batch.Record, len(values)), time.Now().UnixMilli()
	for i, value := range values {
		records[i] = batch.Record{Offset: int64(i), Timestamp: now, Value: value}
	}
	return records
}

func rawRecords(b batch.Batch) []byte {
	return b.EncodeWith(batch.None.Compress)[batch.V2HeaderSize:]
}

func withPayload(b batch.Batch, payload []byte) []byte {
	return b.EncodeWith(func([]byte) []byte { return payload })
}

// transcoded calls the transcoder itself, since kproxy leaves much input to the libraries.
func transcoded(t *testing.T, src []byte) []byte {
	t.Helper()
	result, err := new(transcode.Transcoder).GzipToZstd(nil, make([]byte, 0, transcode.ContentLen(src)+transcode.Slack), src)
	if err != nil {
		t.Fatal(err)
	}
	return result.Frame
}

func mustRun(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	if _, err := proc.Output(cmd); err != nil {
		t.Fatal(err)
	}
}

func mustWrite(t *testing.T, path string, data []byte) {
	t.Helper()
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
}
