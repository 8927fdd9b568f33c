package wire

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Versions at which the layout of Produce changed.
const firstTransactional, firstFlexible, firstWithTopicIDs = 3, 9, 13

// produceReader steps through a Produce request or reply without allocating.
type produceReader struct {
	kbin.Reader
	version int16
	// entries counts the structs and tagged fields that have ended.
	entries int
}

// length reads that of an array or of bytes or, if short, of a string.
func (r *produceReader) length(short bool) int {
	switch {
	case r.version >= firstFlexible:
		return max(int(r.Uvarint())-1, 0)
	case short:
		return max(int(r.Int16()), 0)
	default:
		return max(int(r.Int32()), 0)
	}
}

func (r *produceReader) topic() []byte {
	if r.version >= firstWithTopicIDs {
		return r.Span(16)
	}
	return r.Span(r.length(true))
}

// endStruct returns how many tagged fields it had.
func (r *produceReader) endStruct() (tags int) {
	if r.version >= firstFlexible {
		tags = skipTags(&r.Reader)
	}
	r.entries += 1 + tags
	return tags
}

// ProduceOutline is what WalkProduce finds beside the partitions.
type ProduceOutline struct {
	Acks int16
	// Entries counts topics, partitions and tagged fields. Decoding costs memory by
	// the entry, and a frame large enough for records could hold millions.
	Entries int
}

// WalkProduce goes through the body of a Produce request without allocating. It
// gives visit, unless that is nil, each partition's topic, by name or from v13
// by id, and its records. On error, what was visited means nothing.
func WalkProduce(body []byte, version int16, visit func(topic, records []byte)) (ProduceOutline, error) {
	r := produceReader{Reader: kbin.Reader{Src: body}, version: version}
	if version >= firstTransactional {
		r.Span(r.length(true))
	}
	acks := r.Int16()
	r.Int32() // the timeout
	for topics := r.length(false); topics > 0 && r.Ok(); topics-- {
		topic := r.topic()
		for partitions := r.length(false); partitions > 0 && r.Ok(); partitions-- {
			r.Int32()
			if records := r.Span(r.length(false)); visit != nil && r.Ok() {
				visit(topic, records)
			}
			r.endStruct()
		}
		r.endStruct()
	}
	if r.endStruct(); !r.Ok() {
		return ProduceOutline{}, fmt.Errorf("%w: the Produce v%d request is cut short", ErrMalformed, version)
	}
	return ProduceOutline{Acks: acks, Entries: r.entries}, nil
}

// IsOneWay reports whether start is that of a Produce request with acks=0.
func IsOneWay(start []byte) bool {
	h, err := ParseHeader(start, "")
	if err != nil || h.Key != kmsg.Produce {
		return false
	}
	_, body, err := SplitRequest(start, h.Version >= firstFlexible)
	r := produceReader{Reader: kbin.Reader{Src: body}, version: h.Version}
	if h.Version >= firstTransactional {
		r.Span(r.length(true))
	}
	return r.Int16() == 0 && r.Ok() && err == nil
}

// ProduceReplyIsPlain reports whether a whole reply frame surely names no broker.
// Only the tagged fields at its very end can, from v10.
func ProduceReplyIsPlain(frame []byte, version int16) bool {
	if version <= firstFlexible {
		return true
	}
	r := produceReader{Reader: kbin.Reader{Src: frame}, version: version}
	r.Span(ReplyHeadLen)
	r.endStruct()
	for topics := r.length(false); topics > 0 && r.Ok(); topics-- {
		r.topic()
		for partitions := r.length(false); partitions > 0 && r.Ok(); partitions-- {
			r.Span(4 + 2 + 3*8) // its number, its error code, and three offsets or times
			for faults := r.length(false); faults > 0 && r.Ok(); faults-- {
				r.Int32()
				r.Span(r.length(true))
				r.endStruct()
			}
			r.Span(r.length(true)) // the error message
			r.endStruct()
		}
		r.endStruct()
	}
	r.Int32() // the throttle time
	return r.endStruct() == 0 && r.Ok() && len(r.Src) == 0
}
