//go:build e2e

package e2e

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kerr"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
)

// A verdict says who reads a payload in a v2 batch.
type verdict int

const (
	neither verdict = iota
	both
	// kafkaAlone is where what Kafka reads depends on its buffers. kproxy leaves
	// such a batch as it came, and cannot convert it.
	kafkaAlone
)

// A packing makes a payload of the records in raw.
type packing func(raw []byte) []byte

func followedBy(pack packing, tail ...byte) packing {
	return func(raw []byte) []byte { return append(pack(raw), tail...) }
}

func zeros(n int) []byte { return make([]byte, n) }

// edited changes the byte at i, counted from the end if negative.
func edited(pack packing, i int, xor byte) packing {
	return func(raw []byte) []byte {
		payload := pack(raw)
		payload[(i+len(payload))%len(payload)] ^= xor
		return payload
	}
}

func cutShort(pack packing, n int) packing {
	return func(raw []byte) []byte {
		payload := pack(raw)
		return payload[:len(payload)-n]
	}
}

// inTwo packs each half of the records by itself, with bytes between.
func inTwo(pack packing, between ...byte) packing {
	return func(raw []byte) []byte { return slices.Concat(pack(raw[:len(raw)/2]), between, pack(raw[len(raw)/2:])) }
}

// again follows the stream with a second one of the same records, less its last cut bytes.
func again(pack packing, cut int) packing {
	return func(raw []byte) []byte { return append(pack(raw), cutShort(pack, cut)(raw)...) }
}

// gzipWithHeader gives the member other flags, and the fields that they announce.
func gzipWithHeader(flags byte, fields []byte) packing {
	const headerChecksum = 0x02
	return func(raw []byte) []byte {
		member := batch.Gzip.Compress(raw)
		header := slices.Concat(member[:3], []byte{flags}, member[4:10], fields)
		if flags&headerChecksum != 0 {
			header = binary.LittleEndian.AppendUint16(header, uint16(crc32.ChecksumIEEE(header)))
		}
		return append(header, member[10:]...)
	}
}

// lz4Blocks frames the blocks that split makes. A block's length has its top bit set if it is stored.
func lz4Blocks(descriptor string, split func(raw []byte) (stored, compressed []byte), endMark uint32) packing {
	return func(raw []byte) []byte {
		stored, compressed := split(raw)
		frame := append(binary.LittleEndian.AppendUint32([]byte("\x04\x22\x4d\x18"+descriptor), uint32(len(stored))|1<<31), stored...)
		if compressed != nil {
			frame = append(binary.LittleEndian.AppendUint32(frame, uint32(len(compressed))), compressed...)
		}
		return binary.LittleEndian.AppendUint32(frame, endMark)
	}
}

// Each descriptor ends in its checksum.
const lz4Independent, lz4Linked = "\x60\x40\x82", "\x40\x40\xc0"

func allStored(raw []byte) (stored, compressed []byte) { return raw, nil }

// endingInMatch compresses the zeros that end raw, and leaves some literals after the match.
func endingInMatch(literals int) func([]byte) (stored, compressed []byte) {
	return func(raw []byte) (stored, compressed []byte) {
		const match = 8
		return raw[:len(raw)-1-match-literals], append([]byte{1<<4 | (match - 4), 0, 1, 0, byte(literals << 4)}, zeros(literals)...)
	}
}

func zstdWith(options ...zstd.EOption) packing {
	return func(raw []byte) []byte {
		encoder, err := zstd.NewWriter(nil, options...)
		if err != nil {
			panic(err)
		}
		return encoder.EncodeAll(raw, nil)
	}
}

// zstdStored is a frame of one raw block, with a window of 2^log bytes.
func zstdStored(log byte, declareSize bool) packing {
	return func(raw []byte) []byte {
		frame := []byte{0x28, 0xb5, 0x2f, 0xfd, 0, (log - 10) << 3}
		if declareSize {
			frame = binary.LittleEndian.AppendUint32(frame, uint32(len(raw)))
			frame[4] = 0x80
		}
		return append(binary.LittleEndian.AppendUint32(frame, uint32(len(raw)<<3|1))[:len(frame)+3], raw...)
	}
}

var (
	asGzip, asXerial, asLZ4 packing = batch.Gzip.Compress, batch.Snappy.Compress, batch.LZ4.Compress
	asRawSnappy             packing = func(raw []byte) []byte { return snappy.Encode(nil, raw) }
	asSummedLZ4             packing = func(raw []byte) []byte { return batch.LZ4Frame(raw, lz4.ChecksumOption(true)) }
	asZstd                          = zstdWith(zstd.WithEncoderCRC(false))

	gzipHeader     = []byte("\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\x00")
	skippableFrame = []byte("\x50\x2a\x4d\x18\x03\x00\x00\x00abc")
)

