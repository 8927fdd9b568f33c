package codec

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
)

const (
	gzipDefaultLevel = 6
	gzipFraming      = 10 + 8 // the shortest header, and the trailer
	gzipMaxRatio     = 1032   // a match of 258 bytes in two bits
)

var (
	gzipEncoders [gzip.BestCompression + 1]sync.Pool // of *gzipEncoder, by level
	gzipDecoders = sync.Pool{New: func() any { return new(gzipDecoder) }}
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

// appendGzip writes one member: librdkafka silently drops any that follow.
func appendGzip(dst, src []byte, level int) ([]byte, error) {
	if level == gzip.DefaultCompression {
		level = gzipDefaultLevel // as in zlib; the library would take 5
	}
	pool := &gzipEncoders[level]
	e, ok := pool.Get().(*gzipEncoder)
	if !ok {
		w, err := gzip.NewWriterLevel(nil, level)
		if err != nil {
			return nil, err
		}
		e = &gzipEncoder{w: w}
	}
	defer func() {
		e.out = nil
		pool.Put(e)
	}()

	e.out = dst
	e.w.Reset(&e.out)
	if _, err := e.w.Write(src); err != nil {
		return nil, err
	}
	err := e.w.Close()
	return e.out, err
}

type gzipDecoder struct {
	r     gzip.Reader
	in    bytes.Reader // inflate has a fast path for this type
	probe [1]byte      // here because a local would escape
}

func decodeGzip(out, src []byte) (int, error) {
	d := gzipDecoders.Get().(*gzipDecoder)
	defer func() {
		d.in.Reset(nil)
		gzipDecoders.Put(d)
	}()

	d.in.Reset(src)
	if err := d.r.Reset(&d.in); err != nil {
		return 0, err
	}
	for n := 0; ; {
		p := out[n:]
		if len(p) == 0 {
			// Only reading on tells an exact fit from an overflow, and
			// has the last trailer checked.
			p = d.probe[:]
		}
		m, err := d.r.Read(p)
		n += m
		switch {
		case err != nil && !errors.Is(err, io.EOF):
			return 0, err
		case n > len(out):
			return 0, ErrTooLarge
		case err != nil:
			return n, nil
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
