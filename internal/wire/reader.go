package wire

import "fmt"

// Source is a frame that is still arriving.
type Source interface {
	// More passes on all but the last unread bytes of what it has given so far. It
	// returns those with what follows them: at least need bytes, and none beyond the frame.
	More(unread, need int) ([]byte, error)
}

// maxSpan is what any Source can hold at once.
const maxSpan = 32 << 10

// Reader steps through the fields of a frame without allocating. After a failure
// it yields zeros, so a caller reads on and checks once.
type Reader struct {
	// Flexible selects compact lengths and tagged fields.
	Flexible bool

	buf []byte
	// left is the bytes of the frame beyond buf.
	left   int
	source Source
	err    error
	// entries counts the structs and tagged fields that have ended.
	entries int
}

// NewReader reads a frame of size bytes that begins with head. If source is nil,
// reading beyond head fails.
func NewReader(head []byte, size int, source Source) Reader {
	return Reader{buf: head, left: size - len(head), source: source}
}

// ErrCutShort marks a frame that ends inside a field.
var ErrCutShort = fmt.Errorf("%w: its fields do not fit its size", ErrMalformed)

// Err returns the first failure.
func (r *Reader) Err() error { return r.err }

// Len returns the bytes of the frame that are still to be read.
func (r *Reader) Len() int { return len(r.buf) + r.left }

func (r *Reader) fail(err error) {
	if r.err == nil {
		r.buf, r.left, r.err = nil, 0, err
	}
}

// Peek returns the next n bytes, or nil. They are valid until the next call, and
// what is written to them meanwhile is passed on.
func (r *Reader) Peek(n int) []byte {
	if n > len(r.buf) {
		if r.source == nil || n > r.Len() || n > maxSpan {
			r.fail(ErrCutShort)
			return nil
		}
		total := r.Len()
		buf, err := r.source.More(len(r.buf), n)
		if r.buf, r.left = buf, total-len(buf); err != nil {
			r.fail(err)
			return nil
		}
	}
	return r.buf[:n]
}

// Span is Peek, and steps over the bytes.
func (r *Reader) Span(n int) []byte {
	span := r.Peek(n)
	r.buf = r.buf[len(span):]
	return span
}

// Skip steps over n bytes, and shows each run of them to visit unless that is nil.
func (r *Reader) Skip(n int, visit func([]byte)) {
	if n > r.Len() {
		r.fail(ErrCutShort)
	}
	for n > 0 && r.Peek(1) != nil {
		run := r.Span(min(n, len(r.buf)))
		if n -= len(run); visit != nil {
			visit(run)
		}
	}
}

// Int16 reads one.
func (r *Reader) Int16() int16 {
	if b := r.Span(2); b != nil {
		return int16(be.Uint16(b))
	}
	return 0
}

// Int32 reads one.
func (r *Reader) Int32() int32 {
	if b := r.Span(4); b != nil {
		return int32(be.Uint32(b))
	}
	return 0
}

func (r *Reader) uvarint() (v int) {
	for shift := 0; shift < 35; shift += 7 {
		b := r.Span(1)
		if b == nil {
			return 0
		}
		if shift == 28 && b[0] > 7 { // past an int32, where parsers differ
			break
		}
		if v |= int(b[0]&0x7f) << shift; b[0] < 0x80 {
			return v
		}
	}
	r.fail(ErrCutShort)
	return 0
}

// count reads the length of an array or of bytes. Null is none.
func (r *Reader) count() int {
	if r.Flexible {
		return max(r.uvarint()-1, 0)
	}
	return max(int(r.Int32()), 0)
}

// stringLen is count for a string.
func (r *Reader) stringLen() int {
	if r.Flexible {
		return r.count()
	}
	return max(int(r.Int16()), 0)
}

// each yields for every element of an array how many are left after it.
func (r *Reader) each(yield func(left int) bool) {
	for left := r.count() - 1; left >= 0 && r.err == nil && yield(left); {
		left--
	}
}

// eachTag yields for every tagged field, which the caller reads.
func (r *Reader) eachTag(yield func() bool) {
	if r.Flexible {
		for left := r.uvarint(); left > 0 && r.err == nil && yield(); {
			left--
		}
	}
}

// endStruct passes over tagged fields, and returns how many there were.
func (r *Reader) endStruct() (tags int) {
	for range r.eachTag {
		r.uvarint()
		r.Skip(r.uvarint(), nil)
		tags++
	}
	r.entries += 1 + tags
	return tags
}

// skipRequestHeader passes over the size too.
func (r *Reader) skipRequestHeader(flexible bool) {
	r.Skip(requestFixedLen, nil)
	r.Skip(max(int(r.Int16()), 0), nil)
	r.Flexible = flexible
	r.endStruct()
}

func (r *Reader) skipReplyHeader(flexible bool) {
	r.Skip(ReplyHeadLen, nil)
	r.Flexible = flexible
	r.endStruct()
}
