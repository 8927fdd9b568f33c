package codec

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/pierrec/lz4/v4"
)

// The library does the blocks and this file does the frames. The library's own
// frame reader refuses Kafka's legacy header checksum, and takes buffers of the
// declared block size, up to 4 MiB, for a batch of any size.
const (
	lz4Magic = "\x04\x22\x4d\x18"

	// Independent blocks of 64 KiB with no size and no checksums, the only
	// frame that every reader takes. The last byte is the header checksum.
	lz4Header       = lz4Magic + "\x60\x40\x82"
	lz4LegacyHeader = lz4Magic + "\x60\x40\x1a"
	lz4BlockSize    = 64 << 10

	lz4Stored   = 1 << 31 // in a block's length: not compressed
	lz4MaxRatio = 255     // each further byte of a match length adds 255

	// lz4LastLiterals must end a block. liblz4 insists, and the library does not.
	lz4LastLiterals = 5

	lz4FastLevel = 9
)

// The bits of a frame's FLG byte.
const (
	lz4Dictionary      = 0x01
	lz4ContentChecksum = 0x04
	lz4ContentSize     = 0x08
	lz4BlockChecksum   = 0x10
	lz4Independent     = 0x20
	lz4Version         = 0x40
	lz4VersionMask     = 0xc2 // with the reserved bit
)

// maxLZ4Len covers every block being stored, and the room that the library
// wants for trying to compress the last one.
func maxLZ4Len(n int) int {
	last := min(n, lz4BlockSize)
	return len(lz4Header) + n + 4*(n/lz4BlockSize+1) + lz4.CompressBlockBound(last) - last + 4
}

func newLZ4Encoder(level int) (encodeFunc, error) {
	if level == lz4FastLevel {
		fast := new(lz4.Compressor)
		return func(dst, src []byte, o Options) ([]byte, error) { return appendLZ4(dst, src, o, fast.CompressBlock) }, nil
	}
	high := new(lz4.CompressorCCompatHC)
	return func(dst, src []byte, o Options) ([]byte, error) {
		high.Level = min(lz4.CompressionLevel(o.Level), lz4.CCompatLevel12) // liblz4 stops there too
		return appendLZ4(dst, src, o, high.CompressBlock)
	}, nil
}

func appendLZ4(dst, src []byte, o Options, compressBlock func(block, out []byte) (int, error)) ([]byte, error) {
	if o.LegacyLZ4 {
		dst = append(dst, lz4LegacyHeader...)
	} else {
		dst = append(dst, lz4Header...)
	}
	for block := range slices.Chunk(src, lz4BlockSize) {
		at := len(dst) + 4
		n, err := compressBlock(block, dst[at:at+lz4.CompressBlockBound(len(block))])
		if err != nil {
			return nil, err
		}
		if 0 < n && n < len(block) {
			dst = binary.LittleEndian.AppendUint32(dst, uint32(n))
			dst = dst[:at+n]
		} else {
			dst = binary.LittleEndian.AppendUint32(dst, uint32(len(block))|lz4Stored)
			dst = append(dst, block...)
		}
	}
	return binary.LittleEndian.AppendUint32(dst, 0), nil // the end mark
}

func decodeLZ4(out, src []byte, as reader) (int, error) {
	n := 0
	for len(src) > 0 {
		f, rest, err := cutLZ4Frame(src, as)
		if err != nil {
			return 0, err
		}
		m, err := f.decode(out[n:])
		if err != nil || as != standard { // Kafka reads one frame, whatever follows
			return m, err
		}
		n, src = n+m, rest
	}
	return n, nil
}

func lz4SizeHint(src []byte) uint64 {
	var n uint64
	for len(src) > 0 {
		f, rest, err := cutLZ4Frame(src, standard)
		if err != nil {
			break // Decompress reports the damage.
		}
		n, src = n+f.sizeHint(), rest
	}
	return n
}

// An lz4Frame is a frame that is known to be whole, with a sound header.
type lz4Frame struct {
	as       reader
	flags    byte
	maxBlock int    // the most content that a block may hold
	size     uint64 // of the content; as in liblz4, 0 means not declared
	blocks   []byte // without the end mark
	checksum uint32 // of the content, if the flags say so
}

type lz4Block struct {
	data     []byte
	stored   bool
	checksum uint32 // of data, if the frame's flags say so
}

// cutLZ4Frame splits the first frame off src.
func cutLZ4Frame(src []byte, as reader) (f lz4Frame, rest []byte, err error) {
	f.as = as
	body, err := f.readHeader(src)
	if err != nil {
		return f, nil, err
	}
	for rest = body; !f.endsAt(rest); {
		if _, rest, err = f.cutBlock(rest); err != nil {
			return f, nil, err
		}
	}
	f.blocks, rest = body[:len(body)-len(rest)], rest[4:]
	if f.flags&lz4ContentChecksum != 0 {
		if len(rest) < 4 {
			return f, nil, errTruncated
		}
		f.checksum, rest = binary.LittleEndian.Uint32(rest), rest[4:]
	}
	return f, rest, nil
}

// endsAt reports whether src begins with the end mark. Kafka takes an empty
// stored block for one.
func (f *lz4Frame) endsAt(src []byte) bool {
	if len(src) < 4 {
		return false
	}
	word := binary.LittleEndian.Uint32(src)
	return word == 0 || word == lz4Stored && f.as != standard
}

