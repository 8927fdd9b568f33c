package batch

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/snappy/xerial"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// Codec is Kafka's id of a compression codec.
type Codec int8

// The codecs.
const (
	None Codec = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

// Codecs lists them all. LegacyCodecs lists those that formats v0 and v1 can carry.
var (
	Codecs       = []Codec{None, Gzip, Snappy, LZ4, Zstd}
	LegacyCodecs = []Codec{None, Gzip, Snappy, LZ4}
)

// String returns the name that Kafka, its clients and kproxy all use.
func (c Codec) String() string {
	return [...]string{"none", "gzip", "snappy", "lz4", "zstd", "codec 5", "codec 6", "codec 7"}[c]
}

// MarshalText returns the codec's name.
func (c Codec) MarshalText() ([]byte, error) { return []byte(c.String()), nil }

// Compress compresses raw in the dialect of the Java client.
func (c Codec) Compress(raw []byte) []byte {
	var out bytes.Buffer
	switch c {
	case Gzip:
		writeAll(gzip.NewWriter(&out), raw)
	case Snappy:
		return Xerial(raw, 32<<10)
	case LZ4:
		return LZ4Frame(raw, lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false))
	case Zstd:
		w, err := zstd.NewWriter(&out, zstd.WithEncoderConcurrency(1))
		must(err)
		writeAll(w, raw)
	default:
		return raw
	}
	return out.Bytes()
}

// Xerial compresses raw with snappy, in snappy-java's framing and chunks of the given size.
func Xerial(raw []byte, chunkSize int) []byte {
	out := []byte("\x82SNAPPY\x00\x00\x00\x00\x01\x00\x00\x00\x01")
	for chunk := range slices.Chunk(raw, chunkSize) {
		block := snappy.Encode(nil, chunk)
		out = append(be.AppendUint32(out, uint32(len(block))), block...)
	}
	return out
}

// LZ4Frame compresses raw into one lz4 frame.
func LZ4Frame(raw []byte, options ...lz4.Option) []byte {
	var out bytes.Buffer
	w := lz4.NewWriter(&out)
	must(w.Apply(options...))
	writeAll(w, raw)
	return out.Bytes()
}

func (c Codec) decompress(payload []byte) ([]byte, error) {
	switch c {
	case None:
		return payload, nil
	case Gzip:
		r, err := gzip.NewReader(bytes.NewReader(payload))
		if err != nil {
			return nil, err
		}
		r.Multistream(false) // librdkafka reads no second member either.
		return io.ReadAll(r)
	case Snappy:
		return xerial.Decode(payload) // It takes raw snappy too.
	case LZ4:
		return io.ReadAll(lz4.NewReader(bytes.NewReader(payload)))
	case Zstd:
		r, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return nil, err
		}
		defer r.Close()
		return r.DecodeAll(payload, nil)
	default:
		return nil, fmt.Errorf("unknown %v", c)
	}
}

func writeAll(w io.WriteCloser, raw []byte) {
	_, err := w.Write(raw)
	must(errors.Join(err, w.Close()))
}

// must is for compressors, which cannot fail on writing to memory.
func must(err error) {
	if err != nil {
		panic(err)
	}
}
