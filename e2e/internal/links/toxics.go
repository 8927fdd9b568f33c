package links

import "time"

// Stream is one direction of a connection.
type Stream string

// The streams.
const (
	Requests Stream = "upstream"
	Replies  Stream = "downstream"
)

// Toxic is one of toxiproxy's faults.
type Toxic struct {
	Type   string `json:"type"`
	Stream Stream `json:"stream"`
	// Toxicity is the share of connections that it affects.
	Toxicity   float64        `json:"toxicity"`
	Attributes map[string]int `json:"attributes"`
}

// Slow delays both streams by about d.
func Slow(d time.Duration) []Toxic {
	ms := int(d.Milliseconds())
	return both("latency", map[string]int{"latency": ms, "jitter": ms / 2})
}

// Slice delivers both streams in pieces of about size bytes.
func Slice(size int) []Toxic {
	return both("slicer", map[string]int{"average_size": size, "size_variation": size / 2, "delay": 10})
}

// Reset resets each connection once a stream has carried size bytes, which is likely in mid-frame.
func Reset(stream Stream, size int) []Toxic {
	return []Toxic{
		{"limit_data", stream, 1, map[string]int{"bytes": size}},
		// This one would strike at the first byte. Idle, it still turns the other's close into a reset.
		{"reset_peer", stream, 0, map[string]int{}},
	}
}

func both(kind string, attributes map[string]int) []Toxic {
	return []Toxic{{kind, Requests, 1, attributes}, {kind, Replies, 1, attributes}}
}