var oddPayloads = []struct {
	name  string
	codec batch.Codec
	pack  packing
	verdict
}{
	{"a few zeros after it", batch.Gzip, followedBy(asGzip, zeros(3)...), both},
	{"many zeros after it", batch.Gzip, followedBy(asGzip, zeros(10_000)...), both},
	{"text after it", batch.Gzip, followedBy(asGzip, []byte("thirty bytes that are no gzip.")...), both},
	{"a lone header after it", batch.Gzip, followedBy(asGzip, gzipHeader...), both},
	{"two members", batch.Gzip, inTwo(asGzip), both},
	{"an empty member after it", batch.Gzip, followedBy(asGzip, asGzip(nil)...), both},
	{"the records again, after a zero", batch.Gzip, func(raw []byte) []byte { return slices.Concat(asGzip(raw), zeros(1), asGzip(raw)) }, both},
	{"every header field, and a long name", batch.Gzip, gzipWithHeader(0x1e, slices.Concat([]byte("\x01\x00x"), bytes.Repeat([]byte("n"), 600), zeros(2))), both},
	{"a reserved flag", batch.Gzip, gzipWithHeader(0x80, nil), both},
	{"a zero between two members", batch.Gzip, inTwo(asGzip, 0), neither},
	{"the records again", batch.Gzip, again(asGzip, 0), neither},
	{"a cut member after it", batch.Gzip, again(asGzip, 40), neither},
	{"a wrong checksum", batch.Gzip, edited(asGzip, -8, 1), neither},
	{"a wrong size", batch.Gzip, edited(asGzip, -4, 1), neither},
	{"a cut trailer", batch.Gzip, cutShort(asGzip, 4), neither},

	{"three bytes after it", batch.Snappy, followedBy(asXerial, 0, 0, 7), both},
	{"two streams", batch.Snappy, inTwo(asXerial), both},
	{"an empty chunk after it", batch.Snappy, followedBy(asXerial, 0, 0, 0, 1, 0), both},
	{"version 0", batch.Snappy, edited(asXerial, 11, 1), both},
	{"version 0 in a second stream", batch.Snappy, inTwo(edited(asXerial, 11, 1)), neither},
	{"four zeros after it", batch.Snappy, followedBy(asXerial, zeros(4)...), neither},
	{"a cut header after it", batch.Snappy, followedBy(asXerial, asXerial(nil)[:10]...), neither},
	{"the records again", batch.Snappy, again(asXerial, 0), neither},
	{"a cut chunk", batch.Snappy, cutShort(asXerial, 1), neither},
	{"raw, with a zero after it", batch.Snappy, followedBy(asRawSnappy, 0), neither},
	{"raw, with a cut copy after it", batch.Snappy, followedBy(asRawSnappy, 2), neither},

	{"zeros after it", batch.LZ4, followedBy(asLZ4, zeros(3)...), both},
	{"text after it", batch.LZ4, followedBy(asLZ4, []byte("thirty bytes that are not lz4.")...), both},
	{"the records again", batch.LZ4, again(asLZ4, 0), both},
	{"a wrong content checksum", batch.LZ4, edited(asSummedLZ4, -1, 1), both},
	{"a wrong content size", batch.LZ4, func(raw []byte) []byte {
		return slices.Concat(batch.LZ4Frame(zeros(9), lz4.SizeOption(9), lz4.ChecksumOption(false))[:15], asLZ4(raw)[7:])
	}, both},
	{"an empty stored block for an end mark", batch.LZ4, lz4Blocks(lz4Independent, allStored, 1<<31), both},
	{"an empty block at the end", batch.LZ4, lz4Blocks(lz4Independent, func(raw []byte) (_, _ []byte) { return raw, zeros(1) }, 0), both},
	{"five literals after the last match", batch.LZ4, lz4Blocks(lz4Independent, endingInMatch(5), 0), both},
	{"no literal after the last match", batch.LZ4, lz4Blocks(lz4Independent, endingInMatch(0), 0), neither},
	{"four literals after the last match", batch.LZ4, lz4Blocks(lz4Independent, endingInMatch(4), 0), neither},
	{"linked blocks", batch.LZ4, lz4Blocks(lz4Linked, allStored, 0), neither},
	{"the header checksum of v0", batch.LZ4, edited(asLZ4, 6, 0x82^0x1a), neither},
	{"another header checksum", batch.LZ4, edited(asLZ4, 6, 1), neither},
	{"two frames", batch.LZ4, inTwo(asLZ4), neither},
	{"a skippable frame first", batch.LZ4, func(raw []byte) []byte { return append(slices.Clone(skippableFrame), asLZ4(raw)...) }, neither},
	{"no end mark", batch.LZ4, cutShort(asLZ4, 4), neither},
	{"no content checksum where one is announced", batch.LZ4, cutShort(asSummedLZ4, 4), neither},
	{"a wrong block checksum", batch.LZ4, edited(func(raw []byte) []byte {
		return batch.LZ4Frame(raw, lz4.BlockChecksumOption(true), lz4.ChecksumOption(false))
	}, -5, 1), neither},

	{"two frames", batch.Zstd, inTwo(asZstd), both},
	{"skippable frames between and after", batch.Zstd, followedBy(inTwo(asZstd, skippableFrame...), skippableFrame...), both},
	{"a cut skippable frame after it", batch.Zstd, followedBy(asZstd, skippableFrame[:9]...), both},
	{"half a magic number after it", batch.Zstd, followedBy(asZstd, 0x28, 0xb5), both},
	{"a frame after it that is cut in its first block", batch.Zstd, again(asZstd, 40), both},
	{"a window of 128 MiB", batch.Zstd, zstdStored(27, false), both},
	{"a window of 256 MiB, and a small declared size", batch.Zstd, zstdStored(28, true), both},
	{"two frames, the second without its checksum", batch.Zstd, cutShort(inTwo(zstdWith(zstd.WithEncoderCRC(true))), 4), kafkaAlone},
	{"a window of 256 MiB", batch.Zstd, zstdStored(28, false), neither},
	{"a zero after it", batch.Zstd, followedBy(asZstd, 0), neither},
	{"many zeros after it", batch.Zstd, followedBy(asZstd, zeros(30)...), neither},
	{"the records again", batch.Zstd, again(asZstd, 0), neither},
	{"a wrong checksum", batch.Zstd, edited(zstdWith(zstd.WithEncoderCRC(true)), -1, 1), neither},
	{"no checksum where one is announced", batch.Zstd, cutShort(zstdWith(zstd.WithEncoderCRC(true)), 4), neither},
}

