// Package wire reads and writes Kafka's frames and headers. Bodies are kmsg's.
package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
)

// SizeLen is the length of the size that opens a frame. A frame here always
// includes it.
const SizeLen = 4

// ErrMalformed marks every error about bytes that are not what they should be.
var ErrMalformed = errors.New("malformed frame")

var be = binary.BigEndian

// Buffered is what this package needs of a bufio.Reader.
type Buffered interface {
	Peek(n int) ([]byte, error)
}

// PeekLen returns the length of the next frame without consuming any of it.
// A frame whose content is larger than limit is an error.
func PeekLen(r Buffered, limit int) (int, error) {
	prefix, err := r.Peek(SizeLen)
	if err != nil {
		if len(prefix) > 0 {
			err = NoEOF(err)
		}
		return 0, err
	}
	size := int(int32(be.Uint32(prefix)))
	if size < 0 || size > limit {
		return 0, fmt.Errorf("%w: size %d is not within 0 to %d%s", ErrMalformed, size, limit, likelyCause(prefix))
	}
	return SizeLen + size, nil
}

func likelyCause(prefix []byte) string {
	switch {
	case (prefix[0] == 0x16 || prefix[0] == 0x15) && prefix[1] == 3:
		return "; the peer speaks TLS, and this connection is plain"
	case IsHTTP(prefix):
		return "; the peer speaks HTTP, not Kafka's protocol"
	case string(prefix) == "PROX", string(prefix) == "\r\n\r\n":
		return "; the peer sends the PROXY protocol, and is not in listen.proxy_protocol.trusted"
	case prefix[0] < 0x20:
		return "; see limits.max_frame_bytes"
	default:
		return "; the peer may not speak Kafka's protocol"
	}
}

// IsHTTP reports whether the first bytes of a connection are HTTP's.
func IsHTTP(start []byte) bool {
	return slices.Contains([]string{"GET ", "POST", "HEAD", "PUT ", "HTTP", "PRI ", "OPTI", "CONN"}, string(start[:min(len(start), SizeLen)]))
}

// Whole returns the frame that b begins with, or nil if b does not hold all of it.
func Whole(b []byte) []byte {
	if len(b) < SizeLen || uint64(be.Uint32(b)) > uint64(len(b)-SizeLen) {
		return nil
	}
	return b[:SizeLen+be.Uint32(b)]
}

// Memory supplies buffers.
type Memory interface {
	Alloc(n int) ([]byte, error)
	Free(buf []byte)
}

// Read reads a frame of n bytes. Its buffer grows fourfold as it fills, so that
// a peer must send bytes, and not just claim them, to take up memory.
func Read(r io.Reader, n int, mem Memory) ([]byte, error) {
	const firstRead = 32 << 10
	shift := 0
	for n>>shift > firstRead {
		shift += 2
	}
	var frame []byte
	for ; shift >= 0; shift -= 2 {
		grown, err := mem.Alloc(n >> shift)
		if err != nil {
			return nil, err
		}
		have := len(frame)
		grown = append(grown, frame...)[:n>>shift]
		if frame != nil {
			mem.Free(frame)
		}
		frame = grown
		if _, err := io.ReadFull(r, frame[have:]); err != nil {
			return nil, NoEOF(err)
		}
	}
	return frame, nil
}

// NoEOF turns an end of input inside a frame into the fault that it is.
func NoEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
