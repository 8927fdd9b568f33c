package codec

import (
	"sync"
	"time"
)

// The codecs that Kafka knows.
const (
	None Codec = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

// table has all that differs between codecs. Memory is what a context holds after
// large and mixed input, rounded up. Time lies between that for JSON and that for
// prose on one core: only its order of magnitude matters.
var table = [...]row{
	None: {
		name:       "none",
		newEncoder: stateless(appendPlain), newDecoder: statelessDecoder(decodePlain),
		maxLen: func(n int) int { return n }, sizeHint: func(src []byte) uint64 { return uint64(len(src)) },
		decoder:  mode{nsPerByte: 0.1},
		encoders: []mode{{nsPerByte: 0.1}},
	},
	Gzip: {
		name: "gzip", minLevel: -1, defaultLevel: gzipDefaultLevel, levels: "1 to 9, or -1",
		newEncoder: newGzipEncoder, newDecoder: newGzipDecoder, maxLen: maxGzipLen, sizeHint: gzipSizeHint,
		decoder: mode{kib: 96, nsPerByte: 1.5},
		encoders: []mode{
			{upTo: -1, kib: 1152, nsPerByte: 7.5},
			{upTo: 1, kib: 896, nsPerByte: 4},
			{upTo: 2, kib: 1280, nsPerByte: 4},
			{upTo: 3, kib: 1280, nsPerByte: 5},
			{upTo: 4, kib: 1024, nsPerByte: 5.5},
			{upTo: 5, kib: 1152, nsPerByte: 7},
			{upTo: 6, kib: 1152, nsPerByte: 7.5},
			{upTo: 7, kib: 1152, nsPerByte: 15},
			{upTo: 8, kib: 1152, nsPerByte: 23},
			{upTo: 9, kib: 1536, nsPerByte: 45},
		},
	},
	Snappy: {
		name:       "snappy",
		newEncoder: stateless(appendSnappy), newDecoder: statelessDecoder(decodeSnappy), maxLen: maxSnappyLen, sizeHint: snappySizeHint,
		decoder:  mode{nsPerByte: 0.7},
		encoders: []mode{{kib: 96, nsPerByte: 1.6}}, // tables that the library pools itself
	},
	LZ4: {
		name: "lz4", defaultLevel: lz4FastLevel, levels: "1 to 17",
		newEncoder: newLZ4Encoder, newDecoder: statelessDecoder(decodeLZ4), maxLen: maxLZ4Len, sizeHint: lz4SizeHint,
		decoder: mode{nsPerByte: 0.3},
		encoders: []mode{
			{upTo: 2, kib: 288, nsPerByte: 4.5},
			{upTo: 5, kib: 288, nsPerByte: 13},
			{upTo: 8, kib: 288, nsPerByte: 20},
			{upTo: lz4FastLevel, kib: 160, nsPerByte: 1.8},
			{upTo: 17, kib: 352, nsPerByte: 45},
		},
	},
	Zstd: {
		name: "zstd", minLevel: -131072, defaultLevel: 3, levels: "-131072 to 22",
		newEncoder: newZstdEncoder, newDecoder: newZstdDecoder, maxLen: maxZstdLen, sizeHint: zstdSizeHint,
		decoder: mode{kib: 384, nsPerByte: 0.6},
		encoders: []mode{
			{upTo: 2, kib: 3328, nsPerByte: 3.5},
			{upTo: 5, kib: 4608, nsPerByte: 5},
			{upTo: 9, kib: 7680, nsPerByte: 10},
			{upTo: 17, kib: 38 << 10, nsPerByte: 50},
			{upTo: 22, kib: 20 << 10, nsPerByte: 340},
		},
	},
}

type row struct {
	name string
	// The highest level is the last encoder's. levels words the range for an
	// error, and is empty if the codec has none.
	minLevel, defaultLevel int
	levels                 string

	newEncoder func(level int) (encodeFunc, error)
	newDecoder func() (decodeFunc, error)
	maxLen     func(n int) int
	sizeHint   func(src []byte) uint64

	decoder  mode
	encoders []mode // in order of level
}

// An encodeFunc appends to dst, which has maxLen(len(src)) to spare. o.Level is
// zero only if the codec has no levels.
type encodeFunc func(dst, src []byte, o Options) ([]byte, error)

// A decodeFunc writes the content of src to the start of out and returns its
// length, or ErrTooLarge if it does not fit.
type decodeFunc func(out, src []byte, as reader) (int, error)

// A mode is a codec's decoder, or its encoder for the levels that share a context.
type mode struct {
	upTo      int // the highest of those levels
	kib       int
	nsPerByte float64
	pool      sync.Pool // of *Context, for callers that bring none
}

// All returns every codec in order of number, None first.
func All() []Codec {
	all := make([]Codec, len(table))
	for i := range all {
		all[i] = Codec(i)
	}
	return all
}

// row returns None's for a codec that is not valid.
func (c Codec) row() *row {
	if !c.Valid() {
		c = None
	}
	return &table[c]
}

func (r *row) encoder(level int) *mode {
	if level == 0 {
		level = r.defaultLevel
	}
	i := 0
	for i < len(r.encoders)-1 && r.encoders[i].upTo < level {
		i++
	}
	return &r.encoders[i]
}

// Cost is what one kind of call takes. Calls with equal Costs can use the same Context.
type Cost struct{ mode *mode }

// CompressCost returns the cost of compressing at a level.
func (c Codec) CompressCost(level int) Cost { return Cost{c.row().encoder(level)} }

// DecompressCost returns the cost of decompressing.
func (c Codec) DecompressCost() Cost { return Cost{&c.row().decoder} }

// ContextBytes returns the memory that a Context holds for such calls.
func (c Cost) ContextBytes() int { return c.mode.kib << 10 }

// Time estimates the CPU time for n uncompressed bytes.
func (c Cost) Time(n int) time.Duration { return time.Duration(float64(n) * c.mode.nsPerByte) }

func stateless(f encodeFunc) func(int) (encodeFunc, error) {
	return func(int) (encodeFunc, error) { return f, nil }
}

func statelessDecoder(f decodeFunc) func() (decodeFunc, error) {
	return func() (decodeFunc, error) { return f, nil }
}

func appendPlain(dst, src []byte, _ Options) ([]byte, error) { return append(dst, src...), nil }

func decodePlain(out, src []byte, _ reader) (int, error) {
	if len(src) > len(out) {
		return 0, ErrTooLarge
	}
	return copy(out, src), nil
}
