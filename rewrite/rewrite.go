// Package rewrite recompresses, converts and merges Kafka record batches without
// changing the records. It works on the records fields of one request or
// reply, and knows nothing of sockets or of the messages around them.
//
// Each call's maxBytes is what its output may grow to. Output that is no larger
// than the input always fits, so zero only forbids growth.
//
// A Target is not allowed to change what a broker makes of a produced batch, nor
// to give a fetched one a shape that a known consumer misreads.
//
// A checksum is verified before its batch is touched. A rewrite that is only
// wanted (Target) and cannot be done passes the original on; one that is
// required (Peer) becomes that partition's error. No record is ever skipped.
package rewrite

import (
	"bytes"
	"cmp"
	"math"
	"runtime"

	"kproxy/codec"
	"kproxy/internal/cpuclock"
)

type direction uint8

const (
	produce direction = iota
	fetch
)

// Limits bound the work. A zero field means no bound, but for CacheBytes.
type Limits struct {
	// MaxDecompressedBytes bounds a batch's records once decompressed.
	MaxDecompressedBytes int
	// MaxBatchBytes is the size past which a Target may not grow a produced batch.
	MaxBatchBytes int
	// MaxOutputBytes bounds what required rewrites may grow a frame to, where it
	// cannot be trimmed.
	MaxOutputBytes int
	// CacheBytes is for keeping fetched batches as they were rewritten, so that the
	// next consumer costs no codec work. Zero keeps none.
	CacheBytes int
}

// Rewriter rewrites batches. It is safe for concurrent use, and runs at most
// GOMAXPROCS codec calls at a time.
type Rewriter struct {
	limits Limits
	cache  *cache // or nil
	slots  chan struct{}
	clocks [2][2][codec.Zstd + 1]cpuclock.Sampler // by direction, Op and codec
}

// New returns a Rewriter.
func New(l Limits) *Rewriter {
	l.MaxDecompressedBytes = cmp.Or(l.MaxDecompressedBytes, unlimited)
	l.MaxBatchBytes = cmp.Or(l.MaxBatchBytes, unlimited)
	l.MaxOutputBytes = cmp.Or(l.MaxOutputBytes, unlimited)
	r := &Rewriter{limits: l, slots: make(chan struct{}, runtime.GOMAXPROCS(0))}
	if l.CacheBytes > 0 {
		r.cache = &cache{limit: l.CacheBytes}
	}
	return r
}

// unlimited is beyond any Kafka frame, with room left to add to it.
const unlimited = math.MaxInt / 4

// Partition is one partition's records field and what to do with it.
type Partition struct {
	// Records is only ever read.
	Records []byte
	Policy  Policy
	// Offset, for Fetch, is the consumer's position if known. Output in format
	// v0 or v1 leaves out the records before it.
	Offset int64
	// MaxBytes, for Fetch, is this partition's own limit; zero means none.
	MaxBytes int
	// MaxBatchBytes, for Fetch, is the most that the consumer is sure to take in one
	// batch, and in zstd as its content. No Target makes a larger one. Zero means no bound.
	MaxBatchBytes int
	// Aborted, for Fetch, is what the broker lists beside Records.
	Aborted []Transaction
	// KeepLeading, for ShareFetch, delivers the batches before a bad one beside its
	// Err. The caller must then take the others out of the acquired ranges.
	KeepLeading bool
}

// Transaction names a producer's transaction in one partition.
type Transaction struct{ ProducerID, FirstOffset int64 }

// Result is what became of one Partition.
type Result struct {
	// Pieces, one after the other, are the records field: the input itself unless
	// Changed, and nothing if Err is set, but for KeepLeading. None is empty.
	Pieces  [][]byte
	Changed bool
	// Err is why a required rewrite failed. On Fetch, the batches before a bad
	// one are delivered without it.
	Err *Error
	// In and Out are the bytes of the whole batches taken and delivered.
	In, Out int
	// Resume is set if batches were read but held nothing that the peer's format
	// can deliver. It is the offset to fetch from next.
	Resume int64
}

// Records returns the records field, which is never nil. It is a copy only if
// there are several Pieces, which Produce never makes.
func (r Result) Records() []byte {
	if len(r.Pieces) == 1 {
		return r.Pieces[0]
	}
	return bytes.Join(r.Pieces, nil)
}

// Output is what became of one request or reply.
type Output struct {
	// Results are in the order of the partitions.
	Results []Result
	Tally   Tally
}

// Produce rewrites the partitions of a Produce request, each into one batch or
// one message set. Once the output would pass maxBytes, only required rewrites
// go on. The error is mem's; a nil mem is the heap.
func (r *Rewriter) Produce(mem Memory, parts []Partition, maxBytes int) (Output, error) {
	return newFrame(r, mem, produce, parts, maxBytes).rewrite((*frame).fillWhole)
}

// Fetch rewrites the partitions of a Fetch reply. One that grows past maxBytes
// loses whole trailing batches, which the consumer will ask for again. It is
// filled round-robin from the first partition, so callers should rotate them.
// The first batch that can be delivered always is.
func (r *Rewriter) Fetch(mem Memory, parts []Partition, maxBytes int) (Output, error) {
	return newFrame(r, mem, fetch, parts, maxBytes).rewrite((*frame).fillTrimmed)
}

// ShareFetch is Fetch for share groups, whose consumers take a missing batch
// for a gap. Nothing is trimmed: past maxBytes only required rewrites go on,
// and a partition is delivered whole or not at all, unless it has KeepLeading.
func (r *Rewriter) ShareFetch(mem Memory, parts []Partition, maxBytes int) (Output, error) {
	return newFrame(r, mem, fetch, parts, maxBytes).rewrite((*frame).fillWhole)
}
