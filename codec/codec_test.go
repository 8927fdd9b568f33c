package codec

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"weak"
)

var (
	codecs      = []Codec{None, Gzip, Snappy, LZ4, Zstd}
	compressing = codecs[1:]
)

// levels has a level for each encoder that a codec has.
var levels = map[Codec][]int{
	None:   {0},
	Gzip:   {0, -1, 1, 2, 3, 4, 5, 7, 8, 9},
	Snappy: {0},
	LZ4:    {0, 1, 3, 10, 17},
	Zstd:   {0, -131072, 6, 10, 22},
}

// text returns n bytes that compress about as well as JSON events do.
func text(n int) []byte {
	r := rand.New(rand.NewPCG(1, 1))
	events := []string{"view", "click", "add_to_cart", "checkout"}
	b := make([]byte, 0, n+128)
	for len(b) < n {
		b = fmt.Appendf(b, `{"user":%d,"event":%q,"path":"/products/%d","ok":true}`, r.IntN(5000), events[r.IntN(len(events))], r.IntN(300))
	}
	return b[:n]
}

// noise returns n bytes that do not compress.
func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // never fails
	return b
}

// mixture returns n bytes in stretches of noise, runs and repeats.
func mixture(r *rand.Rand, n int) []byte {
	b := make([]byte, 0, n)
	for len(b) < n {
		stretch := min(n-len(b), 1+r.IntN(1<<r.IntN(14)))
		alphabet, back := 1<<r.IntN(9), r.IntN(len(b)+1)*r.IntN(2)
		for range stretch {
			if back > 0 {
				b = append(b, b[len(b)-back])
			} else {
				b = append(b, byte(r.IntN(alphabet)))
			}
		}
	}
	return b
}

