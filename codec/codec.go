// Package codec compresses and decompresses Kafka record payloads. It reads
// every dialect that real clients write, and writes only what all of them read.
package codec

import "strconv"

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

var names = [...]string{"none", "gzip", "snappy", "lz4", "zstd"}

// String returns the name that Kafka's compression.type gives the codec.
func (c Codec) String() string {
	if int(c) < len(names) {
		return names[c]
	}
	return "codec " + strconv.Itoa(int(c))
}
