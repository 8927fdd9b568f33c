package codec

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"testing"

	"github.com/klauspost/compress/zstd"
)

// zstdStream writes as the Java client does, with no content size.
func zstdStream(t testing.TB, parts ...[]byte) []byte {
	return zstdStreamWith(t, zstd.WithEncoderCRC(false), parts...)
}

func zstdStreamWith(t testing.TB, option zstd.EOption, parts ...[]byte) []byte {
	var buf bytes.Buffer
	w, err := zstd.NewWriter(&buf, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(2<<20), option)
	if err != nil {
		t.Fatal(err)
	}
	if len(parts) == 1 && len(parts[0]) > 0 {
		// Unflushed, the library would see all the content and declare its size.
		parts = [][]byte{parts[0][:1], parts[0][1:]}
	}
	stream(t, w, parts...)
	return buf.Bytes()
}

const (
	zstdMagic     = "\x28\xb5\x2f\xfd"
	zstdLastHello = "\x29\x00\x00hello" // a last, raw block
	zstdSkippable = "\x53\x2a\x4d\x18\x03\x00\x00\x00abc"
)

func zstdDialects(t testing.TB) []dialect {
	small, large, hello := text(1500), text(300_000), []byte("hello")
	streamed, sized := zstdStream(t, small), compress(t, Zstd, small, Options{})
	twice, skip := slices.Concat(small, small), []byte(zstdSkippable)
	return []dialect{
		{name: "empty", src: []byte(zstdMagic + "\x20\x00\x01\x00\x00"), declared: true},
		{name: "sized", src: sized, want: small, declared: true},
		{name: "streamed", src: streamed, want: small},
		{name: "streamed large", src: zstdStream(t, large), want: large},
		{name: "empty last block", src: zstdStream(t, small, nil), want: small},
		{name: "checksum", src: zstdStreamWith(t, zstd.WithEncoderCRC(true), small), want: small},
		{name: "1 KiB window", src: zstdStreamWith(t, zstd.WithWindowSize(1<<10), text(4000)), want: text(4000)},
		{name: "64 KiB window", src: zstdStreamWith(t, zstd.WithWindowSize(64<<10), large), want: large},
		{name: "2 GiB window", src: []byte(zstdMagic + "\x00\xa8" + zstdLastHello), want: hello, declared: true},
		{name: "2 GiB window, compressed", src: with(streamed, 5, 0xa8), want: small},
		{name: "repeated byte", src: []byte(zstdMagic + "\x00\x00\x23\x03\x00x"), want: bytes.Repeat([]byte("x"), 100), declared: true},
		{name: "two sized frames", src: slices.Concat(sized, sized), want: twice, declared: true, seams: []int{len(sized)}},
		{name: "sized then streamed", src: slices.Concat(sized, streamed), want: twice, seams: []int{len(sized)}},
		{name: "skippable frames", src: slices.Concat(skip, sized, skip), want: small, declared: true, seams: []int{len(skip), len(skip) + len(sized)}},
	}
}

func TestZstdReads(t *testing.T) { testDialects(t, Zstd, zstdDialects(t)) }

func TestZstdRefuses(t *testing.T) {
	summed := zstdStreamWith(t, zstd.WithEncoderCRC(true), text(1500))
	testRefusals(t, Zstd, map[string][]byte{
		"wrong checksum":  with(summed, -1, ^summed[len(summed)-1]),
		"size too small":  []byte(zstdMagic + "\x20\x04" + zstdLastHello),
		"size too large":  []byte(zstdMagic + "\x20\x06" + zstdLastHello),
		"size impossible": []byte(zstdMagic + "\xa0\x00\x00\x00\x40" + zstdLastHello),
		"dictionary":      []byte(zstdMagic + "\x21\x07\x05" + zstdLastHello),
		"4 GiB window":    []byte(zstdMagic + "\x00\xb0" + zstdLastHello),
		"reserved block":  []byte(zstdMagic + "\x00\x00\x07\x00\x00"),
	})
}

func TestZstdLargeWindowCostsNothing(t *testing.T) {
	src, dst := with(zstdStream(t, text(1500)), 5, 0xa8), make([]byte, 0, 1500)
	var err error
	if cost := allocated(func() { _, err = Zstd.Decompress(dst, src, cap(dst)) }); err != nil || cost > 1<<20 {
		t.Errorf("got %v after allocating %d bytes", err, cost)
	}
}

func zstdStreamRead(src []byte) ([]byte, error) {
	r, err := zstd.NewReader(bytes.NewReader(src), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(8<<20))
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(r)
}

func TestZstdWritesOneSizedFrame(t *testing.T) {
	for _, n := range []int{0, 1, 200, 255, 256, 1024, 1025, 70_000, 9 << 20} {
		want := text(n)
		frame := compress(t, Zstd, want, Options{})
		var h zstd.Header
		if err := h.Decode(frame); err != nil || !h.HasFCS || h.FrameContentSize != uint64(n) {
			t.Errorf("%d bytes: header is %+v, %v", n, h, err)
		}
		if got, err := zstdStreamRead(frame); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%d bytes: read %d within a window of 8 MiB, %v", n, len(got), err)
		}
	}
}

func FuzzZstd(f *testing.F) {
	fuzzDecoder(f, Zstd, zstdDialects(f), func(src []byte) ([]byte, error) {
		out, err := zstdStreamRead(src)
		if errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded) {
			return nil, errors.ErrUnsupported
		}
		return out, err
	})
}