func compress(t testing.TB, c Codec, src []byte, o Options) []byte {
	t.Helper()
	out, err := c.Compress(nil, src, o)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

// stream writes the parts through a library's stream writer, flushing between them.
func stream(t testing.TB, w interface {
	io.WriteCloser
	Flush() error
}, parts ...[]byte) {
	t.Helper()
	for i, part := range parts {
		_, err := w.Write(part)
		if err == nil && i < len(parts)-1 {
			err = w.Flush()
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
}

// with returns a copy of b in which byte i, counted from the end if negative, is v.
func with(b []byte, i int, v byte) []byte {
	b = bytes.Clone(b)
	b[(i+len(b))%len(b)] = v
	return b
}

// decompressIn calls Decompress with limit bytes to spare, and checks that it
// works in those bytes and touches no others.
func decompressIn(t testing.TB, c Codec, src []byte, limit int) ([]byte, error) {
	t.Helper()
	const before, after = "bytes that were there already", "bytes of someone else's, past the limit"
	buf := slices.Concat([]byte(before), make([]byte, limit), []byte(after))
	original := bytes.Clone(src)

	out, err := c.Decompress(buf[:len(before)], src, limit)
	switch {
	case &out[0] != &buf[0] || cap(out) != cap(buf):
		t.Fatalf("limit %d: dst was reallocated", limit)
	case !bytes.HasPrefix(out, []byte(before)) || !bytes.HasSuffix(buf, []byte(after)):
		t.Fatalf("limit %d: wrote outside the spare room", limit)
	case !bytes.Equal(src, original):
		t.Fatalf("limit %d: wrote to src", limit)
	case err != nil && len(out) != len(before):
		t.Fatalf("limit %d: got output with the error %v", limit, err)
	}
	return out[len(before):], err
}

// checkDecodes checks that src gives want exactly when the limit allows it.
func checkDecodes(t testing.TB, c Codec, src, want []byte) {
	t.Helper()
	n := len(want)
	for _, limit := range []int{0, n / 3, n - 17, n - 1, n, n + 1, n + 17, n + 200<<10} {
		checkLimit(t, c, src, want, max(limit, 0))
	}
	if got, err := c.Decompress(nil, src, math.MaxInt); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("%v into nil: got %d bytes, %v; want the %d put in", c, len(got), err, n)
	}
	if _, err := c.Decompress(nil, src, n-1); !errors.Is(err, ErrTooLarge) {
		t.Fatalf("%v into nil, one byte short: got %v, want ErrTooLarge", c, err)
	}
}

func checkLimit(t testing.TB, c Codec, src, want []byte, limit int) {
	t.Helper()
	got, err := decompressIn(t, c, src, limit)
	if limit < len(want) && !errors.Is(err, ErrTooLarge) {
		t.Fatalf("%v, %d bytes, limit %d: got %v, want ErrTooLarge", c, len(want), limit, err)
	}
	if limit >= len(want) && (err != nil || !bytes.Equal(got, want)) {
		t.Fatalf("%v, limit %d: got %d bytes, %v; want the %d put in", c, limit, len(got), err, len(want))
	}
}

func checkRefuses(t testing.TB, c Codec, src []byte) {
	t.Helper()
	if got, err := decompressIn(t, c, src, 8<<10); err == nil || errors.Is(err, ErrTooLarge) {
		t.Fatalf("input of %d bytes: got %d bytes, %v; want it called damaged", len(src), len(got), err)
	}
}

// A dialect is one way of writing some content.
type dialect struct {
	name      string
	src, want []byte
	declared  bool  // SizeHint is exact
	seams     []int // where a cut leaves a whole stream
}

func testDialects(t *testing.T, c Codec, dialects []dialect) {
	for _, d := range dialects {
		t.Run(d.name, func(t *testing.T) {
			checkDecodes(t, c, d.src, d.want)
			if hint := c.SizeHint(d.src); d.declared && hint != len(d.want) {
				t.Errorf("SizeHint = %d, want %d", hint, len(d.want))
			}
			if len(d.want) > 8<<10 {
				return // what follows is quadratic
			}
			for limit := range len(d.want) + 40 {
				checkLimit(t, c, d.src, d.want, limit)
			}
			for n := range d.src {
				if !slices.Contains(d.seams, n) {
					checkRefuses(t, c, d.src[:n])
				}
			}
			for n := 1; n <= 20; n++ {
				checkRefuses(t, c, slices.Concat(d.src, make([]byte, n)))
				checkRefuses(t, c, slices.Concat(d.src, noise(n)))
			}
		})
	}
}

func testRefusals(t *testing.T, c Codec, inputs map[string][]byte) {
	for name, src := range inputs {
		t.Run(name, func(t *testing.T) { checkRefuses(t, c, src) })
	}
}

// fuzzDecoder checks that whatever c accepts, it accepts under any sufficient
// limit and no other, and that the reference reader agrees, unless it answers
// errors.ErrUnsupported.
func fuzzDecoder(f *testing.F, c Codec, seeds []dialect, reference func(src []byte) ([]byte, error)) {
	for _, d := range seeds {
		if len(d.want) <= 8<<10 {
			f.Add(d.src)
		}
	}
	f.Fuzz(func(t *testing.T, src []byte) {
		if hint := c.SizeHint(src); hint < 0 || hint > len(src)*zstdBlockSize/4 {
			t.Fatalf("SizeHint = %d for %d bytes", hint, len(src))
		}
		got, err := decompressIn(t, c, src, 32<<10)
		if err != nil {
			return
		}
		for _, limit := range []int{len(got) / 2, max(len(got)-1, 0), len(got)} {
			checkLimit(t, c, src, got, limit)
		}
		if want, err := reference(src); !errors.Is(err, errors.ErrUnsupported) && (err != nil || !bytes.Equal(got, want)) {
			t.Fatalf("got %d bytes; the reference gives %d others, %v", len(got), len(want), err)
		}
	})
}

func TestParse(t *testing.T) {
	for _, c := range codecs {
		for _, name := range []string{c.String(), strings.ToUpper(c.String())} {
			if got, err := Parse(name); got != c || err != nil || !got.Valid() {
				t.Errorf("Parse(%q) = %v, %v", name, got, err)
			}
		}
	}
	const want = `unknown codec "zip": want one of none, gzip, snappy, lz4, zstd`
	if _, err := Parse("zip"); err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
}

func TestUnknownCodec(t *testing.T) {
	c := Zstd + 1
	if c.Valid() || c.String() != "codec 5" {
		t.Errorf("%v: Valid = %v", c, c.Valid())
	}
	if _, err := c.Compress(nil, text(10), Options{}); err == nil {
		t.Error("Compress took it")
	}
	checkRefuses(t, c, text(10))
}

func TestCheckLevel(t *testing.T) {
	for _, tt := range []struct {
		c               Codec
		min, max, usual int
		over            string
	}{
		{None, 0, 0, 0, "level 1 is not valid: none has no levels"},
		{Gzip, -1, 9, 6, "gzip level 10 is out of range: want 1 to 9, or -1"},
		{Snappy, 0, 0, 0, "level 1 is not valid: snappy has no levels"},
		{LZ4, 0, 17, 9, "lz4 level 18 is out of range: want 1 to 17"},
		{Zstd, -131072, 22, 3, "zstd level 23 is out of range: want -131072 to 22"},
	} {
		if err := errors.Join(tt.c.CheckLevel(tt.min), tt.c.CheckLevel(0), tt.c.CheckLevel(tt.max)); err != nil {
			t.Error(err)
		}
		if err := tt.c.CheckLevel(tt.max + 1); err == nil || err.Error() != tt.over {
			t.Errorf("got %v, want %s", err, tt.over)
		}
		if _, err := tt.c.Compress(nil, nil, Options{Level: tt.min - 1}); err == nil {
			t.Errorf("%v: Compress took level %d", tt.c, tt.min-1)
		}
		if got := tt.c.DefaultLevel(); got != tt.usual {
			t.Errorf("%v: DefaultLevel = %d, want %d", tt.c, got, tt.usual)
		}
	}
}

func TestLevelsReachTheEncoders(t *testing.T) {
	src := text(50_000)
	size := func(c Codec, level int) int { return len(compress(t, c, src, Options{Level: level})) }
	for _, tt := range []struct {
		c                  Codec
		same, weak, strong int
	}{
		{Gzip, -1, 1, 9},
		{LZ4, 9, 9, 8},
		{Zstd, 3, 1, 19},
	} {
		if a, b := size(tt.c, 0), size(tt.c, tt.same); a != b {
			t.Errorf("%v: %d bytes by default, %d at level %d", tt.c, a, b, tt.same)
		}
		if a, b := size(tt.c, tt.weak), size(tt.c, tt.strong); a <= b {
			t.Errorf("%v: %d bytes at level %d, %d at level %d", tt.c, a, tt.weak, b, tt.strong)
		}
	}
}

// checkRoundTrip compresses src into exactly MaxCompressedLen, and reads it back.
func checkRoundTrip(t *testing.T, c Codec, src []byte, o Options) {
	t.Helper()
	const before = "header"
	dst := append(make([]byte, 0, len(before)+c.MaxCompressedLen(len(src))), before...)
	out, err := c.Compress(dst, src, o)
	if err != nil || &out[0] != &dst[0] || !bytes.HasPrefix(out, []byte(before)) {
		t.Fatalf("%v %+v, %d bytes: did not append in place: %v", c, o, len(src), err)
	}
	checkDecodes(t, c, out[len(before):], src)
}

func TestRoundTripAtBlockEdges(t *testing.T) {
	for _, n := range []int{0, 1, 15, 16, 255, 256, 1024, 1025, 32 << 10, 32<<10 + 1, 64<<10 - 1, 64 << 10, 64<<10 + 1, 128 << 10, 128<<10 + 1, 1<<20 + 1} {
		for _, src := range [][]byte{text(n), noise(n), make([]byte, n)} {
			for _, c := range codecs {
				checkRoundTrip(t, c, src, Options{})
			}
		}
	}
}

func TestNoiseFitsAtEveryLevel(t *testing.T) {
	for _, c := range codecs {
		for _, level := range levels[c] {
			for _, n := range []int{0, 1, 100, 140_000} {
				checkRoundTrip(t, c, noise(n), Options{Level: level})
			}
		}
	}
}

func TestRoundTripProperty(t *testing.T) {
	for seed := range uint64(40) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			r := rand.New(rand.NewPCG(seed, 0))
			src := mixture(r, r.IntN(1<<r.IntN(20)))
			for _, c := range compressing {
				o := Options{Level: levels[c][r.IntN(len(levels[c]))], LegacyLZ4: r.IntN(2) == 0}
				checkRoundTrip(t, c, src, o)
			}
		})
	}
}

