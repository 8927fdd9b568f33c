package transcode

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	fastgzip "github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

var (
	decoder, _ = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
	// One Transcoder serves all, so that what one stream leaves in it meets the next.
	shared Transcoder
)

// inflate is by the standard library, and takes only a single member.
func inflate(src []byte) ([]byte, error) {
	in := bytes.NewReader(src)
	r, err := gzip.NewReader(in)
	if err != nil {
		return nil, err
	}
	r.Multistream(false)
	content, err := io.ReadAll(r)
	if err == nil && in.Len() > 0 {
		err = errors.New("bytes follow the member")
	}
	return content, err
}

// agree holds the transcoder to the libraries, and reports whether it took src.
func agree(t testing.TB, src []byte) bool {
	t.Helper()
	size := ContentLen(src)
	if size > 4<<20 {
		return false
	}
	want, refusal := inflate(src)
	dst := append(make([]byte, 0, 1+MaxFrameLen(size)), '!')
	got, err := shared.GzipToZstd(dst, make([]byte, 0, size+Slack), src)
	if err != nil {
		if refusal == nil && size > 0 {
			t.Fatalf("declined a sound stream of %d bytes", size)
		}
		return false
	}
	if refusal != nil {
		t.Fatalf("took a stream that the library refuses: %v", refusal)
	}
	var header zstd.Header
	decoded, err := decoder.DecodeAll(got.Frame[1:], nil)
	switch {
	case errors.Join(err, header.Decode(got.Frame[1:])) != nil:
		t.Fatalf("the frame for %d bytes cannot be read: %v", size, err)
	case !bytes.Equal(decoded, want) || !bytes.Equal(got.Content, want):
		t.Fatalf("%d bytes came out as others", size)
	case !header.HasCheckSum || header.FrameContentSize != uint64(size):
		t.Fatalf("the header is %+v", header)
	case &got.Frame[0] != &dst[0] || got.Frame[0] != '!':
		t.Fatalf("%d bytes outgrew their buffer", size)
	}
	return true
}

// content mixes stretches of the kinds that take the coder down its different ways.
func content(rng *rand.Rand, size int) []byte {
	var b []byte
	for len(b) < size {
		n := 1 + rng.IntN(1<<rng.IntN(18))
		switch alphabet := 1 + rng.IntN(1<<rng.IntN(9)); rng.IntN(6) {
		case 0: // evenly, down to a single byte over and over
			for range n {
				b = append(b, byte(rng.IntN(alphabet)))
			}
		case 1: // so unevenly that the rarest would want a code of over 11 bits
			for range n {
				b = append(b, byte(int(rng.ExpFloat64()*float64(1+alphabet%8))*alphabet))
			}
		case 2: // one long match
			for back := 1 + rng.IntN(min(len(b), 1<<rng.IntN(16))+1); n > 0 && back <= len(b); n-- {
				b = append(b, b[len(b)-back])
			}
		case 3: // short matches at a few distances, with hardly a literal between
			distances := []int{1 + rng.IntN(500), 1 + rng.IntN(5000), 1 + rng.IntN(30000), 1 + rng.IntN(10)}
			for end := len(b) + n; len(b) < end; {
				for back, i := distances[rng.IntN(4)], 3+rng.IntN(alphabet); i > 0 && back <= len(b); i-- {
					b = append(b, b[len(b)-back])
				}
				if rng.IntN(3) == 0 {
					b = append(b, byte(rng.Uint32()))
				}
			}
		default:
			for end := len(b) + n; len(b) < end; {
				b = fmt.Appendf(b, `{"order":%d,"état":"%c","weight":%d}`, len(b), 'a'+rng.IntN(4), rng.IntN(alphabet))
			}
		}
	}
	return b[:size]
}

