package wire

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"testing"
)

// trickle is a Source that gives pieces of any size up to most. It spoils what it
// has passed on, as the reuse of a window does.
type trickle struct {
	t                    *testing.T
	rng                  *rand.Rand
	most                 int
	window, rest, passed []byte
}

func (s *trickle) More(unread, need int) ([]byte, error) {
	if need <= unread || need > maxSpan {
		s.t.Fatalf("asked for %d bytes with %d unread", need, unread)
	}
	old, read := s.window, len(s.window)-unread
	n := min(max(need-unread, 1+s.rng.IntN(s.most)), maxSpan-unread, len(s.rest))
	s.passed = append(s.passed, old[:read]...)
	s.window, s.rest = slices.Clip(slices.Concat(old[read:], s.rest[:n])), s.rest[n:]
	for i := range old {
		old[i] = 0xa5
	}
	if len(s.window) < need {
		return s.window, io.ErrUnexpectedEOF
	}
	return s.window, nil
}

// inPieces streams a frame of size bytes through walk as the relay does, and
// returns what has passed. stream is left as it is.
func inPieces(t *testing.T, rng *rand.Rand, stream []byte, size int, walk func(*Reader)) ([]byte, error) {
	t.Helper()
	stream = stream[:min(size, len(stream))]
	s := &trickle{t: t, rng: rng, most: maxSpan >> (3 * rng.IntN(6))}
	head := min(rng.IntN(s.most+1), len(stream))
	s.window, s.rest = slices.Clone(stream[:head]), stream[head:]
	r := NewReader(s.window, size, s)
	walk(&r)
	if r.Skip(r.Len(), nil); r.Err() != nil {
		return s.passed, r.Err()
	}
	return append(s.passed, s.window...), nil
}

func TestAFailedReaderYieldsZerosAndKeepsItsFirstFault(t *testing.T) {
	stream := bytes.Repeat([]byte{1}, 2*maxSpan)
	for name, c := range map[string]struct {
		size int
		fail func(*Reader)
		want error
	}{
		"a span past the end":  {10, func(r *Reader) { r.Span(11) }, ErrCutShort},
		"a skip past the end":  {10, func(r *Reader) { r.Skip(11, nil) }, ErrCutShort},
		"a span past a window": {len(stream), func(r *Reader) { r.Peek(maxSpan + 1) }, ErrCutShort},
		"a peer that has left": {len(stream) + 1, func(r *Reader) { r.Skip(r.Len(), nil) }, io.ErrUnexpectedEOF},
	} {
		_, err := inPieces(t, rand.New(rand.NewPCG(1, 1)), stream, c.size, func(r *Reader) {
			if c.fail(r); r.Int16() != 0 || r.Int32() != 0 || r.count() != 0 || r.Span(1) != nil || r.Len() != 0 {
				t.Errorf("%s: it reads on", name)
			}
		})
		if !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

// Other parsers take such a length for null, or refuse it. To read it as a small
// one is to walk other fields than they decode.
func TestAVarintPastAnInt32IsAFault(t *testing.T) {
	for varint, ok := range map[string]bool{
		"\xff\xff\xff\xff\x07": true, "\x82\x80\x80\x80\x08": false, "\x82\x80\x80\x80\x10": false, "\x82\x80\x80\x80\x80\x00": false,
	} {
		r := NewReader([]byte(varint), len(varint), nil)
		if v := r.uvarint(); (r.Err() == nil) != ok {
			t.Errorf("%x: got %d, error %v", varint, v, r.Err())
		}
	}
}
