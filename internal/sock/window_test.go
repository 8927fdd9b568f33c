package sock

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"testing"

	"kproxy/internal/batchtest"
)

// trickle sends data in pieces of any size, and then hangs up.
func trickle(peer net.Conn, rng *rand.Rand, data []byte) {
	for len(data) > 0 {
		n, err := peer.Write(data[:min(len(data), 1+rng.IntN(1<<rng.IntN(17)))])
		if data = data[n:]; err != nil {
			break
		}
	}
	_ = peer.Close()
}

func TestAWindowGivesEveryByteOnceHoweverItIsRead(t *testing.T) {
	eachTransport(t, func(t *testing.T, connect connector) {
		rng := rand.New(rand.NewPCG(1, 2))
		noise, wide := batchtest.Noise(rng, 1<<20), NewWideWindows(wideBytes)
		var sending sync.WaitGroup
		t.Cleanup(sending.Wait)
		for seed := range uint64(50) {
			data := noise[rng.IntN(len(noise)):]
			c, peer := connect(Options{Wide: wide})
			sending.Go(func() { trickle(peer, rand.New(rand.NewPCG(seed, 3)), data) })
			readAnyhow(t, c, rand.New(rand.NewPCG(seed, 4)), data)
			if _ = c.Await(); c.window != nil || wide.free.Load() != 1 {
				t.Fatal("an idle window holds a buffer")
			}
			c.Close()
		}
	})
}

func readAnyhow(t *testing.T, c *Conn, rng *rand.Rand, want []byte) {
	t.Helper()
	for err := error(nil); !errors.Is(err, io.EOF) || len(want) > 0; {
		var got []byte
		n, consumed := 1+rng.IntN(1<<rng.IntN(17)), 0
		switch rng.IntN(6) {
		case 0:
			err = c.Await()
		case 1:
			n = min(n, WindowBytes)
			if got, err = c.Peek(n); len(got) != min(n, len(want)) {
				t.Fatalf("Peek(%d) gave %d of %d bytes", n, len(got), len(want))
			}
		case 2:
			consumed = min(n, c.Buffered())
			got = c.Bytes()[:consumed]
			c.Consume(consumed)
		case 3:
			c.Widen()
		case 4:
			if c.Buffered() < WindowBytes {
				err = c.ReadAhead()
			}
		default:
			got = make([]byte, n)
			consumed, err = c.Read(got)
			got = got[:consumed]
		}
		if !bytes.HasPrefix(want, got) || !bytes.HasPrefix(want[consumed:], c.Bytes()) || err != nil && !errors.Is(err, io.EOF) {
			t.Fatalf("wrong bytes, %d before the end; error %v", len(want), err)
		}
		want = want[consumed:]
	}
}

func TestWideWindowsAreBoundedAndComeBack(t *testing.T) {
	wide := NewWideWindows(3*wideBytes - 1)
	var conns [3]*Conn
	expect := func(c *Conn, size int, rest string) {
		t.Helper()
		if c.Widen(); len(*c.window) != size || string(c.Bytes()) != rest {
			t.Fatalf("a window of %d has %q, want one of %d with %q", len(*c.window), c.Bytes(), size, rest)
		}
	}
	for i := range conns {
		c, peer := pair(t, Options{Wide: wide})
		send(t, peer, "abc")
		expectPeek(t, c, "abc")
		c.Consume(1)
		conns[i] = c
	}
	expect(conns[0], wideBytes, "bc")
	expect(conns[0], wideBytes, "bc") // which takes no second one
	expect(conns[1], wideBytes, "bc")
	expect(conns[2], WindowBytes, "bc")

	conns[0].Consume(2)
	conns[0].Interrupt()
	expectErr(t, conns[0].Await(), ErrInterrupted)
	expect(conns[2], wideBytes, "bc")
	for _, c := range conns {
		c.Release()
		c.Release()
	}
	if free := wide.free.Load(); free != 2 {
		t.Errorf("%d are free, want 2", free)
	}
}
