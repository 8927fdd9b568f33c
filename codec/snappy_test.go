package codec

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"testing"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/snappy"
	libxerial "github.com/klauspost/compress/snappy/xerial"
)

var javaHeader = []byte{0x82, 'S', 'N', 'A', 'P', 'P', 'Y', 0, 0, 0, 0, 1, 0, 0, 0, 1}

func xerialChunk(block []byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(block))), block...)
}

// xerial frames each part as one chunk.
func xerial(_ testing.TB, parts ...[]byte) []byte {
	b := bytes.Clone(javaHeader)
	for _, part := range parts {
		b = append(b, xerialChunk(snappy.Encode(nil, part))...)
	}
	return b
}

func snappyDialects(t testing.TB) []dialect {
	small, large := text(1500), text(300_000)
	one, twice := xerial(t, small), slices.Concat(small, small)
	littleEndian := slices.Concat(javaHeader[:8], []byte{1, 0, 0, 0, 1, 0, 0, 0}, one[16:])
	zeros := make([]byte, 100_000)
	return []dialect{
		{name: "raw empty", src: []byte{0}, declared: true},
		{name: "raw shorter than a header", src: []byte("\x02\x04hi"), want: []byte("hi"), declared: true},
		{name: "raw small", src: snappy.Encode(nil, small), want: small, declared: true},
		{name: "raw large", src: snappy.Encode(nil, large), want: large, declared: true},
		{name: "raw at the highest ratio", src: snappy.Encode(nil, zeros), want: zeros, declared: true},
		{name: "no chunks", src: javaHeader, declared: true},
		{name: "one chunk", src: one, want: small, declared: true, seams: []int{16}},
		{name: "two chunks", src: xerial(t, small, small), want: twice, declared: true, seams: []int{16, len(one)}},
		{name: "many chunks", src: libxerial.Encode(nil, large), want: large, declared: true},
		{name: "chunk over 32 KiB", src: xerial(t, large), want: large, declared: true},
		{name: "repeated header", src: slices.Concat(one, one), want: twice, declared: true, seams: []int{16, len(one), len(one) + 16}},
		{name: "little-endian versions", src: littleEndian, want: small, declared: true, seams: []int{16}},
	}
}

func TestSnappyReads(t *testing.T) { testDialects(t, Snappy, snappyDialects(t)) }

func TestSnappyRefuses(t *testing.T) {
	// "ab", a copy from two back, and a copy from offset 0: S2's "as before".
	repeat := []byte("\x0a\x04ab\x01\x02\x01\x00")
	if _, err := s2.Decode(nil, repeat); err != nil {
		t.Fatalf("not valid S2: %v", err)
	}
	var framed bytes.Buffer
	stream(t, snappy.NewBufferedWriter(&framed), text(100))

	testRefusals(t, Snappy, map[string][]byte{
		"S2 raw":                    repeat,
		"S2 in a chunk":             slices.Concat(javaHeader, xerialChunk(repeat)),
		"snappy's own framing":      framed.Bytes(),
		"impossible size":           []byte("\xff\xff\xff\xff\x07\x04hi"),
		"negative chunk length":     slices.Concat(javaHeader, []byte("\xff\xff\xff\xff\x00")),
		"copy from the chunk prior": slices.Concat(xerial(t, []byte("ab")), xerialChunk([]byte("\x04\x01\x02"))),
	})
}

func TestSnappyWritesXerial(t *testing.T) {
	want := text(100_000)
	rest, ok := bytes.CutPrefix(compress(t, Snappy, want, Options{}), javaHeader)
	if !ok {
		t.Fatalf("header is % x", rest[:16])
	}
	for part := range slices.Chunk(want, 32<<10) {
		end := 4 + binary.BigEndian.Uint32(rest)
		if got, err := snappy.DecodeStrict(nil, rest[4:end]); err != nil || !bytes.Equal(got, part) {
			t.Fatalf("chunk holds %d bytes, %v; want the next %d", len(got), err, len(part))
		}
		rest = rest[end:]
	}
	if len(rest) != 0 {
		t.Errorf("%d bytes follow the last chunk", len(rest))
	}
}

func FuzzSnappy(f *testing.F) {
	fuzzDecoder(f, Snappy, snappyDialects(f), func(src []byte) ([]byte, error) {
		switch {
		case !bytes.HasPrefix(src, javaHeader[:8]):
			return s2.Decode(nil, src)
		case len(src) == len(javaHeader) || bytes.Count(src, javaHeader[:8]) > 1:
			return nil, errors.ErrUnsupported
		default:
			return libxerial.Decode(src)
		}
	})
}
