package codec

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"testing"

	"github.com/pierrec/lz4/v4"
)

// lz4Stream writes as Go clients do: 4 MiB blocks and a content checksum.
func lz4Stream(t testing.TB, parts ...[]byte) []byte { return lz4StreamWith(t, nil, parts...) }

func lz4StreamWith(t testing.TB, options []lz4.Option, parts ...[]byte) []byte {
	var buf bytes.Buffer
	w := lz4.NewWriter(&buf)
	if err := w.Apply(options...); err != nil {
		t.Fatal(err)
	}
	stream(t, w, parts...)
	return buf.Bytes()
}

// lz4ByHand frames compressed blocks under a descriptor.
func lz4ByHand(descriptor string, blocks ...string) []byte {
	b := append([]byte("\x04\x22\x4d\x18"+descriptor), byte(xxh32([]byte(descriptor))>>8))
	for _, block := range blocks {
		b = append(binary.LittleEndian.AppendUint32(b, uint32(len(block))), block...)
	}
	return append(b, 0, 0, 0, 0)
}

// lz4Linked compresses each block against all the content before it.
func lz4Linked(t testing.TB, content []byte, blockSize int) []byte {
	var blocks []string
	for at := 0; at < len(content); at += blockSize {
		out := make([]byte, lz4.CompressBlockBound(blockSize))
		n, err := lz4.CompressBlockWithDict(content[at:min(at+blockSize, len(content))], out, content[:at])
		if err != nil {
			t.Fatal(err)
		}
		blocks = append(blocks, string(out[:n]))
	}
	return lz4ByHand("\x40\x40", blocks...)
}

const (
	lz4Literals  = "\x80abcdefgh"
	lz4LooksBack = "\x04\x08\x00" + "\x5012345" // eight bytes from eight back, then literals
)

func lz4Dialects(t testing.TB) []dialect {
	small, large, huge := text(1500), text(300_000), text(4<<20+1000)
	plain := []lz4.Option{lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false)}
	java, golang := lz4StreamWith(t, plain, small), lz4Stream(t, small)
	sized := lz4StreamWith(t, []lz4.Option{lz4.SizeOption(1500), lz4.BlockChecksumOption(true)}, small[:700], small[700:])
	zeros := make([]byte, 1<<20)
	return []dialect{
		{name: "empty", src: lz4Stream(t), declared: true},
		{name: "empty stored block", src: slices.Concat(java[:7], []byte{0, 0, 0, 0x80}, java[7:]), want: small},
		{name: "plain", src: java, want: small},
		{name: "plain large", src: lz4StreamWith(t, plain, large), want: large},
		{name: "legacy header checksum", src: with(java, 6, 0x1a), want: small},
		{name: "content checksum", src: golang, want: small},
		{name: "4 MiB blocks", src: lz4Stream(t, huge), want: huge},
		{name: "highest ratio", src: lz4StreamWith(t, []lz4.Option{lz4.SizeOption(1 << 20)}, zeros), want: zeros, declared: true},
		{name: "size and block checksums", src: sized, want: small, declared: true},
		{name: "size and legacy checksum", src: with(sized, 14, byte(xxh32(sized[:14])>>8)), want: small, declared: true},
		{name: "stored", src: lz4Stream(t, noise(500)), want: noise(500), declared: true},
		{name: "linked by hand", src: lz4ByHand("\x40\x40", lz4Literals, lz4LooksBack), want: []byte("abcdefghabcdefgh12345")},
		{name: "linked small", src: lz4Linked(t, small, 400), want: small},
		{name: "linked large", src: lz4Linked(t, large, 64<<10), want: large},
		{name: "two frames", src: slices.Concat(java, golang), want: slices.Concat(small, small), seams: []int{len(java)}},
	}
}

func TestLZ4Reads(t *testing.T) { testDialects(t, LZ4, lz4Dialects(t)) }

