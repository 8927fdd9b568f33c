// Package transcode turns gzip into zstd without searching for matches. Deflate (RFC 1951)
// and zstd (RFC 8878) both describe data as literals and matches, and differ in how they
// code those. So it notes them while it inflates, and codes the same ones anew.
//
// It takes only the plain case: one sound member, with nothing optional in its header.
// Whatever it declines is for a general library to read, or to find fault with.
package transcode

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"time"

	"github.com/cespare/xxhash/v2"
)

const (
	gzipStart                     = "\x1f\x8b\x08\x00" // its magic, deflate, and no flags
	gzipHeaderLen, gzipTrailerLen = 10, 8

	// Slack is the room that a buffer for the content needs beyond it, since matches are copied in wide steps.
	Slack = 32
	// maxBlock and maxSequences bound a zstd block, and with it the scratch space.
	maxBlock, maxSequences = 64 << 10, 8 << 10
)

// ErrDeclined means that the input is not of the plain case, or is damaged.
var ErrDeclined = errors.New("not a gzip stream that can be transcoded")

var le = binary.LittleEndian

// ContentLen returns the size that src claims for its content, or 0 if src would be declined for its framing.
func ContentLen(src []byte) int {
	if len(src) <= gzipHeaderLen+gzipTrailerLen || string(src[:len(gzipStart)]) != gzipStart {
		return 0
	}
	return max(int(int32(le.Uint32(src[len(src)-4:]))), 0)
}

// MaxFrameLen bounds the frame for n bytes of content. A block that does not shrink is
// stored, and no block but the last has fewer than three bytes for each sequence.
func MaxFrameLen(n int) int {
	const framing, blockHeader = 14, 3
	return framing + n + blockHeader*(1+n/(3*maxSequences))
}

// A Transcoder is scratch space of about half a MiB, for one goroutine at a time. Its zero value is ready.
type Transcoder struct {
	parser  parser
	encoder blockEncoder
}

// Result is what came of a gzip stream.
type Result struct {
	// Frame states its content's size, and has its checksum.
	Frame, Content []byte
	// Inflating is the share of the time that went to reading gzip. The rest went to writing zstd.
	Inflating float64
}

// GzipToZstd appends a frame to dst, and inflates src into content, whose capacity must
// be ContentLen(src) + Slack. It verifies gzip's checksum and length.
func (t *Transcoder) GzipToZstd(dst, content, src []byte) (Result, error) {
	size := ContentLen(src)
	if size == 0 || cap(content)-Slack < size {
		return Result{}, ErrDeclined
	}
	p := &t.parser
	p.reset(src[gzipHeaderLen:])
	defer p.reset(nil)
	content = content[:0]
	t.encoder.reset()
	dst = appendFrameHeader(dst, size)

	start := time.Now()
	var inflating time.Duration
	for since := time.Duration(0); ; since = time.Since(start) {
		from, ok := len(content), p.next()
		if ok {
			content, ok = p.block.inflate(content, size)
		}
		last := p.state == ended
		if !ok || last && !hasTrailer(p.rest(), content) {
			return Result{}, ErrDeclined
		}
		inflating += time.Since(start) - since
		if dst = t.encoder.append(dst, &p.block, content[from:], last); last {
			dst = le.AppendUint32(dst, uint32(xxhash.Sum64(content)))
			return Result{dst, content, float64(inflating) / float64(max(time.Since(start), 1))}, nil
		}
	}
}

func hasTrailer(rest, content []byte) bool {
	return len(rest) == gzipTrailerLen && le.Uint32(rest) == crc32.ChecksumIEEE(content) && le.Uint32(rest[4:]) == uint32(len(content))
}

func appendFrameHeader(dst []byte, size int) []byte {
	const checksum, singleSegment, sizeIn2, sizeIn4 = 0x04, 0x20, 0x40, 0x80
	const windowOfABlock = (16 - 10) << 3 // which spans deflate's too
	dst = append(dst, "\x28\xb5\x2f\xfd"...)
	switch {
	case size < 256:
		return append(dst, checksum|singleSegment, byte(size))
	case size <= maxBlock:
		return le.AppendUint16(append(dst, checksum|singleSegment|sizeIn2), uint16(size-256))
	default:
		return le.AppendUint32(append(dst, checksum|sizeIn4, windowOfABlock), uint32(size))
	}
}