// compress flushes now and then, which makes small and empty blocks.
func compress(rng *rand.Rand, b []byte) []byte {
	var out bytes.Buffer
	var w interface {
		io.WriteCloser
		Flush() error
	}
	if level := rng.IntN(12) - 2; rng.IntN(2) == 0 {
		w, _ = gzip.NewWriterLevel(&out, level)
	} else {
		w, _ = fastgzip.NewWriterLevel(&out, level)
	}
	for flushes := rng.IntN(3) == 0; flushes && len(b) > 0; {
		n, _ := w.Write(b[:min(len(b), rng.IntN(1<<rng.IntN(18)))])
		b, _ = b[n:], w.Flush()
	}
	_, _ = w.Write(b)
	_ = w.Close()
	return out.Bytes()
}

func TestEverySoundStreamIsTranscoded(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	sizes := []int{1, 2, 3, 255, 256, 257, maxBlock - maxMatch, maxBlock - maxMatch + 1, maxBlock, maxBlock + 1, 2 * (maxBlock - maxMatch), 1 << 20}
	for range 600 {
		sizes = append(sizes, 1+rng.IntN(1<<(6+rng.IntN(13))))
	}
	for _, size := range sizes {
		if !agree(t, compress(rng, content(rng, size))) {
			t.Fatalf("%d bytes were declined", size)
		}
	}
}

func TestDamageIsDeclined(t *testing.T) {
	rng := rand.New(rand.NewPCG(2, 2))
	for range 100 {
		src := compress(rng, content(rng, 1+rng.IntN(3000)))
		for range 100 {
			damaged := bytes.Clone(src)
			damaged[rng.IntN(len(src))] ^= 1 << rng.IntN(8)
			agree(t, damaged)
			agree(t, resealed(damaged[gzipHeaderLen:len(src)-gzipTrailerLen]))
		}
		cut := gzipHeaderLen + rng.IntN(len(src)-gzipHeaderLen-gzipTrailerLen)
		for name, other := range map[string][]byte{
			"cut": slices.Concat(src[:cut], src[len(src)-gzipTrailerLen:]), "two members": slices.Concat(src, src), "trailer twice": slices.Concat(src, src[len(src)-gzipTrailerLen:]),
		} {
			if agree(t, other) {
				t.Fatalf("%s: taken", name)
			}
		}
	}
}

// resealed frames a deflate stream with the checksum of whatever comes of it, so that only its own faults count.
func resealed(deflate []byte) []byte {
	src := slices.Concat([]byte(gzipStart), make([]byte, gzipHeaderLen-len(gzipStart)), deflate)
	content, _ := inflate(src)
	return le.AppendUint32(le.AppendUint32(src, crc32.ChecksumIEEE(content)), uint32(len(content)))
}

func TestItDoesNotAllocate(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 3))
	src, dst, raw := compress(rng, content(rng, 200_000)), make([]byte, 0, 300_000), make([]byte, 0, 300_000)
	if n := testing.AllocsPerRun(3, func() { _, _ = shared.GzipToZstd(dst, raw, src) }); n > 0 {
		t.Errorf("%v allocations", n)
	}
}

// FuzzDeflate is for the reader: any bytes are a deflate stream.
func FuzzDeflate(f *testing.F) {
	rng := rand.New(rand.NewPCG(4, 4))
	for range 40 {
		src := compress(rng, content(rng, 1+rng.IntN(2000)))
		f.Add(src[gzipHeaderLen : len(src)-gzipTrailerLen])
	}
	f.Fuzz(func(t *testing.T, deflate []byte) { agree(t, resealed(deflate)) })
}

// FuzzContent is for the writer: any bytes are content, or the seed of more.
func FuzzContent(f *testing.F) {
	f.Add([]byte("a few words, and a few more"), uint64(1), uint16(0))
	f.Add([]byte{}, uint64(2), uint16(20_000))
	f.Fuzz(func(t *testing.T, start []byte, seed uint64, more uint16) {
		rng := rand.New(rand.NewPCG(seed, 0))
		agree(t, compress(rng, append(slices.Clip(start), content(rng, 3*int(more))...)))
	})
}
