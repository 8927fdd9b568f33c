package codec

import (
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"
)

const (
	zstdBlockSize = 128 << 10

	// zstdWindow spans a batch of Kafka's default maximum size. An encoder
	// keeps twice its window, and a streaming reader needs as much as one.
	zstdWindow = 1 << 20

	// zstdMaxWindow is the most that libzstd writes. Reading a large window
	// costs nothing here, because the output serves as the history.
	zstdMaxWindow = 1 << 31

	// zstdKafkaWindow is the most that Kafka reads, unless a frame declares so
	// little content that it is decoded in one step, into zstdKafkaBuffer bytes.
	zstdKafkaWindow = 128 << 20
	zstdKafkaBuffer = 16 << 10
)

type zstdEncoder struct {
	enc   *zstd.Encoder
	frame []byte // scratch for inputs of one block
}

// maxZstdLen covers every block being stored behind its three-byte header. The
// fastest encoder's blocks are of half the size.
func maxZstdLen(n int) int { return zstd.HeaderMaxSize + n + 3*(n/(zstdBlockSize/2)) }

func newZstdEncoder(level int) (encodeFunc, error) {
	enc, err := zstd.NewWriter(nil,
		zstd.WithEncoderLevel(zstd.EncoderLevelFromZstd(level)),
		zstd.WithEncoderConcurrency(1),
		zstd.WithWindowSize(zstdWindow),
		zstd.WithZeroFrames(true),
		zstd.WithEncoderCRC(false), // the batch has one
	)
	return (&zstdEncoder{enc: enc}).encode, err
}

// encode writes one frame that declares its size, without which librdkafka
// decodes by trial and error and old kafka-python stops at 1 MiB.
func (e *zstdEncoder) encode(dst, src []byte, _ Options) ([]byte, error) {
	if len(src) > zstdBlockSize {
		return e.enc.EncodeAll(src, dst), nil
	}
	// The library builds a lone block in the buffer that it is given. It may
	// outgrow that buffer before it settles on storing the block, and it keeps
	// a reference to it afterwards, so the buffer must not be the caller's.
	e.frame = e.enc.EncodeAll(src, e.frame[:0])
	if len(src) < 256 {
		// Only a single-segment frame has a one-byte size, in the place of
		// its window. The library's option for that would apply to large
		// frames as well, and make their window as large as their content.
		const singleSegment = 0x20
		e.frame[4], e.frame[5] = singleSegment, byte(len(src))
	}
	return append(dst, e.frame...), nil
}

func newZstdDecoder() (decodeFunc, error) {
	d, err := zstd.NewReader(nil,
		zstd.WithDecoderConcurrency(1),
		zstd.WithDecoderLowmem(false), // buffers of one size, whatever the frame
		zstd.WithDecoderMaxWindow(zstdMaxWindow),
		zstd.WithDecodeAllCapLimit(true),
	)
	return func(out, src []byte, as reader) (int, error) { return decodeZstd(d, out, src, as) }, err
}

func decodeZstd(d *zstd.Decoder, out, src []byte, as reader) (int, error) {
	if as != standard {
		var err error
		if src, err = zstdFramesForKafka(src); err != nil {
			return 0, err
		}
	}
	content, err := d.DecodeAll(src, out[:0:len(out)])
	if errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		// The library takes a frame's word for its size.
		if _, err := measureZstd(src); err != nil {
			return 0, err
		}
		return 0, ErrTooLarge
	}
	if err != nil {
		return 0, err
	}
	return copy(out, content), nil // in place already
}

// zstdFramesForKafka returns the frames of src that Kafka reads. After a whole
// one, it does not notice that the next is cut short. If it could have had content
// from that one, what it reads depends on its buffers, and that is an error here.
func zstdFramesForKafka(src []byte) ([]byte, error) {
	for rest := src; len(rest) > 0; {
		var h zstd.Header
		size, after, err := cutZstdFrame(&h, rest)
		switch {
		case errors.Is(err, errTruncated) && size == 0 && len(rest) < len(src):
			return src[:len(src)-len(rest)], nil
		case err != nil:
			return nil, err
		case h.WindowSize > zstdKafkaWindow && (!h.HasFCS || h.FrameContentSize > zstdKafkaBuffer):
			return nil, fmt.Errorf("a window of %d bytes is over Kafka's limit of %d", h.WindowSize, zstdKafkaWindow)
		}
		rest = after
	}
	return src, nil
}

func zstdSizeHint(src []byte) uint64 {
	n, _ := measureZstd(src) // Decompress reports the damage.
	return n
}

// measureZstd checks the framing of src and guesses the size of its content.
func measureZstd(src []byte) (uint64, error) {
	var total uint64
	for len(src) > 0 {
		var h zstd.Header
		size, rest, err := cutZstdFrame(&h, src)
		if err != nil {
			return total, err
		}
		total, src = total+size, rest
	}
	return total, nil
}

// cutZstdFrame reads the first frame's header into h, and guesses the size of
// its content. If it is cut short, size is zero unless some content comes first.
func cutZstdFrame(h *zstd.Header, src []byte) (size uint64, rest []byte, _ error) {
	const frame, skippable = "\x28\xb5\x2f\xfd", "\x50\x2a\x4d\x18"
	if n := len(src); n < len(frame) && string(src) != frame[:n] && (src[0]&0xf0 != skippable[0] || string(src[1:]) != skippable[1:n]) {
		return 0, nil, zstd.ErrMagicMismatch
	}
	body, err := h.DecodeAndStrip(src)
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF), err == nil && h.Skippable && uint64(len(body)) < uint64(h.SkippableSize):
		return 0, nil, errTruncated
	case err != nil:
		return 0, nil, err
	case h.Skippable:
		return 0, body[h.SkippableSize:], nil
	default:
		return measureZstdFrame(h, body)
	}
}

// measureZstdFrame walks the blocks that follow the header h.
func measureZstdFrame(h *zstd.Header, src []byte) (size uint64, rest []byte, err error) {
	const raw, repeat, compressed = 0, 1, 2

	maxBlock := uint64(zstdBlockSize)
	if !h.SingleSegment {
		maxBlock = min(maxBlock, h.WindowSize)
	}
	var guess, bound uint64
	for last := false; !last; {
		if len(src) < 3 {
			return guess, nil, errTruncated
		}
		word := int(src[0]) | int(src[1])<<8 | int(src[2])<<16
		kind, n := word>>1&3, word>>3
		last, src = word&1 != 0, src[3:]
		switch {
		case n > zstdBlockSize:
			return 0, nil, fmt.Errorf("a block of %d bytes is over the maximum of %d", n, zstdBlockSize)
		case kind == raw, kind == repeat:
			guess += uint64(n)
			bound += uint64(n)
		case kind == compressed && len(src) < n:
			return guess, nil, errTruncated // only a whole one gives content
		case kind == compressed:
			guess += guessBlock(n, maxBlock, last)
			bound += maxBlock
		default:
			return 0, nil, zstd.ErrReservedBlockType
		}
		if kind == repeat {
			n = 1
		}
		if last && h.HasCheckSum {
			n += 4
		}
		if len(src) < n {
			return guess, nil, errTruncated
		}
		src = src[n:]
	}
	if !h.HasFCS {
		return guess, src, nil
	}
	if h.FrameContentSize > bound {
		return 0, nil, fmt.Errorf("a frame declares %d bytes and can hold only %d", h.FrameContentSize, bound)
	}
	return h.FrameContentSize, src, nil
}