func TestLZ4Refuses(t *testing.T) {
	summed := lz4Stream(t, text(1500))
	blockSummed := lz4StreamWith(t, []lz4.Option{lz4.BlockChecksumOption(true), lz4.ChecksumOption(false)}, text(1500))
	overlong := "\x1fa\x01\x00" + string(bytes.Repeat([]byte{255}, 300)) + "\x00\x5012345"
	testRefusals(t, LZ4, map[string][]byte{
		"wrong header checksum":       with(lz4ByHand("\x60\x40", lz4Literals), 6, 0),
		"wrong block checksum":        with(blockSummed, -5, ^blockSummed[len(blockSummed)-5]),
		"wrong content checksum":      with(summed, -1, ^summed[len(summed)-1]),
		"size too small":              lz4ByHand("\x68\x40\x07\x00\x00\x00\x00\x00\x00\x00", lz4Literals),
		"size impossible":             lz4ByHand("\x68\x40\xff\xff\xff\xff\xff\xff\xff\xff", lz4Literals),
		"unknown version":             lz4ByHand("\xa0\x40", lz4Literals),
		"reserved flag":               lz4ByHand("\x62\x40", lz4Literals),
		"unknown block size":          lz4ByHand("\x60\x30", lz4Literals),
		"dictionary":                  lz4ByHand("\x61\x40\x01\x00\x00\x00", lz4Literals),
		"link in independent blocks":  lz4ByHand("\x60\x40", lz4Literals, lz4LooksBack),
		"link before the first block": lz4ByHand("\x40\x40", lz4LooksBack),
		"link to the frame before":    slices.Concat(lz4ByHand("\x40\x40", lz4Literals), lz4ByHand("\x40\x40", lz4LooksBack)),
		"block ends in its literals":  lz4ByHand("\x60\x40", lz4Literals[:5]),
		"block ends in a length":      lz4ByHand("\x60\x40", "\xf0\xff"),
		"content over the block size": lz4ByHand("\x60\x40", overlong),
		"data over the block size":    lz4ByHand("\x60\x40", string(noise(64<<10+1))),
		"the old file format":         lz4StreamWith(t, []lz4.Option{lz4.LegacyOption(true)}, text(1500)),
	})
}

func TestLZ4WritesThePlainestFrame(t *testing.T) {
	for _, want := range [][]byte{nil, slices.Concat(text(1<<20), noise(100_000))} {
		frame := compress(t, LZ4, want, Options{})
		if !bytes.HasPrefix(frame, []byte{0x04, 0x22, 0x4d, 0x18, 0x60, 0x40, 0x82}) {
			t.Fatalf("header is % x", frame[:7])
		}
		if got, err := io.ReadAll(lz4.NewReader(bytes.NewReader(frame))); err != nil || !bytes.Equal(got, want) {
			t.Errorf("the library read %d of %d bytes, %v", len(got), len(want), err)
		}
		if legacy := compress(t, LZ4, want, Options{LegacyLZ4: true}); !bytes.Equal(legacy, with(frame, 6, 0x1a)) {
			t.Errorf("the legacy frame, which begins % x, should differ in its checksum alone", legacy[:7])
		}
	}
}

func TestXXH32MatchesTheLibrary(t *testing.T) {
	small := []lz4.Option{lz4.BlockSizeOption(lz4.Block64Kb)}
	for n := range 70 {
		frame := lz4StreamWith(t, small, noise(n))
		if got, want := xxh32(noise(n)), binary.LittleEndian.Uint32(frame[len(frame)-4:]); got != want {
			t.Errorf("%d bytes: got %08x, want %08x", n, got, want)
		}
	}
}

func FuzzLZ4(f *testing.F) {
	fuzzDecoder(f, LZ4, lz4Dialects(f), func(src []byte) ([]byte, error) {
		out, err := io.ReadAll(lz4.NewReader(bytes.NewReader(src)))
		if errors.Is(err, lz4.ErrInvalidHeaderChecksum) {
			return nil, errors.ErrUnsupported
		}
		return out, err
	})
}
