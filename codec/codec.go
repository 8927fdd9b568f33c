// Package codec compresses and decompresses Kafka record payloads. It reads
// every dialect that real clients write, and writes only what all of them read.
//
// Everything here but a Context is safe for concurrent use. A call does all its
// work on the calling goroutine, so that thread's CPU clock measures it. A Codec's
// methods use pooled contexts. No context keeps a reference to a caller's buffers.
//
// A codec is one file, and one row of the table in table.go.
package codec

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// Codec is a compression type, numbered as in a batch's attributes.
type Codec uint8

// ErrTooLarge means that the input holds, or plausibly declares, more than the
// limit given to Decompress. Sound input never fails in any other way, so a
// larger limit is worth trying after this error and after no other.
var ErrTooLarge = errors.New("decompressed size is over the limit")

var errTruncated = errors.New("input is cut short")

// Parse returns the codec with the given name, in any letter case.
func Parse(name string) (Codec, error) {
	var names []string
	for _, c := range All() {
		if strings.EqualFold(name, c.String()) {
			return c, nil
		}
		names = append(names, c.String())
	}
	return None, fmt.Errorf("unknown codec %q: want one of %s", name, strings.Join(names, ", "))
}

// String returns the name that Kafka's compression.type gives the codec.
func (c Codec) String() string {
	if c.Valid() {
		return table[c].name
	}
	return "codec " + strconv.Itoa(int(c))
}

// Valid reports whether c is one of the five codecs. A batch's attributes have
// room for three more.
func (c Codec) Valid() bool { return int(c) < len(table) }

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
	//     10 to 17, and 18 to 22. CompressCost says what each takes.
	Level int

	// LegacyLZ4 writes the wrong lz4 header checksum, which Kafka 0.8 and 0.9
	// demand in format v0. Other codecs ignore it.
	LegacyLZ4 bool
}

// CheckLevel returns an error if Kafka would refuse level for the codec.
// Zero always passes, and stands for DefaultLevel.
func (c Codec) CheckLevel(level int) error {
	switch r := c.row(); {
	case r.minLevel <= level && level <= r.encoders[len(r.encoders)-1].upTo:
		return nil
	case r.levels == "":
		return fmt.Errorf("level %d is not valid: %v has no levels", level, c)
	default:
		return fmt.Errorf("%v level %d is out of range: want %s", c, level, r.levels)
	}
}

// DefaultLevel returns the level that 0 stands for, which is Kafka's default,
// or 0 if the codec has no levels.
func (c Codec) DefaultLevel() int { return c.row().defaultLevel }

// A Context holds an encoder or a decoder between calls, for a caller that
// accounts for their memory. It serves one call at a time, and starts afresh when
// a call's Cost is not that of the last. The zero value is ready for use.
type Context struct {
	mode   *mode
	encode encodeFunc
	decode decodeFunc
}

func (m *mode) borrow() *Context {
	if x, ok := m.pool.Get().(*Context); ok {
		return x
	}
	return new(Context)
}

// Compress appends the compressed form of src to dst, first growing dst if it
// has less than MaxCompressedLen(len(src)) to spare. All of that room may be
// written to, and must not overlap src. On error dst keeps its length.
func (c Codec) Compress(dst, src []byte, o Options) ([]byte, error) {
	m := c.row().encoder(o.Level)
	x := m.borrow()
	defer m.pool.Put(x)
	return x.Compress(c, dst, src, o)
}

// Compress is Codec.Compress in this context.
func (x *Context) Compress(c Codec, dst, src []byte, o Options) ([]byte, error) {
	if err := c.CheckLevel(o.Level); err != nil {
		return dst, err
	}
	if !c.Valid() {
		return dst, c.errUnknown()
	}
	r := c.row()
	o.Level = cmp.Or(o.Level, r.defaultLevel)
	if m := r.encoder(o.Level); x.mode != m {
		encode, err := r.newEncoder(o.Level)
		if err != nil {
			return dst, fmt.Errorf("compress %v: %w", c, err)
		}
		*x = Context{mode: m, encode: encode}
	}
	dst = slices.Grow(dst, r.maxLen(len(src)))
	out, err := x.encode(dst, src, o)
	if err != nil {
		return dst, fmt.Errorf("compress %v: %w", c, err)
	}
	return out, nil
}

// MaxCompressedLen returns the spare capacity with which Compress handles any
// n bytes, at any level, without reallocating dst.
func (c Codec) MaxCompressedLen(n int) int { return c.row().maxLen(n) }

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
	return c.decompress(dst, src, limit, kafkaReader(magic))
}

// DecompressAsKafka is Codec.DecompressAsKafka in this context.
func (x *Context) DecompressAsKafka(c Codec, dst, src []byte, limit int, magic int8) ([]byte, error) {
	return x.decompress(c, dst, src, limit, kafkaReader(magic))
}

// A reader is whose rules a stream is read by.
type reader uint8

const (
	standard reader = iota
	kafka
	kafkaV0 // as kafka, but lz4's header checksum is not checked
)

func kafkaReader(magic int8) reader {
	if magic == 0 {
		return kafkaV0
	}
	return kafka
}

func (c Codec) decompress(dst, src []byte, limit int, as reader) ([]byte, error) {
	m := &c.row().decoder
	x := m.borrow()
	defer m.pool.Put(x)
	return x.decompress(c, dst, src, limit, as)
}

func (x *Context) decompress(c Codec, dst, src []byte, limit int, as reader) ([]byte, error) {
	if !c.Valid() {
		return dst, c.errUnknown()
	}
	if limit < 0 {
		return dst, ErrTooLarge
	}
	if c != None && len(src) == 0 {
		return dst, fmt.Errorf("decompress %v: %w", c, errTruncated)
	}
	if r := c.row(); x.mode != &r.decoder {
		decode, err := r.newDecoder()
		if err != nil {
			return dst, fmt.Errorf("decompress %v: %w", c, err)
		}
		*x = Context{mode: &r.decoder, decode: decode}
	}
	room := limit
	if spare := cap(dst) - len(dst); spare < limit {
		room = min(limit, max(spare, c.SizeHint(src)))
	}
	// The decoders fill a buffer of fixed size. Starting over in a larger one
	// is rare, and spares each of them a second, growing mode.
	for {
		dst = slices.Grow(dst, room)
		n, err := x.decode(dst[len(dst):][:room:room], src, as)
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

// SizeHint returns a first guess at the decompressed size of src, from its
// framing alone. It is exact where the stream declares its size, except that
// gzip declares only its last member's; elsewhere it is usually enough. It is
// never more than src could expand to, and may be 0 for damaged or padded input.
func (c Codec) SizeHint(src []byte) int { return int(min(c.row().sizeHint(src), math.MaxInt)) }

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