func TestConcurrentCalls(t *testing.T) {
	var wg sync.WaitGroup
	for i := range 8 {
		wg.Go(func() {
			src := text(1000 * (i + 1))
			for range 10 {
				for _, c := range compressing {
					packed, err1 := c.Compress(nil, src, Options{})
					got, err2 := c.Decompress(nil, packed, len(src))
					if err := errors.Join(err1, err2); err != nil || !bytes.Equal(got, src) {
						t.Errorf("%v: content changed: %v", c, err)
					}
				}
			}
		})
	}
	wg.Wait()
}

// allocated returns the bytes that f allocates.
func allocated(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestBombCostsOnlyAContext(t *testing.T) {
	zeros := make([]byte, 4<<20)
	for _, c := range compressing {
		for name, src := range map[string][]byte{
			"declared": compress(t, c, zeros, Options{}),
			"streamed": map[Codec]func(testing.TB, ...[]byte) []byte{
				Gzip: stdGzip, Snappy: xerial, LZ4: lz4Stream, Zstd: zstdStream,
			}[c](t, zeros),
		} {
			dst := make([]byte, 0, 200<<10)
			var err error
			cost := allocated(func() { _, err = c.Decompress(dst, src, cap(dst)) })
			if !errors.Is(err, ErrTooLarge) || cost > 1<<20 {
				t.Errorf("%v, %s: got %v after allocating %d bytes", c, name, err, cost)
			}
		}
	}
}

func TestSizeHintIsEnoughAndModest(t *testing.T) {
	for _, n := range []int{100, 16 << 10, 200 << 10, 1 << 20} {
		content := text(n)
		for c, src := range map[Codec][]byte{LZ4: lz4Stream(t, content), Zstd: zstdStream(t, content)} {
			if hint := c.SizeHint(src); hint < n || hint > 5*n+minGuess {
				t.Errorf("%v: SizeHint = %d for %d bytes", c, hint, n)
			}
		}
	}
}

func TestSteadyStateDoesNotAllocate(t *testing.T) {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return // the race detector makes sync.Pool drop items at random
	}
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // as does a collection
	for _, n := range []int{100, 200 << 10} {
		src := text(n)
		for _, c := range codecs {
			packed, out := make([]byte, 0, c.MaxCompressedLen(n)), make([]byte, 0, n)
			allocs := testing.AllocsPerRun(10, func() {
				packed, _ = c.Compress(packed[:0], src, Options{})
				c.SizeHint(packed)
				out, _ = c.Decompress(out[:0], packed, n)
			})
			if allocs != 0 || !bytes.Equal(out, src) {
				t.Errorf("%v, %d bytes: %v allocations, %d bytes back", c, n, allocs, len(out))
			}
		}
	}
}

