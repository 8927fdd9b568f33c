package codec

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/snappy"
)

// Kafka's snappy is one raw block, or snappy-java's "xerial" framing: a header,
// then raw blocks that each follow a big-endian length. The magic cannot begin
// a raw block, where it would be a copy with nothing before it, nor be a
// length, which would be negative.
const (
	xerialMagic     = "\x82SNAPPY\x00"
	xerialHeader    = xerialMagic + "\x00\x00\x00\x01" + "\x00\x00\x00\x01" // version, oldest compatible version
	xerialChunkSize = 32 << 10

	snappyMaxRatio = 22 // a copy of 64 bytes in three
)

func maxSnappyLen(n int) int {
	perChunk := 4 + s2.MaxEncodedLen(xerialChunkSize) - xerialChunkSize
	return len(xerialHeader) + n + (n/xerialChunkSize+1)*perChunk
}

func appendSnappy(dst, src []byte, _ Options) ([]byte, error) {
	if len(src) == 0 {
		// An empty raw block, as librdkafka refuses xerial with no content.
		return append(dst, 0), nil
	}
	dst = append(dst, xerialHeader...)
	for chunk := range slices.Chunk(src, xerialChunkSize) {
		at := len(dst) + 4
		block := s2.EncodeSnappy(dst[at:at], chunk)
		dst = binary.BigEndian.AppendUint32(dst, uint32(len(block)))
		dst = append(dst, block...) // already in place, so nothing moves
	}
	return dst, nil
}

func decodeSnappy(out, src []byte, as reader) (int, error) {
	n := 0
	err := eachSnappyBlock(src, as, func(block []byte, size int) error {
		if size > len(out)-n {
			return ErrTooLarge
		}
		// The faster Decode also takes S2's extensions. It would turn a batch
		// that other readers refuse into one that they accept.
		_, err := snappy.DecodeStrict(out[n:n:n+size], block)
		n += size
		return err
	})
	return n, err
}

func snappySizeHint(src []byte) uint64 {
	var n uint64
	_ = eachSnappyBlock(src, standard, func(_ []byte, size int) error { // Decompress reports the damage.
		n += uint64(size)
		return nil
	})
	return n
}

// eachSnappyBlock calls f with each raw block of src and the size it declares.
func eachSnappyBlock(src []byte, as reader, f func(block []byte, size int) error) error {
	framed := bytes.HasPrefix(src, []byte(xerialMagic))
	for first := true; len(src) > 0; first = false {
		var block []byte
		switch {
		case !framed:
			block, src = src, nil
		case bytes.HasPrefix(src, []byte(xerialMagic)):
			// Joined streams repeat the header. Some producers write its versions
			// little-endian, which passes for high ones. Java checks all but the first.
			if len(src) < len(xerialHeader) {
				return errTruncated
			}
			if version := int32(binary.BigEndian.Uint32(src[len(xerialMagic):])); version < 1 && !first && as != standard {
				return fmt.Errorf("a repeated header has version %d", version)
			}
			src = src[len(xerialHeader):]
			continue
		case len(src) < 4 && as != standard:
			return nil // Java stops quietly where no length fits
		case len(src) < 4 || uint64(binary.BigEndian.Uint32(src)) > uint64(len(src)-4):
			return errTruncated
		default:
			end := 4 + int(binary.BigEndian.Uint32(src))
			block, src = src[4:end], src[end:]
		}

		size, err := snappy.DecodedLen(block)
		if err != nil {
			return err
		}
		if size/snappyMaxRatio > len(block) {
			return fmt.Errorf("a block of %d bytes cannot hold the %d that it declares", len(block), size)
		}
		if err := f(block, size); err != nil {
			return err
		}
	}
	return nil
}
