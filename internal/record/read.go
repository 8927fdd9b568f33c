package record

import (
	"errors"
	"fmt"
)

// Record is one record as a consumer sees it. Key and Value alias the bytes
// that were read; nil is Kafka's null, which differs from empty.
type Record struct {
	Offset        int64
	Timestamp     int64
	LogAppendTime bool
	Key, Value    []byte
	// Headers is how many the record has. No conversion can carry them.
	Headers int

	// A v2 record's attributes, and its bytes from the key on, for Merger.
	attributes byte
	body       []byte
}

// Reader walks the records of one batch, or of a run of plain messages,
// without allocating. Its checks are those of Kafka's own reader.
type Reader struct {
	outer Batch // the v2 batch, the wrapper, or the first plain message
	data  []byte
	left  int   // v2: records still to come
	base  int64 // v1 wrappers: what turns an inner offset into an absolute one
	// produced is set by AsProduced. next counts the records so far.
	produced bool
	next     int64
	err      error
}

// NewReader reads the records of b from payload, which is b's own payload once
// decompressed. For a plain message, payload is the run that b begins.
func NewReader(b Batch, payload []byte) Reader {
	r := Reader{outer: b, data: payload}
	switch {
	case !b.Legacy():
		r.left = b.Count()
	case len(payload) == 0:
		r.err = errors.New("a compressed message holds no messages")
	case b.Magic() == 1 && !b.Plain() && b.Offset() != 0:
		// Producers leave the wrapper's offset at 0; the inner ones then stand.
		last := Summarize(payload).LastOffset
		if r.base = b.Offset() - last; b.Offset() < last {
			r.err = fmt.Errorf("a compressed message has offset %d, and the last one inside it %d", b.Offset(), last)
		}
	}
	return r
}

// AsProduced reads as a broker does a producer's records: it numbers them from
// 0, which old producers do in all sorts of ways, and grants no append time.
func (r *Reader) AsProduced() { r.produced = true }

// Next reads the next record into rec. It returns false at the end, or at a
// fault, which Err then reports.
func (r *Reader) Next(rec *Record) bool {
	switch {
	case r.err != nil:
		return false
	case len(r.data) == 0, r.outer.Legacy() && r.ended():
		if r.left != 0 {
			r.err = fmt.Errorf("the batch declares %d records but holds %d", r.outer.Count(), r.outer.Count()-r.left)
		}
		return false
	case r.outer.Legacy():
		r.err = r.message(rec)
	default:
		r.err = r.record(rec)
	}
	if !r.outer.Plain() && r.outer.LogAppendTime() && (r.outer.Legacy() || !r.produced) {
		rec.Timestamp, rec.LogAppendTime = r.outer.MaxTimestamp(), true
	}
	if r.produced {
		rec.Offset, rec.LogAppendTime = r.next, false
	}
	r.next++
	return r.err == nil
}

// ended reports whether only a fragment follows the messages so far, which Kafka
// drops. A producer's may be a cut message, so there it has to be mere padding.
func (r *Reader) ended() bool {
	if r.next == 0 {
		return false
	}
	if r.produced {
		return IsPadding(r.data)
	}
	return len(r.data) < prefixLen || DeclaredLen(r.data) > int64(max(len(r.data), minLen[0]-1))
}

// Err returns the fault that ended the walk, if any.
func (r *Reader) Err() error { return r.err }

func (r *Reader) message(rec *Record) error {
	m, err := Next(r.data)
	if err != nil {
		return err
	}
	r.data = r.data[len(m):]
	if err := m.Verify(); err != nil {
		return err
	}
	if m.Magic() != r.outer.Magic() {
		return fmt.Errorf("a v%d message among v%d ones", m.Magic(), r.outer.Magic())
	}
	if !m.Plain() {
		return errors.New("a compressed message inside another")
	}
	*rec = Record{Offset: r.base + m.Offset(), Timestamp: m.MaxTimestamp(), LogAppendTime: r.outer.Plain() && m.LogAppendTime()}
	rec.Key, rec.Value, err = m.keyAndValue()
	return err
}

func (r *Reader) record(rec *Record) error {
	all := fields{data: r.data}
	f := fields{data: all.bytes(all.varint())}
	r.data = all.data
	if r.left--; r.left < 0 {
		return fmt.Errorf("the batch holds more than the %d records that it declares", r.outer.Count())
	}

	rec.LogAppendTime = false
	if attributes := f.bytes(1); attributes != nil {
		rec.attributes = attributes[0]
	}
	rec.Timestamp = int64(be.Uint64(r.outer[baseTimestampAt:])) + f.varlong()
	rec.Offset = r.outer.Offset() + int64(f.varint())
	rec.body = f.data
	rec.Key = f.bytes(f.varint())
	rec.Value = f.bytes(f.varint())
	rec.Headers = f.varint()
	for i := 0; i < rec.Headers && !f.failed; i++ {
		if key := f.bytes(f.varint()); key == nil {
			f.fail()
		}
		f.bytes(f.varint())
	}
	if !f.complete() || rec.Headers < 0 {
		return fmt.Errorf("record %d of the batch does not match its length", r.outer.Count()-r.left)
	}
	return nil
}