func TestPoolsDoNotPinBuffers(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	for _, c := range compressing {
		for _, level := range levels[c] {
			for _, src := range [][]byte{text(5000), noise(5000), text(140_000)} {
				src, size := bytes.Clone(src), len(src)
				packed := compress(t, c, src, Options{Level: level})
				short, _ := c.Decompress(make([]byte, 1, len(src)), packed, len(src)-1)
				out, err := c.Decompress(nil, packed, len(src))
				if err != nil {
					t.Fatal(err)
				}
				buffers := map[string]weak.Pointer[byte]{
					"input": weak.Make(&src[0]), "compressed": weak.Make(&packed[0]),
					"short": weak.Make(&short[0]), "output": weak.Make(&out[0]),
				}
				runtime.GC() // a pool's contents outlive one collection
				for name, p := range buffers {
					if p.Value() != nil {
						t.Errorf("%v level %d, %d bytes: the %s buffer is still held", c, level, size, name)
					}
				}
			}
		}
	}
}

func BenchmarkCompress(b *testing.B) {
	benchmark(b, func(c Codec, buf, content, _ []byte) ([]byte, error) { return c.Compress(buf, content, Options{}) })
}

func BenchmarkDecompress(b *testing.B) {
	benchmark(b, func(c Codec, buf, content, packed []byte) ([]byte, error) {
		return c.Decompress(buf, packed, len(content))
	})
}

func benchmark(b *testing.B, op func(c Codec, buf, content, packed []byte) ([]byte, error)) {
	for _, c := range compressing {
		for _, n := range []int{200, 16 << 10, 256 << 10} {
			b.Run(fmt.Sprintf("%v/%d", c, n), func(b *testing.B) {
				content := text(n)
				packed := compress(b, c, content, Options{})
				buf := make([]byte, 0, c.MaxCompressedLen(n))
				b.SetBytes(int64(n))
				b.ReportAllocs()
				for b.Loop() {
					if _, err := op(c, buf, content, packed); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
