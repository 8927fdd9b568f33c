package codec

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"math/bits"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/gzip"
)

const (
	gzipMagic        = "\x1f\x8b\x08" // with the method, deflate
	gzipDefaultLevel = 6
	gzipFraming      = 10 + 8 // the shortest header, and the trailer
	gzipMaxRatio     = 1032   // a match of 258 bytes in two bits
)

type gzipEncoder struct {
	w   *gzip.Writer
	out appender
}

// An appender is an io.Writer that appends to itself.
type appender []byte

func (a *appender) Write(p []byte) (int, error) {
	*a = append(*a, p...)
	return len(p), nil
}

// maxGzipLen allows nine bits a byte, the cost of deflate's fixed codes, since
// the library does not promise to store every block that would grow.
func maxGzipLen(n int) int { return gzipFraming + n + n/8 + 64 }

func newGzipEncoder(level int) (encodeFunc, error) {
	if level == gzip.DefaultCompression {
		level = gzipDefaultLevel // as in zlib; the library would take 5
	}
	w, err := gzip.NewWriterLevel(nil, level)
	return (&gzipEncoder{w: w}).encode, err
}

// encode writes one member: librdkafka silently drops any that follow.
func (e *gzipEncoder) encode(dst, src []byte, _ Options) ([]byte, error) {
	defer func() { e.out = nil }()
	e.out = dst
	e.w.Reset(&e.out)
	if _, err := e.w.Write(src); err != nil {
		return nil, err
	}
	err := e.w.Close()
	return e.out, err
}

// The library inflates and this file does the framing. The library's own reader
// refuses headers that Java takes, and cannot stop quietly at what is no member.
type gzipDecoder struct {
	inflater io.Reader
	in       bytes.Reader // inflate has a fast path for this type
	probe    [1]byte      // here because a local would escape
}

func newGzipDecoder() (decodeFunc, error) {
	return (&gzipDecoder{inflater: flate.NewReader(new(bytes.Reader))}).decode, nil
}

func (d *gzipDecoder) decode(out, src []byte, as reader) (int, error) {
	defer d.in.Reset(nil)
	n := 0
	for first := true; len(src) > 0; first = false {
		body, err := skipGzipHeader(src, as)
		if !first && as != standard && (err != nil || len(src) <= gzipFraming) {
			break // Java ignores whatever does not begin another member
		}
		if err != nil {
			return 0, err
		}
		m, trailer, err := d.inflate(out[n:], body)
		switch {
		case err != nil:
			return 0, err
		case len(trailer) < 8:
			return 0, errTruncated
		case binary.LittleEndian.Uint32(trailer) != crc32.ChecksumIEEE(out[n:n+m]), binary.LittleEndian.Uint32(trailer[4:]) != uint32(m):
			return 0, gzip.ErrChecksum
		}
		n, src = n+m, trailer[8:]
	}
	return n, nil
}

// skipGzipHeader returns what follows a member's header.
func skipGzipHeader(src []byte, as reader) ([]byte, error) {
	const checksum, extra, name, comment, reserved = 0x02, 0x04, 0x08, 0x10, 0xe0
	if len(src) < 10 {
		return nil, errTruncated
	}
	flags, rest := src[3], src[10:]
	if string(src[:3]) != gzipMagic || flags&reserved != 0 && as == standard {
		return nil, gzip.ErrHeader
	}
	if flags&extra != 0 {
		if len(rest) < 2 || len(rest) < 2+int(binary.LittleEndian.Uint16(rest)) {
			return nil, errTruncated
		}
		rest = rest[2+int(binary.LittleEndian.Uint16(rest)):]
	}
	for range bits.OnesCount8(flags & (name | comment)) {
		var ended bool
		if _, rest, ended = bytes.Cut(rest, []byte{0}); !ended {
			return nil, errTruncated
		}
	}
	if flags&checksum != 0 {
		if len(rest) < 2 || binary.LittleEndian.Uint16(rest) != uint16(crc32.ChecksumIEEE(src[:len(src)-len(rest)])) {
			return nil, gzip.ErrHeader
		}
		rest = rest[2:]
	}
	return rest, nil
}

// inflate reads the deflate stream that src begins with, and returns what follows it.
func (d *gzipDecoder) inflate(out, src []byte) (n int, rest []byte, _ error) {
	d.in.Reset(src)
	if err := d.inflater.(flate.Resetter).Reset(&d.in, nil); err != nil {
		return 0, nil, err
	}
	for {
		p := out[n:]
		if len(p) == 0 {
			p = d.probe[:] // only reading on tells an exact fit from an overflow
		}
		m, err := d.inflater.Read(p)
		n += m
		switch {
		case err != nil && !errors.Is(err, io.EOF):
			return 0, nil, err
		case n > len(out):
			return 0, nil, ErrTooLarge
		case err != nil:
			return n, src[len(src)-d.in.Len():], nil
		}
	}
}

func gzipSizeHint(src []byte) uint64 {
	if len(src) < gzipFraming {
		return 0
	}
	declared := binary.LittleEndian.Uint32(src[len(src)-4:])
	return min(uint64(declared), uint64(len(src)-gzipFraming)*gzipMaxRatio)
}