func (f *lz4Frame) readHeader(src []byte) (rest []byte, err error) {
	if len(src) < len(lz4Header) {
		return nil, errTruncated
	}
	if string(src[:4]) != lz4Magic {
		return nil, fmt.Errorf("a frame begins with % x, not the magic number", src[:4])
	}
	flags, bd, end := src[4], src[5], 6
	if flags&lz4VersionMask != lz4Version || bd&^0x30 != 0x40 {
		return nil, fmt.Errorf("unknown frame descriptor %02x %02x", flags, bd)
	}
	if flags&lz4Dictionary != 0 {
		return nil, errors.New("frame needs a dictionary")
	}
	if flags&lz4Independent == 0 && f.as != standard {
		return nil, errors.New("the frame has linked blocks, which Kafka does not read")
	}
	f.flags, f.maxBlock = flags, 1<<(8+2*(bd>>4))
	if flags&lz4ContentSize != 0 {
		if end += 8; len(src) <= end {
			return nil, errTruncated
		}
		f.size = binary.LittleEndian.Uint64(src[6:])
	}
	switch sum := src[end]; {
	case f.as == kafkaV0, sum == byte(xxh32(src[4:end])>>8):
	case f.as == standard && sum == byte(xxh32(src[:end])>>8): // Kafka's legacy checksum takes in the magic number by mistake.
	default:
		return nil, errors.New("wrong header checksum")
	}
	return src[end+1:], nil
}

// cutBlock splits the first block off src.
func (f *lz4Frame) cutBlock(src []byte) (b lz4Block, rest []byte, err error) {
	if len(src) < 4 {
		return b, nil, errTruncated
	}
	word, src := binary.LittleEndian.Uint32(src), src[4:]
	n := int(word &^ lz4Stored)
	if n > f.maxBlock {
		return b, nil, fmt.Errorf("a block of %d bytes is over the frame's maximum of %d", n, f.maxBlock)
	}
	if len(src) < n {
		return b, nil, errTruncated
	}
	b.data, b.stored, rest = src[:n], word&lz4Stored != 0, src[n:]
	if f.flags&lz4BlockChecksum != 0 {
		if len(rest) < 4 {
			return b, nil, errTruncated
		}
		b.checksum, rest = binary.LittleEndian.Uint32(rest), rest[4:]
	}
	return b, rest, nil
}

// eachBlock iterates over the blocks, saying of each whether it is the last.
func (f *lz4Frame) eachBlock(yield func(b lz4Block, last bool) bool) {
	for rest := f.blocks; len(rest) > 0; {
		var b lz4Block
		b, rest, _ = f.cutBlock(rest) // cutLZ4Frame has been over them
		if !yield(b, len(rest) == 0) {
			return
		}
	}
}

func (f *lz4Frame) decode(out []byte) (int, error) {
	n := 0
	for b := range f.eachBlock {
		if f.flags&lz4BlockChecksum != 0 && xxh32(b.data) != b.checksum {
			return 0, errors.New("wrong block checksum")
		}
		var history []byte
		if f.flags&lz4Independent == 0 {
			history = out[:n]
		}
		m, err := f.decodeBlock(out[n:], b, history)
		if err != nil {
			return 0, err
		}
		if f.as != standard && m == 0 {
			break // Kafka takes a read of nothing for the end
		}
		if f.as != standard && !bytes.HasSuffix(b.data, out[n : n+m][max(m-lz4LastLiterals, 0):]) {
			return 0, errors.New("a block ends too soon after a match")
		}
		n += m
	}
	if f.as != standard {
		return n, nil // Kafka checks neither the content's size nor its checksum
	}
	if f.size != 0 && f.size != uint64(n) {
		return 0, fmt.Errorf("a frame declares %d bytes and holds %d", f.size, n)
	}
	if f.flags&lz4ContentChecksum != 0 && xxh32(out[:n]) != f.checksum {
		return 0, errors.New("wrong content checksum")
	}
	return n, nil
}

func (f *lz4Frame) decodeBlock(out []byte, b lz4Block, history []byte) (int, error) {
	if b.stored {
		if len(b.data) > len(out) {
			return 0, ErrTooLarge
		}
		return copy(out, b.data), nil
	}
	n, err := lz4.UncompressBlockWithDict(b.data, out[:min(len(out), f.maxBlock)], history)
	if err == nil {
		return n, nil
	}
	// The library has one error for a damaged block and for a short buffer.
	if size, ok := lz4BlockLen(b.data); ok && len(out) < size && size <= f.maxBlock {
		return 0, ErrTooLarge
	}
	return 0, errors.New("damaged block")
}

func (f *lz4Frame) sizeHint() uint64 {
	var guess, bound uint64
	for b, last := range f.eachBlock {
		if b.stored {
			guess += uint64(len(b.data))
			bound += uint64(len(b.data))
			continue
		}
		most := uint64(min(f.maxBlock, len(b.data)*lz4MaxRatio))
		guess += guessBlock(len(b.data), most, last)
		bound += most
	}
	if f.size != 0 {
		return min(f.size, bound)
	}
	return guess
}

// lz4BlockLen adds up the lengths in a compressed block, and reports whether
// the block ends where a sequence may. A sequence is a token that starts both
// lengths, then literals, then a match's offset; the last one has no match.
func lz4BlockLen(block []byte) (size int, ok bool) {
	i := 0
	length := func(n byte) int {
		total := int(n)
		for more := n == 15; more; i++ {
			if i < len(block) {
				total += int(block[i])
			}
			more = i < len(block) && block[i] == 255
		}
		return total
	}
	for i < len(block) {
		token := block[i]
		i++
		literals := length(token >> 4)
		size += literals
		if i += literals; i < len(block) {
			i += 2
			size += 4 + length(token&15)
		}
	}
	return size, i == len(block)
}
