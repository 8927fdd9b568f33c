package proxy

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"testing"
)

// sliced gives its bytes in pieces of any size.
type sliced struct {
	rest  []byte
	rng   *rand.Rand
	first [1]byte
}

func (s *sliced) Read(p []byte) (int, error) {
	if len(s.rest) == 0 {
		return 0, io.EOF
	}
	n := copy(p[:min(len(p), 1+s.rng.IntN(1<<s.rng.IntN(17)))], s.rest)
	s.rest = s.rest[n:]
	return n, nil
}

func (s *sliced) await() (*windowBuffer, int, error) { return awaitByByte(s, &s.first) }

func TestAWindowGivesEveryByteOnceHoweverItIsRead(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 50 {
		want := make([]byte, rng.IntN(1<<20))
		for i := range want {
			want[i] = byte(rng.Uint32())
		}
		w := &window{source: &sliced{rest: want, rng: rng}}
		for err := error(nil); !errors.Is(err, io.EOF) || len(want) > 0; {
			var got []byte
			n, consumed := 1+rng.IntN(1<<rng.IntN(17)), 0
			switch rng.IntN(4) {
			case 0:
				err = w.Await()
			case 1:
				n = min(n, w.Size())
				if got, err = w.Peek(n); len(got) != min(n, len(want)) {
					t.Fatalf("Peek(%d) gave %d of %d bytes", n, len(got), len(want))
				}
			case 2:
				if consumed, err = w.Discard(n); consumed != min(n, len(want)) {
					t.Fatalf("Discard(%d) took %d of %d bytes", n, consumed, len(want))
				}
			default:
				got = make([]byte, n)
				consumed, err = w.Read(got)
				got = got[:consumed]
			}
			if !bytes.HasPrefix(want, got) {
				t.Fatalf("wrong bytes, %d before the end", len(want))
			}
			want = want[consumed:]
		}
		if _ = w.Await(); w.buf != nil {
			t.Fatal("an idle window holds a buffer")
		}
	}
}