// packedRecords end in zeros in every format, for endingInMatch.
func packedRecords() []batch.Record {
	records := batch.Sample(5)
	records[4].Value = zeros(40)
	return records
}

func TestKproxyReadsThePayloadsThatKafkaReads(t *testing.T) {
	t.Parallel()
	for _, cluster := range []*kafka.Cluster{kafka391(t), oneBroker(t)} {
		proxy := kproxy.Start(t, cluster.Addr(), `rules: [{produce: {codec: none}, fetch: {codec: none}}]`)
		asItCame, rewritten := cluster.NewPartition(t), cluster.NewPartition(t)
		for _, odd := range oddPayloads {
			t.Run(fmt.Sprint(odd.codec, ", ", odd.name), func(t *testing.T) {
				direct, proxied := kafka.Dial(t, cluster.Addr()), kafka.Dial(t, proxy.Addr)
				records := packedRecords()
				sent := batch.New(batch.V2, odd.codec, records).EncodeWith(odd.pack)
				want, got := direct.Produce(9, asItCame, sent), proxied.Produce(9, rewritten, sent)
				wantEqual(t, "whether Kafka reads it", want.ErrorCode == 0, odd.verdict != neither)
				wantEqual(t, "error under a rule", got.ErrorCode, want.ErrorCode)
				switch records = batch.At(want.BaseOffset, records); odd.verdict {
				case both:
					wantBatches(t, "stored under a rule", direct.Fetch(kafka.FetchRequest(11, rewritten, got.BaseOffset)), batch.V2, batch.None, records)
					wantBatches(t, "fetched under a rule", proxied.Fetch(kafka.FetchRequest(11, asItCame, want.BaseOffset)), batch.V2, batch.None, records)
					wantRecords(t, "fetched in v1", batch.Records(proxied.Fetch(kafka.FetchRequest(3, asItCame, want.BaseOffset))), batch.V1.Keep(records))
				case kafkaAlone:
					stored := fetchOne(direct, 11, rewritten, got.BaseOffset, 1<<20).RecordBatches
					wantEqual(t, "stored as it came", bytes.HasSuffix(stored, sent[batch.V2HeaderSize:]), true)
				case neither:
				}
			})
		}
	}
}

// In v0 and v1 there is no count of records, so more payloads are valid, and with
// more or fewer records. Kafka 3.9 says which.
func TestKproxyReadsTheWrappersThatKafkaReads(t *testing.T) {
	t.Parallel()
	on39, proxied := playTwice(t, func(t *testing.T, x *play) {
		p := x.partition()
		for _, odd := range oddPayloads {
			for _, format := range []batch.Format{batch.V0, batch.V1} {
				if odd.codec == batch.Zstd {
					continue
				}
				records := x.records(4)
				records[3].Value = zeros(40)
				answer := x.conn.Produce(2, p, batch.New(format, odd.codec, records).EncodeWith(odd.pack))
				if answer.ErrorCode != 0 {
					// There, the decompressor's exception escapes.
					x.note("%v %v, %s: refused: %t", format, odd.codec, odd.name, answer.ErrorCode == -1 || answer.ErrorCode == kerr.InvalidRecord.Code)
					continue
				}
				stored := kafka.Dial(t, x.cluster.Addr()).Fetch(kafka.FetchRequest(11, p, answer.BaseOffset))
				x.note("%v %v, %s: stored %v", format, odd.codec, odd.name, batch.At(0, batch.Records(stored)))
			}
		}
	})
	for i := range on39 {
		want := on39[i]
		// Of these Kafka reads half, which ends in a cut message: see badSetDifferences.
		if name, _, _ := strings.Cut(want, ":"); strings.HasSuffix(name, "gzip, a zero between two members") || strings.HasSuffix(name, "lz4, two frames") {
			want = name + ": refused: true"
		}
		if proxied[i] != want {
			t.Errorf("\n got %.200s\nwant %.200s", proxied[i], want)
		}
	}
}
