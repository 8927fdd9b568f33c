package sample

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"kproxy/codec"
	"kproxy/internal/batchtest"
	"kproxy/internal/record"
)

// testLimit has room for two runs.
const testLimit = 2 * minRunBytes

// logOf returns uncompressed batches of ten records, from an offset on.
func logOf(first int64, batches int) [][]byte {
	log := make([][]byte, batches)
	for i := range log {
		log[i] = batchtest.V2(codec.None, batchtest.Text(first+10*int64(i), 10))
	}
	return log
}

func writeFile(t *testing.T, path string, parts ...[]byte) string {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, slices.Concat(parts...), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func mustRead(t *testing.T, source Source) Sample {
	t.Helper()
	s, err := source.Read(t.Context(), testLimit)
	if err != nil {
		t.Fatalf("%s: %v", source.Name, err)
	}
	return s
}

func wantFailure(t *testing.T, source Source, cause string) {
	t.Helper()
	if _, err := source.Read(t.Context(), testLimit); err == nil || !strings.Contains(err.Error(), cause) {
		t.Errorf("%q: got %v, want an error with %q", source.Name, err, cause)
	}
}

func wantNotes(t *testing.T, s Sample, want ...string) {
	t.Helper()
	if !slices.EqualFunc(s.Notes, want, strings.Contains) {
		t.Errorf("the notes are %q, want %q", s.Notes, want)
	}
}

func TestASegmentIsReadUpToItsFlaw(t *testing.T) {
	t.Chdir(t.TempDir())
	sound := slices.Concat(
		batchtest.Legacy(0, codec.None, batchtest.Text(0, 3)),
		batchtest.Legacy(1, codec.Gzip, batchtest.Text(3, 3)),
		batchtest.V2(codec.Zstd, batchtest.Text(6, 3)))
	next := logOf(9, 1)[0]
	for name, tc := range map[string]struct {
		tail []byte
		flaw string
	}{
		"cut in a head": {next[:9], "is cut short in the batch at"},
		"cut in a body": {next[:len(next)-1], "is cut short in the batch at"},
		"preallocated":  {make([]byte, 4096), "is zero-filled at"},
		"overwritten":   {bytes.Repeat([]byte{0xab}, 100), "holds no batch at"},
		"too short":     {batchtest.Reseal(slices.Clone(next[:40])), "holds no batch at"},
	} {
		t.Run(name, func(t *testing.T) {
			s := mustRead(t, Files([]string{writeFile(t, "0.log", sound, tc.tail)})[0])
			if len(s.Runs) != 1 || !bytes.Equal(s.Runs[0].Batches, sound) {
				t.Errorf("got other bytes than the %d sound ones", len(sound))
			}
			wantNotes(t, s, fmt.Sprintf("0.log %s byte %d, and was read up to byte %[2]d", tc.flaw, len(sound)))
		})
	}
}

func TestWhatIsNoSegmentIsNamed(t *testing.T) {
	t.Chdir(t.TempDir())
	good := writeFile(t, "logs/orders-0/0.log", logOf(0, 2)...)
	for path, cause := range map[string]string{
		writeFile(t, "logs/orders-0/0.index", make([]byte, 80)):                       "an offset index",
		writeFile(t, "logs/orders-0/0.timeindex"):                                     "a time index",
		writeFile(t, "logs/orders-0/server.log", []byte("[2026-01-01] INFO started")): "this is text",
		writeFile(t, "0.log.gz", bytes.Repeat([]byte{0x1f, 0x8b, 8}, 20)):             "does not begin with a batch",
		writeFile(t, "empty.log"):                                                     "the topic is empty",
		writeFile(t, "zeros.log", make([]byte, 100)):                                  "zero-filled at byte 0",
		"logs/orders-0": "a folder; name the segment files, as in " + filepath.FromSlash("logs/orders-0/*.log"),
		"logs":          filepath.FromSlash("logs/*/*.log"),
		"absent.log":    "no such file",
	} {
		sources := Files([]string{path, good})
		wantFailure(t, sources[0], cause)
		wantNotes(t, mustRead(t, sources[1]))
	}
}

func TestFilesAreGroupedByTopicAndReadNewestFirstWithinTheLimit(t *testing.T) {
	t.Chdir(t.TempDir())
	segment := func(folder string, first int64, batches int) string {
		return writeFile(t, fmt.Sprintf("%s/%020d.log", folder, first), logOf(first, batches)...)
	}
	other := segment("my-topic-2-0", 0, 1)
	sources := Files([]string{
		segment("my-topic-0", 0, 1000), segment("my-topic-0", 10_000, 1000), segment("my-topic-0", 20_000, 0),
		other, "./" + other,
		segment("my-topic-1", 0, 1000), segment("my-topic-1", 10_000, 1000),
	})
	if len(sources) != 2 || sources[0].Name != "my-topic" || !sources[0].IsTopic || sources[1].Name != "my-topic-2" {
		t.Fatalf("got %+v", sources)
	}
	if s := mustRead(t, sources[1]); len(s.Runs) != 1 {
		t.Errorf("a file that was named twice gave %d runs", len(s.Runs))
	}
	s := mustRead(t, sources[0])
	wantNotes(t, s, "20000.log is empty", "full after 3 of the 5 files")
	if size := 2 * len(slices.Concat(append(logOf(0, 1000), logOf(10_000, 1000)...)...)); sources[0].Bytes != int64(size) || len(s.Logs) != 5 || s.Flawed || s.Compression.Err == nil {
		t.Errorf("got %d bytes in %+v, flawed: %v, and %+v; want %d bytes and an unknown setting", sources[0].Bytes, s.Logs, s.Flawed, s.Compression, size)
	}
	if len(s.Runs) != 2 || s.Runs[0].Partition == s.Runs[1].Partition || len(s.Runs[0].Batches)+len(s.Runs[1].Batches) > testLimit {
		t.Fatalf("got %d runs, want one from each partition, within the limit", len(s.Runs))
	}
	for _, r := range s.Runs {
		if first := record.Batch(r.Batches).Offset(); first != 10_000 || len(r.Batches) < minRunBytes-2000 {
			t.Errorf("partition %d: %d bytes from offset %d", r.Partition, len(r.Batches), first)
		}
	}
}

func TestAFlawedTailBeyondTheSampleIsNoted(t *testing.T) {
	t.Chdir(t.TempDir())
	sound, next := slices.Concat(logOf(0, 3000)...), logOf(30_000, 1)[0]
	ending := func(value []byte) []byte {
		return batchtest.V2(codec.None, []batchtest.Record{{Offset: 30_000, Value: value}})
	}
	for name, tc := range map[string]struct {
		tail []byte
		flaw string
	}{
		"cut in a head":        {next[:9], "is cut short in the batch at"},
		"cut in a body":        {next[:len(next)-1], "is cut short in the batch at"},
		"zero-filled":          {make([]byte, 20), "is zero-filled at"},
		"preallocated":         {make([]byte, 2*tailBytes), "is zero-filled at"},
		"a last value of zero": {ending(make([]byte, 100)), ""},
		"a huge last batch":    {ending(make([]byte, 2*tailBytes)), ""},
	} {
		t.Run(name, func(t *testing.T) {
			s := mustRead(t, Files([]string{writeFile(t, "0.log", sound, tc.tail)})[0])
			if tc.flaw == "" {
				wantNotes(t, s)
				return
			}
			wantNotes(t, s, fmt.Sprintf("0.log %s byte %d, and was read up to byte %d", tc.flaw, len(sound), len(s.Runs[0].Batches)))
		})
	}
}

type countingReader struct {
	*bytes.Reader
	read int
}

func (c *countingReader) ReadAt(p []byte, at int64) (int, error) {
	c.read += len(p)
	return c.Reader.ReadAt(p, at)
}

func TestALargeSegmentIsNotReadWhole(t *testing.T) {
	segment := &countingReader{Reader: bytes.NewReader(slices.Concat(logOf(0, 3000)...))}
	batches, flaw, err := readSegment(segment, segment.Size(), 10_000)
	if len(batches) < 8000 || len(batches) > 10_000 || segment.read > 20_000+tailBytes || flaw != "" || err != nil {
		t.Errorf("read %d bytes for %d; flaw %q, error %v", segment.read, len(batches), flaw, err)
	}
}

func FuzzReadSegment(f *testing.F) {
	f.Add(slices.Concat(batchtest.Marker(0, 1), batchtest.Emptied(1, 2)), uint16(100))
	f.Add(append(batchtest.Legacy(0, codec.None, batchtest.Text(0, 2)), make([]byte, 30)...), uint16(1000))
	f.Add(batchtest.Legacy(1, codec.Snappy, batchtest.Text(0, 2))[:50], uint16(0))
	f.Fuzz(func(t *testing.T, segment []byte, limit uint16) {
		got, flaw, err := readSegment(bytes.NewReader(segment), int64(len(segment)), int(limit))
		if want := record.Prefix(segment, int(limit)); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("got %d bytes and error %v, want %d bytes", len(got), err, len(want))
		}
		if short := len(got) < len(segment); flaw != "" && !short || flaw == "" && short && len(segment) <= int(limit) {
			t.Fatalf("read %d of %d bytes, with flaw %q", len(got), len(segment), flaw)
		}
	})
}
