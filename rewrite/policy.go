package rewrite

import "kproxy/codec"

// Format is a message format, Kafka's "magic".
type Format uint8

// The formats, oldest first. The zero value names none.
const (
	AnyFormat Format = iota
	V0
	V1
	V2
)

// String returns "v0", "v1", "v2" or "any".
func (f Format) String() string {
	if f < V0 || f > V2 {
		return "any"
	}
	return [...]string{V0: "v0", V1: "v1", V2: "v2"}[f]
}

// Target is what the operator would like batches to become. Reaching it is
// optional: a batch that cannot be brought there goes on as it came. The zero
// value changes nothing.
type Target struct {
	// Recompress is false to keep each batch's own codec.
	Recompress bool
	Codec      codec.Codec
	// Level is on the codec's own scale; zero is its default.
	Level int
	// Format is AnyFormat to keep each batch's own.
	Format Format
}
