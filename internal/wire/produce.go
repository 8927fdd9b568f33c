package wire

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
)

// ProduceEntries counts the topics, partitions and tagged fields in the body of
// a Produce request, without allocating. Decoding one costs memory by the
// entry, and a frame large enough for records could otherwise hold millions.
func ProduceEntries(body []byte, version int16) (int, error) {
	const firstTransactional, firstFlexible, firstWithTopicIDs = 3, 9, 13
	r := kbin.Reader{Src: body}
	flexible := version >= firstFlexible
	length := func(short bool) int {
		switch {
		case flexible:
			return max(int(r.Uvarint())-1, 0)
		case short:
			return max(int(r.Int16()), 0)
		default:
			return max(int(r.Int32()), 0)
		}
	}
	entries := 0
	endEntry := func() {
		if entries++; flexible {
			entries += skipTags(&r)
		}
	}

	if version >= firstTransactional {
		r.Span(length(true))
	}
	r.Span(2 + 4) // acks and timeout
	for topics := length(false); topics > 0 && r.Ok(); topics-- {
		if version >= firstWithTopicIDs {
			r.Span(16)
		} else {
			r.Span(length(true))
		}
		for partitions := length(false); partitions > 0 && r.Ok(); partitions-- {
			r.Int32()
			r.Span(length(false))
			endEntry()
		}
		endEntry()
	}
	endEntry()
	if !r.Ok() {
		return 0, fmt.Errorf("%w: the Produce v%d request is cut short", ErrMalformed, version)
	}
	return entries, nil
}
