package wire

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"testing"
	"testing/iotest"

	"kproxy/internal/batchtest"
	"kproxy/internal/brokertest"
)

// meter is a Memory that spoils what is freed.
type meter struct{ held, peak int }

func (m *meter) Alloc(n int) ([]byte, error) {
	m.held += n
	m.peak = max(m.peak, m.held)
	return make([]byte, 0, n), nil
}

func (m *meter) Free(buf []byte) {
	m.held -= cap(buf)
	clear(buf[:cap(buf)])
}

func TestReadReturnsOneFrameAndHoldsOnlyThat(t *testing.T) {
	data := batchtest.Noise(rand.New(rand.NewPCG(1, 1)), 1<<20)
	for _, n := range []int{4, 32 << 10, 32<<10 + 1, 128<<10 + 3, 1<<20 - 1} {
		var mem meter
		r := bytes.NewReader(data)
		frame, err := Read(iotest.HalfReader(r), n, &mem)
		if err != nil || !bytes.Equal(frame, data[:n]) || r.Len() != len(data)-n || mem.held != n {
			t.Errorf("a frame of %d: read %d, left %d, holding %d, error %v", n, len(frame), r.Len(), mem.held, err)
		}
	}
}

func TestReadTakesMemoryAsBytesArrive(t *testing.T) {
	const sent = 100 << 10
	var mem meter
	_, err := Read(bytes.NewReader(make([]byte, sent)), 100<<20, &mem)
	if !errors.Is(err, io.ErrUnexpectedEOF) || mem.peak > 5*sent {
		t.Errorf("took %d bytes for %d, error %v", mem.peak, sent, err)
	}
}

func TestOnlyAnEndBetweenFramesIsClean(t *testing.T) {
	for input, want := range map[string]error{"": io.EOF, "\x00": io.ErrUnexpectedEOF} {
		if _, err := PeekLen(bufio.NewReader(bytes.NewBufferString(input)), 10); !errors.Is(err, want) {
			t.Errorf("%q: got %v, want %v", input, err, want)
		}
	}
}

// Reading a frame, streaming it and finding it whole must agree, on the bytes and on where it ends.
func FuzzFrames(f *testing.F) {
	f.Add(brokertest.Frame([]byte("a frame that is longer than the reader's buffer")))
	f.Add(append(brokertest.Frame(), 0, 0, 0, 9, 1))
	f.Add([]byte("GET / HTTP/1.1"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		const limit = 1 << 20
		reading, rng := bufio.NewReaderSize(bytes.NewReader(stream), 16), rand.New(rand.NewPCG(1, 1))
		for {
			n, err := PeekLen(reading, limit)
			if err != nil {
				return
			}
			frame, readErr := Read(reading, n, new(meter))
			passed, passErr := inPieces(t, rng, stream, n, func(*Reader) {})
			if n > len(stream) {
				if !errors.Is(readErr, io.ErrUnexpectedEOF) || !errors.Is(passErr, io.ErrUnexpectedEOF) || Whole(stream) != nil {
					t.Fatalf("a cut frame gave %v, %v and %x", readErr, passErr, Whole(stream))
				}
				return
			}
			if n < SizeLen || n > SizeLen+limit || !bytes.Equal(frame, stream[:n]) || !bytes.Equal(passed, frame) || !bytes.Equal(Whole(stream), frame) {
				t.Fatalf("a frame of %d: read %x (%v), passed %x (%v)", n, frame, readErr, passed, passErr)
			}
			stream = stream[n:]
		}
	})
}
