package codec

import (
	"bytes"
	"runtime"
	"slices"
	"testing"
)

// held returns the heap that a context keeps once use has run.
func held(use func(*Context)) int {
	live := func() int {
		var m runtime.MemStats
		runtime.GC()
		runtime.GC() // a pool's contents outlive one collection
		runtime.ReadMemStats(&m)
		return int(m.HeapAlloc)
	}
	x := new(Context)
	use(x)
	with := live()
	*x = Context{}
	defer runtime.KeepAlive(x)
	return with - live()
}

func TestAContextHoldsNoMoreThanItsCost(t *testing.T) {
	const noiseInTheHeap = 8 << 10
	inputs := [][]byte{noise(128 << 10), slices.Concat(text(140_000), noise(70_000), make([]byte, 2<<20))}
	for _, c := range All() {
		check := func(what string, level int, cost Cost, use func(*Context, []byte) ([]byte, error)) {
			got := held(func(x *Context) {
				for _, src := range inputs {
					if _, err := use(x, src); err != nil {
						t.Fatal(err)
					}
				}
			})
			t.Logf("%v %s %d: %d KiB", c, what, level, got>>10)
			if got > cost.ContextBytes()+noiseInTheHeap {
				t.Errorf("%v %s %d holds %d bytes, and the table says %d", c, what, level, got, cost.ContextBytes())
			}
		}
		for i := range table[c].encoders {
			level := table[c].encoders[i].upTo
			check("encoder", level, c.CompressCost(level), func(x *Context, src []byte) ([]byte, error) {
				return x.Compress(c, nil, src, Options{Level: level})
			})
		}
		check("decoder", 0, c.DecompressCost(), func(x *Context, src []byte) ([]byte, error) {
			return x.DecompressAsKafka(c, nil, compress(t, c, src, Options{}), len(src), 2)
		})
	}
}

func TestAContextWritesTheSameWhateverItDidBefore(t *testing.T) {
	src := text(20_000)
	var x Context
	for _, c := range All() {
		for level := -1; level <= 22; level++ {
			if c.CheckLevel(level) != nil {
				continue
			}
			got, err := x.Compress(c, nil, src, Options{Level: level})
			want, _ := new(Context).Compress(c, nil, src, Options{Level: level})
			if err != nil || !bytes.Equal(got, want) {
				t.Errorf("%v level %d: %d bytes and %v, but %d in a fresh context", c, level, len(got), err, len(want))
			}
		}
		if got, err := x.DecompressAsKafka(c, nil, compress(t, c, src, Options{}), len(src), 2); err != nil || !bytes.Equal(got, src) {
			t.Errorf("%v: %d bytes and %v", c, len(got), err)
		}
	}
}
