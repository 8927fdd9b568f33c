package wire

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Hole is a byte field of a reply, and the pieces that are to be its content.
type Hole struct {
	Field  *[]byte
	Pieces [][]byte
}

// markLen is that of what stands in a hole while kmsg encodes: the hole's number.
const markLen = 4

// SpliceReply is AppendReply without copying what goes into the holes: the frame
// comes in pieces, theirs among them. It overwrites the holes' fields.
//
// The reply is encoded twice, with marks that differ in every byte. That shows
// where the holes are, whatever the layout and whatever the other fields hold.
func SpliceReply(correlationID int32, tags Tags, resp kmsg.Response, holes []Hole) ([][]byte, error) {
	marks := make([]byte, markLen*len(holes))
	for i, h := range holes {
		*h.Field = marks[markLen*i:][:markLen]
		be.PutUint32(*h.Field, uint32(i))
	}
	marked, err := AppendReply(nil, correlationID, tags, resp)
	if err != nil {
		return nil, err
	}
	for i := range marks {
		marks[i] = ^marks[i]
	}
	inverted, _ := AppendReply(make([]byte, 0, len(marked)), correlationID, tags, resp) // it has just worked

	markPrefix := len(appendLength(nil, markLen, resp.IsFlexible()))
	pieces := make([][]byte, 0, 2*len(holes)+1)
	from, filled := 0, 0
	for at := 0; at < len(marked); at++ {
		if marked[at] == inverted[at] {
			continue
		}
		content := holes[be.Uint32(marked[at:])].Pieces
		// The true length takes at most the room of the mark and its length.
		pieces = append(pieces, appendLength(marked[from:at-markPrefix], Len(content), resp.IsFlexible()))
		pieces = append(pieces, content...)
		from, filled = at+markLen, filled+1
		at = from - 1
	}
	if filled != len(holes) {
		return nil, fmt.Errorf("a %s reply has %d of its %d records fields", kmsg.NameForKey(resp.Key()), filled, len(holes))
	}
	pieces = append(pieces, marked[from:])
	be.PutUint32(marked, uint32(Len(pieces)-SizeLen))
	return pieces, nil
}

func appendLength(dst []byte, n int, flexible bool) []byte {
	if flexible {
		return kbin.AppendUvarint(dst, uint32(n)+1)
	}
	return kbin.AppendInt32(dst, int32(n))
}

// Len returns the bytes in all the pieces.
func Len(pieces [][]byte) (n int) {
	for _, p := range pieces {
		n += len(p)
	}
	return n
}
