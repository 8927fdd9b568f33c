package record

import "encoding/binary"

// fields reads a record's fields in order. After a failure it yields zeros, so
// a caller reads on and checks once.
type fields struct {
	data   []byte
	failed bool
}

// complete reports whether every read succeeded and nothing is left over.
func (f *fields) complete() bool { return !f.failed && len(f.data) == 0 }

func (f *fields) fail() { f.data, f.failed = nil, true }

// bytes returns the next n bytes. Kafka writes -1 for null, and reads any
// negative length as that.
func (f *fields) bytes(n int) []byte {
	if n < 0 || n > len(f.data) {
		if n >= 0 {
			f.fail()
		}
		return nil
	}
	b := f.data[:n:n]
	f.data = f.data[n:]
	return b
}

func (f *fields) int32() int {
	if b := f.bytes(4); b != nil {
		return int(int32(be.Uint32(b)))
	}
	return 0
}

func (f *fields) varlong() int64 {
	v, n := binary.Varint(f.data)
	if n <= 0 {
		f.fail()
		return 0
	}
	f.data = f.data[n:]
	return v
}

// varint reads as Java does: at most five bytes, of which the low 32 bits count.
func (f *fields) varint() int {
	v, n := binary.Uvarint(f.data)
	if n <= 0 || n > binary.MaxVarintLen32 {
		f.fail()
		return 0
	}
	f.data = f.data[n:]
	return int(int32(uint32(v)>>1) ^ -int32(v&1))
}
