// Package footprint says how much memory a kproxy process may take. The Helm
// chart repeats Promised in its notes, and a test keeps the two equal.
package footprint

import "math"

// ConnectionBytes is what one connection costs outside the budget, with its
// share of garbage: stacks, windows, and TLS on both sides.
const ConnectionBytes = 128 << 10

// leastBudget is what a smaller one counts as: the runtime has needs of its own.
const leastBudget = 42 << 20

// Shares is how limits.memory is divided. No user of one waits for another.
type Shares struct {
	Requests, Replies, WideWindows int64
	Codecs, Cache                  int
	// Merging is the part of Requests that writes may take while they are merged.
	Merging int
	// HeldFetch is no share, but the most that one reply under a rule may ask for.
	HeldFetch int
}

// Share divides budget.
func Share(budget int64) Shares {
	part := budget / 32
	size := func(parts int64) int { return int(min(parts*part, math.MaxInt32)) }
	return Shares{
		Requests: 8 * part, Replies: 9 * part, WideWindows: 3 * part, Codecs: size(8), Cache: size(4),
		Merging: size(4), HeldFetch: max(size(2), 256<<10),
	}
}

// Promised returns the most RSS with that many connections, while no frame or
// batch is larger than LargestFrame. budget is limits.memory.
func Promised(budget int64, connections int) int64 {
	return 2*min(max(budget, leastBudget), math.MaxInt64/4) + Connections(connections)
}

// Connections returns the part of Promised that is for connections.
func Connections(n int) int64 { return capped(n) * ConnectionBytes }

// LargestFrame returns the size up to which frames and batches keep within Promised.
func LargestFrame(budget int64) int64 { return budget / 16 }

// Overdraft returns what larger ones can add. In each direction one frame may
// pass the budget with its input, the rewritten batches and their encoding, and
// one batch with its records and their scratch space.
func Overdraft(maxFrameBytes, maxDecompressedBytes int) int64 {
	const directions = 2
	return directions * 3 * (capped(maxFrameBytes) + capped(maxDecompressedBytes))
}

// capped keeps the sums from overflowing. No frame or count of sockets is larger.
func capped(n int) int64 { return int64(min(n, math.MaxInt32)) }
