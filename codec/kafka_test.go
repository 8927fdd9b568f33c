package codec

import (
	"bytes"
	"errors"
	"slices"
	"testing"
)

// What Kafka does with each of these is settled on real brokers, by the end-to-end tests.
func TestWhereKafkaDiffersFromTheStandard(t *testing.T) {
	content := text(1500)
	gz, lz, sn, zs := stdGzip(t, content), lz4Stream(t, content), xerial(t, content), zstdStream(t, content)
	for _, tt := range []struct {
		name       string
		c          Codec
		magic      int8
		src        []byte
		kafkaReads bool // and the standard does the opposite
	}{
		{"zeros after the stream", Gzip, 2, slices.Concat(gz, make([]byte, 30)), true},
		{"a cut header after the stream", Gzip, 2, slices.Concat(gz, gz[:12]), true},
		{"a reserved flag", Gzip, 2, with(gz, 3, 0x80), true},
		{"three bytes after the stream", Snappy, 2, slices.Concat(sn, []byte{0, 0, 1}), true},
		{"a repeated header of version 0", Snappy, 2, slices.Concat(sn, with(javaHeader, 11, 0)), false},
		{"bytes after the frame", LZ4, 2, slices.Concat(lz, noise(30)), true},
		{"a wrong content checksum", LZ4, 2, with(lz, -1, ^lz[len(lz)-1]), true},
		{"any header checksum in v0", LZ4, 0, with(lz, 6, 0), true},
		{"the legacy header checksum in v1", LZ4, 1, compress(t, LZ4, content, Options{LegacyLZ4: true}), false},
		{"linked blocks", LZ4, 2, lz4Linked(t, content, 400), false},
		{"a block that ends in a match", LZ4, 2, lz4ByHand("\x60\x40", "\x84abcdefgh\x08\x00\x00"), false},
		{"a cut frame after a whole one", Zstd, 2, slices.Concat(zs, compress(t, Zstd, content, Options{})[:50]), true},
		{"a window of 256 MiB", Zstd, 2, with(zs, 5, 0x90), false},
	} {
		got, err := tt.c.DecompressAsKafka(nil, tt.src, 8<<10, tt.magic)
		if (err == nil) != tt.kafkaReads || errors.Is(err, ErrTooLarge) || err == nil && !bytes.Equal(got, content) {
			t.Errorf("%v, %s: got %d bytes, %v", tt.c, tt.name, len(got), err)
		}
		if _, err := tt.c.Decompress(nil, tt.src, 8<<10); (err == nil) == tt.kafkaReads {
			t.Errorf("%v, %s: by the standard, got %v", tt.c, tt.name, err)
		}
	}
	if got, err := LZ4.DecompressAsKafka(nil, slices.Concat(lz, lz), 8<<10, 2); err != nil || !bytes.Equal(got, content) {
		t.Errorf("two lz4 frames: got %d bytes, %v; want the first frame's", len(got), err)
	}
}

// FuzzAsKafka holds Kafka's rules to the standard's: where both read a stream,
// Kafka may stop sooner but reads nothing else.
func FuzzAsKafka(f *testing.F) {
	for c, dialects := range map[Codec][]dialect{Gzip: gzipDialects(f), Snappy: snappyDialects(f), LZ4: lz4Dialects(f), Zstd: zstdDialects(f)} {
		for _, d := range dialects {
			if len(d.want) <= 8<<10 {
				f.Add(uint8(c), d.src)
			}
		}
	}
	f.Fuzz(func(t *testing.T, id uint8, src []byte) {
		c := Codec(id % 5)
		got, err := c.DecompressAsKafka(nil, src, 32<<10, int8(id/5%2))
		want, standardErr := c.Decompress(nil, src, 32<<10)
		if err == nil && standardErr == nil && !bytes.HasPrefix(want, got) {
			t.Fatalf("%v: got %d bytes that are not the standard's %d", c, len(got), len(want))
		}
	})
}
