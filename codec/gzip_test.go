package codec

import (
	"bytes"
	"compress/gzip"
	"io"
	"slices"
	"testing"
)

func stdGzip(t testing.TB, parts ...[]byte) []byte {
	var buf bytes.Buffer
	stream(t, gzip.NewWriter(&buf), parts...)
	return buf.Bytes()
}

func gzipDialects(t testing.TB) []dialect {
	small, large := text(1500), text(300_000)
	member, empty := stdGzip(t, small), stdGzip(t)

	var named bytes.Buffer
	w := gzip.NewWriter(&named)
	w.Header = gzip.Header{Name: "batch", Comment: "comment", Extra: []byte("extra")}
	stream(t, w, small)

	return []dialect{
		{name: "empty", src: empty, declared: true},
		{name: "small", src: member, want: small, declared: true},
		{name: "large", src: stdGzip(t, large), want: large, declared: true},
		{name: "stored", src: stdGzip(t, noise(500)), want: noise(500), declared: true},
		{name: "flushed", src: stdGzip(t, small[:700], small[700:]), want: small, declared: true},
		{name: "header fields", src: named.Bytes(), want: small, declared: true},
		{name: "two members", src: slices.Concat(member, member), want: slices.Concat(small, small), seams: []int{len(member)}},
		{name: "empty members", src: slices.Concat(empty, member, empty), want: small, seams: []int{len(empty), len(empty) + len(member)}},
	}
}

func TestGzipReads(t *testing.T) { testDialects(t, Gzip, gzipDialects(t)) }

func TestGzipRefuses(t *testing.T) {
	good := stdGzip(t, text(1500))
	testRefusals(t, Gzip, map[string][]byte{
		"wrong checksum":    with(good, -8, ^good[len(good)-8]),
		"wrong size":        with(good, -1, 0x7f),
		"bare deflate":      good[10 : len(good)-8],
		"second member cut": slices.Concat(good, good[:10]),
	})
}

func TestGzipSizeHintIsClamped(t *testing.T) {
	src := with(stdGzip(t, text(10)), -1, 0x7f)
	if hint := Gzip.SizeHint(src); hint > len(src)*gzipMaxRatio {
		t.Errorf("SizeHint = %d for %d bytes", hint, len(src))
	}
}

func TestGzipWritesOneMember(t *testing.T) {
	for _, want := range [][]byte{nil, text(300_000)} {
		in := bytes.NewReader(compress(t, Gzip, want, Options{}))
		r, err := gzip.NewReader(in)
		if err != nil {
			t.Fatal(err)
		}
		r.Multistream(false)
		if got, err := io.ReadAll(r); err != nil || !bytes.Equal(got, want) || in.Len() != 0 {
			t.Errorf("got %d of %d bytes, %v, with %d unread", len(got), len(want), err, in.Len())
		}
	}
}

func FuzzGzip(f *testing.F) {
	fuzzDecoder(f, Gzip, gzipDialects(f), func(src []byte) ([]byte, error) {
		r, err := gzip.NewReader(bytes.NewReader(src))
		if err != nil {
			return nil, err
		}
		return io.ReadAll(r)
	})
}
