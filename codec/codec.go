// Package codec compresses and decompresses Kafka record payloads. It reads
// every dialect that real clients write, and writes only what all of them read.
//
// Everything here is safe for concurrent use. A call does all its work on the
// calling goroutine, so that thread's CPU clock measures it. Contexts are made
// on first use, pooled, and keep no reference to a caller's buffers.
package codec

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// Codec is a compression type, numbered as in a batch's attributes.
type Codec uint8

// The codecs that Kafka knows.
const (
	None Codec = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

// ErrTooLarge means that the input holds, or plausibly declares, more than the
// limit given to Decompress. Sound input never fails in any other way, so a
// larger limit is worth trying after this error and after no other.
var ErrTooLarge = errors.New("decompressed size is over the limit")

var errTruncated = errors.New("input is cut short")

var names = [...]string{"none", "gzip", "snappy", "lz4", "zstd"}

// Parse returns the codec with the given name, in any letter case.
func Parse(name string) (Codec, error) {
	for c, known := range names {
		if strings.EqualFold(name, known) {
			return Codec(c), nil
		}
	}
	return None, fmt.Errorf("unknown codec %q: want one of %s", name, strings.Join(names[:], ", "))
}

// String returns the name that Kafka's compression.type gives the codec.
func (c Codec) String() string {
	if c.Valid() {
		return names[c]
	}
	return "codec " + strconv.Itoa(int(c))
}

// Valid reports whether c is one of the five codecs. A batch's attributes have
// room for three more.
func (c Codec) Valid() bool { return int(c) < len(names) }

func (c Codec) errUnknown() error { return fmt.Errorf("unknown codec %d", uint8(c)) }

// Options adjusts Compress. The zero value gives Kafka's defaults.
type Options struct {
	// Level is on Kafka's scale for the codec; 0 means DefaultLevel. The
	// libraries do not tell all levels apart:
	//
	//   - gzip: 1 to 9 all differ, and -1 is 6.
	//   - lz4: as in Kafka, 9 is the fast compressor and every other level,
	//     even a lower one, is the slower high-compression one. Of those, 1
	//     and 2 are the same, and so are 12 to 17.
	//   - zstd: there are five encoders, for 2 and below, 3 to 5, 6 to 9,
	//     10 to 17, and 18 to 22. A context for them holds about 3, 4, 7, 37
	//     and 20 MiB; the other codecs stay under 1.5 MiB.
	Level int

	// LegacyLZ4 writes the wrong lz4 header checksum, which Kafka 0.8 and 0.9
	// demand in format v0. Other codecs ignore it.
	LegacyLZ4 bool
}

// CheckLevel returns an error if Kafka would refuse level for the codec.
// Zero always passes, and stands for DefaultLevel.
func (c Codec) CheckLevel(level int) error {
	var ok bool
	var want string
	switch c {
	case Gzip:
		ok, want = -1 <= level && level <= 9, "1 to 9, or -1"
	case LZ4:
		ok, want = 0 <= level && level <= 17, "1 to 17"
	case Zstd:
		ok, want = -131072 <= level && level <= 22, "-131072 to 22"
	default:
		if level != 0 {
			return fmt.Errorf("level %d is not valid: %v has no levels", level, c)
		}
		return nil
	}
	if !ok {
		return fmt.Errorf("%v level %d is out of range: want %s", c, level, want)
	}
	return nil
}

// DefaultLevel returns the level that 0 stands for, which is Kafka's default,
// or 0 if the codec has no levels.
func (c Codec) DefaultLevel() int {
	switch c {
	case Gzip:
		return gzipDefaultLevel
	case LZ4:
		return lz4FastLevel
	case Zstd:
		return zstdDefaultLevel
	default:
		return 0
	}
}

// Compress appends the compressed form of src to dst, first growing dst if it
// has less than MaxCompressedLen(len(src)) to spare. All of that room may be
// written to, and must not overlap src. On error dst keeps its length.
func (c Codec) Compress(dst, src []byte, o Options) ([]byte, error) {
	if err := c.CheckLevel(o.Level); err != nil {
		return dst, err
	}
	if o.Level == 0 {
		o.Level = c.DefaultLevel()
	}
	dst = slices.Grow(dst, c.MaxCompressedLen(len(src)))

	var out []byte
	var err error
	switch c {
	case None:
		out = append(dst, src...)
	case Gzip:
		out, err = appendGzip(dst, src, o.Level)
	case Snappy:
		out = appendSnappy(dst, src)
	case LZ4:
		out, err = appendLZ4(dst, src, o)
	case Zstd:
		out, err = appendZstd(dst, src, o.Level)
	default:
		return dst, c.errUnknown()
	}
	if err != nil {
		return dst, fmt.Errorf("compress %v: %w", c, err)
	}
	return out, nil
}

// MaxCompressedLen returns the spare capacity with which Compress handles any
// n bytes, at any level, without reallocating dst.
func (c Codec) MaxCompressedLen(n int) int {
	switch c {
	case Gzip:
		return maxGzipLen(n)
	case Snappy:
		return maxSnappyLen(n)
	case LZ4:
		return maxLZ4Len(n)
	case Zstd:
		return maxZstdLen(n)
	default:
		return n
	}
}

// Decompress appends the content of src to dst, or fails with ErrTooLarge if
// that is more than limit bytes. On error dst keeps its length.
//
// If dst has limit bytes to spare it is never reallocated, and nothing is
// allocated in proportion to the content or to a size that src declares. Those
// limit bytes may all be written to, and must not overlap src.
//
// Input that is cut short or followed by other bytes is an error, with one
// exception that no reader can avoid: a stream cut exactly between two gzip
// members, snappy chunks, or lz4 or zstd frames is itself a whole stream.
func (c Codec) Decompress(dst, src []byte, limit int) ([]byte, error) {
	return c.decompress(dst, src, limit, standard)
}

// DecompressAsKafka is Decompress by the rules of Kafka's own readers, which
// decide what a broker accepts and so what a log can hold. They differ from the
// codecs' standards both ways: they pass over some bytes that follow a stream,
// say, and refuse lz4 with linked blocks. magic is that of the batch.
func (c Codec) DecompressAsKafka(dst, src []byte, limit int, magic int8) ([]byte, error) {
	if magic == 0 {
		return c.decompress(dst, src, limit, kafkaV0)
	}
	return c.decompress(dst, src, limit, kafka)
}

// A reader is whose rules a stream is read by.
type reader uint8

const (
	standard reader = iota
	kafka
	kafkaV0 // as kafka, but lz4's header checksum is not checked
)

func (c Codec) decompress(dst, src []byte, limit int, as reader) ([]byte, error) {
	if !c.Valid() {
		return dst, c.errUnknown()
	}
	if limit < 0 {
		return dst, ErrTooLarge
	}
	room := limit
	if spare := cap(dst) - len(dst); spare < limit {
		room = min(limit, max(spare, c.SizeHint(src)))
	}
	// The decoders fill a buffer of fixed size. Starting over in a larger one
	// is rare, and spares each of them a second, growing mode.
	for {
		dst = slices.Grow(dst, room)
		n, err := c.decode(dst[len(dst):][:room:room], src, as)
		switch {
		case err == nil:
			return dst[:len(dst)+n], nil
		case !errors.Is(err, ErrTooLarge):
			return dst, fmt.Errorf("decompress %v: %w", c, err)
		case room == limit:
			return dst, ErrTooLarge
		}
		room += min(limit-room, max(room, minGuess))
	}
}

// decode writes the content of src to the start of out and returns its length,
// or ErrTooLarge if it does not fit.
func (c Codec) decode(out, src []byte, as reader) (int, error) {
	if c != None && len(src) == 0 {
		return 0, errTruncated
	}
	switch c {
	case Gzip:
		return decodeGzip(out, src, as)
	case Snappy:
		return decodeSnappy(out, src, as)
	case LZ4:
		return decodeLZ4(out, src, as)
	case Zstd:
		return decodeZstd(out, src, as)
	default:
		if len(src) > len(out) {
			return 0, ErrTooLarge
		}
		return copy(out, src), nil
	}
}

// SizeHint returns a first guess at the decompressed size of src, from its
// framing alone. It is exact where the stream declares its size, except that
// gzip declares only its last member's; elsewhere it is usually enough. It is
// never more than src could expand to, and may be 0 for damaged or padded input.
func (c Codec) SizeHint(src []byte) int {
	var n uint64
	switch c {
	case Gzip:
		n = gzipSizeHint(src)
	case Snappy:
		n = snappySizeHint(src)
	case LZ4:
		n = lz4SizeHint(src)
	case Zstd:
		n, _ = measureZstd(src) // Decompress reports the damage.
	default:
		return len(src)
	}
	return int(min(n, math.MaxInt))
}

const (
	// guessRatio is above what batches of text or JSON usually reach.
	guessRatio = 16
	// minGuess covers small, repetitive batches, whose ratio can be anything.
	minGuess = 4 << 10
)

// guessBlock guesses the content of a compressed block of n bytes that can hold
// at most bound. Writers fill every block of a frame but the last.
func guessBlock(n int, bound uint64, last bool) uint64 {
	if !last {
		return bound
	}
	return min(bound, max(uint64(n)*guessRatio, minGuess))
}
