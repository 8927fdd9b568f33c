// Package rewrite recompresses, converts and merges Kafka record batches without
// changing the records. It works on the records fields of one request or
// reply, and knows nothing of sockets or of the messages around them.
//
// Each call's maxBytes is what its output may grow to. Output that is no larger
// than the input always fits, so zero only forbids growth.
//
// A Target is not allowed to change what a broker makes of a produced batch, nor
// to give a fetched one an encoding that a known consumer misreads.
//
// A checksum is verified before its batch is touched. A rewrite that is only
// wanted (Target) and cannot be done passes the original on; one that is
// required (Peer) becomes that partition's error. No record is ever skipped.
//
// This file walks a frame's partitions, and batch.go rewrites each batch.
package rewrite

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"hash/maphash"
	"math"
	"slices"
	"time"

	"kproxy/codec"
	"kproxy/internal/cpuclock"
	"kproxy/internal/record"
	"kproxy/internal/transcode"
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
	// CodecBytes bounds the encoders and decoders, busy or idle, and is at least
	// 8 MiB. It is passed only so that one costly call and one cheap one can always
	// run, however large their contexts.
	CodecBytes int
}

// Rewriter rewrites batches. It is safe for concurrent use, and runs at most
// GOMAXPROCS short codec calls and as many long ones at a time.
type Rewriter struct {
	limits      Limits
	cache       *cache // or nil
	slots       *slots
	clocks      *[2][2][]cpuclock.Sampler // by direction, Op and codec
	transcoding *transcoding
}

// New returns a Rewriter.
func New(l Limits) *Rewriter {
	l.MaxDecompressedBytes = cmp.Or(l.MaxDecompressedBytes, unlimited)
	l.MaxBatchBytes = cmp.Or(l.MaxBatchBytes, unlimited)
	l.MaxOutputBytes = cmp.Or(l.MaxOutputBytes, unlimited)
	r := &Rewriter{limits: l, slots: newSlots(cmp.Or(l.CodecBytes, unlimited)), clocks: new([2][2][]cpuclock.Sampler)}
	r.transcoding = &transcoding{seed: maphash.MakeSeed(), run: (*transcode.Transcoder).GzipToZstd}
	for dir := range r.clocks {
		for op := range r.clocks[dir] {
			r.clocks[dir][op] = make([]cpuclock.Sampler, len(codec.All()))
		}
	}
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
	// CPU is each partition's share of the Tally's, or nil if no codec has run.
	CPU   []time.Duration
	Tally Tally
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

// chunkBytes is about how much input one job takes: enough to be worth a
// goroutine's while, and little enough to share a reply fairly.
const chunkBytes = 64 << 10

// frame is the work on one request or reply. It has all the partitions at once, since
// trimming a reply and spreading work over the cores both span them.
type frame struct {
	worker worker // the calling goroutine's
	parts  []partition
	// jobs take the partitions in turn, one chunk of each at a time.
	jobs []job
	// input is the size of all chunks, and limit what the output may grow to.
	input, limit int
}

type partition struct {
	in *Partition
	// whole is Records without the fragment that may end a fetch.
	whole []byte
	// aborted has the base offsets of the batches in aborted transactions.
	aborted map[int64]bool
	// kept are the outcomes that go into the result, and size their bytes.
	kept    []*outcome
	size    int
	plain   origin
	stopped bool
	err     *Error
	cpu     time.Duration
	// compressed is true if a batch that needs attention is, or is to be.
	compressed bool
}

type job struct {
	part    *partition
	chunk   []byte
	turn    int // the chunk's number within its partition
	done    bool
	outcome outcome
	// cpu is what codecs have spent on it, however often it was run.
	cpu time.Duration
}

func newFrame(r *Rewriter, mem Memory, dir direction, parts []Partition, maxBytes int) *frame {
	if mem == nil {
		mem = heap{}
	}
	f := &frame{worker: worker{rewriter: r, mem: mem, dir: dir}, parts: make([]partition, len(parts))}
	busy := false
	for i := range parts {
		p := &f.parts[i]
		p.in = &parts[i]
		busy = p.scan(dir) || busy
		f.input += len(p.whole)
	}
	// A broker may pass the limit itself, and what has not grown is not trimmed.
	f.limit = max(maxBytes, f.input)
	if busy {
		if f.input > chunkBytes {
			cpuclock.Announce()
		}
		f.split()
	}
	return f
}

// scan sets p.whole, and reports whether any batch needs attention.
func (p *partition) scan(dir direction) (busy bool) {
	p.whole = p.in.Records
	for rest := p.in.Records; len(rest) > 0; {
		b, err := record.Next(rest)
		if dir == fetch && errors.Is(err, record.ErrFragment) {
			p.whole = p.in.Records[:len(p.in.Records)-len(rest)]
			break
		}
		if err != nil {
			return p.in.Policy.Target != Target{} || !p.in.Policy.Peer.readsAll() || busy
		}
		mayMerge := dir == fetch && p.in.Policy.Target.Merge != MergeNone && len(rest) < len(p.in.Records)
		if !p.compressed {
			if pl := p.plan(b, dir, absent); mayMerge || !pl.idle() {
				busy, p.compressed = true, pl.have.codec != codec.None || pl.want.codec != codec.None
			}
		}
		rest = rest[len(b):]
	}
	return busy
}

func (f *frame) split() {
	f.jobs = make([]job, 0, len(f.parts))
	for i := range f.parts {
		p, size := &f.parts[i], chunkBytes
		if p.in.Policy.Target.Merge != MergeNone {
			size = mergeChunkBytes
		}
		p.aborted = abortedBatches(p.whole, p.in.Aborted)
		for turn, rest := 0, p.whole; len(rest) > 0; turn++ {
			chunk := record.Prefix(rest, size)
			if turn == 0 {
				chunk = rest[:max(len(chunk), openingLen(rest))]
			}
			if len(chunk) == 0 || f.worker.dir == produce {
				chunk = rest
			}
			f.jobs = append(f.jobs, job{part: p, chunk: chunk, turn: turn})
			rest = rest[len(chunk):]
		}
	}
	slices.SortStableFunc(f.jobs, func(a, b job) int { return cmp.Compare(a.turn, b.turn) })
}

func (f *frame) rewrite(fill func(*frame) error) (Output, error) {
	defer f.worker.close()
	if err := f.runAhead(); err != nil {
		return Output{}, err
	}
	if err := fill(f); err != nil {
		return Output{}, err
	}
	f.worker.close() // the scratch space makes way for the results

	out := Output{Results: make([]Result, len(f.parts)), Tally: f.worker.tally}
	for i := range f.jobs {
		f.jobs[i].part.cpu += f.jobs[i].cpu
	}
	for i := range f.parts {
		if out.Results[i] = f.result(&f.parts[i], &out.Tally); len(out.Tally.Work) > 0 {
			out.CPU = append(out.CPU, f.parts[i].cpu)
		}
	}
	return out, nil
}

// fillWhole keeps every chunk, and gives up on Targets once the frame is full.
func (f *frame) fillWhole() error {
	total := f.input // counting the chunks still to come as they are
	within := func(j *job, limit int, requiredOnly bool) error {
		size := len(j.chunk) + max(limit-total, 0)
		return f.settle(j, outputLimit{first: size, all: size, requiredOnly: requiredOnly})
	}
	full := false
	for i := range f.jobs {
		j := &f.jobs[i]
		if j.part.err != nil {
			continue
		}
		if !full {
			if err := within(j, f.limit, false); err != nil {
				return err
			}
			full = j.outcome.full
		}
		if full {
			if err := within(j, f.worker.rewriter.limits.MaxOutputBytes, true); err != nil {
				return err
			}
		}
		if j.part.err = j.outcome.err; j.outcome.full {
			j.part.err = newError(-1, fmt.Errorf("%w: the frame would grow past %d bytes", errOversized, f.worker.rewriter.limits.MaxOutputBytes))
		}
		if j.part.err != nil && !j.part.in.KeepLeading {
			release(f.worker.mem, &j.outcome.buf)
			continue
		}
		total += len(j.outcome.output()) - len(j.chunk)
		j.part.keep(&j.outcome)
	}
	return nil
}

// outputLimit is how much output a chunk may add to its frame.
type outputLimit struct {
	// first bounds the chunk's first delivered unit, and all the whole of it.
	first, all int
	// trimTo, if not zero, is a size that the first unit is cut down to if it was
	// within that size before it was converted.
	trimTo int
	// batch is what a Target may make of the unit at hand.
	batch int
	// requiredOnly gives up on the Target, for lack of room.
	requiredOnly bool
	// plain is the origin of the plain messages that the partition's output has so far.
	plain origin
}

// outcome is what became of a chunk: some neighbouring batches of a partition.
type outcome struct {
	// taken is the part of the chunk that was dealt with. It is also the output,
	// unless changed.
	taken   []byte
	changed bool
	buf     []byte
	// units counts those delivered that surely move a consumer on.
	units int
	// plain and wrapped are the origins of its plain and its compressed messages,
	// and saved the sum of its conversions'.
	plain, wrapped origin
	saved          int
	// resume is the offset after taken.
	resume int64
	// full or err says why the rest of the chunk was not taken.
	full bool
	err  *Error
	lost Shortfall
}

func (o *outcome) output() []byte {
	if o.changed {
		return o.buf
	}
	return o.taken
}

// settle runs a job within r, unless it has been run with the same effect.
func (f *frame) settle(j *job, r outputLimit) (err error) {
	if !j.done || r.requiredOnly || !j.outcome.fits(r) {
		release(f.worker.mem, &j.outcome.buf)
		j.outcome, err = f.worker.runChunk(j, r)
		j.done = true
	}
	return err
}

func (p *partition) keep(o *outcome) {
	p.kept = append(p.kept, o)
	p.size += len(o.output())
	p.plain = max(p.plain, o.plain)
}

// runChunk rewrites a job's chunk within r. The error is a haltError.
//
// Fetched messages that would not shrink cannot each be left plain, since no
// wrapper may follow them. So that is decided for the chunk as a whole.
func (w *worker) runChunk(j *job, r outputLimit) (outcome, error) {
	defer func(before time.Duration) { j.cpu += w.tally.CPU() - before }(w.tally.CPU())
	o, err := w.runUnits(j, r)
	if err != nil || o.saved >= 0 {
		return o, err
	}
	release(w.mem, &o.buf)
	r.plain = natural
	return w.runUnits(j, r)
}

// runUnits goes through a chunk until it ends, reaches its limit or meets a required
// rewrite that fails.
func (w *worker) runUnits(j *job, r outputLimit) (outcome, error) {
	chunk, part, first := j.chunk, j.part, r.first
	o := outcome{taken: chunk[:0]}
	opening, mergeFrom := 0, 0
	if j.turn == 0 {
		opening = openingLen(chunk)
	}
	if part.in.Policy.Target.Merge == MergeNone || w.dir == produce || r.requiredOnly {
		mergeFrom = len(chunk)
	}
	for len(o.taken) < len(chunk) && !o.full {
		r.batch = cmp.Or(part.in.MaxBatchBytes, unlimited)
		if size := len(o.output()); o.units > 0 {
			r.first, r.trimTo = r.all-size, 0
		} else {
			// What has to go with this unit, before and after it, shares its limit.
			after := max(opening-len(o.taken)-int(record.DeclaredLen(chunk[len(o.taken):])), 0)
			r.first, r.batch = first-size, r.batch-size-after
		}
		var c conversion
		var err error
		rest := chunk[len(o.taken):]
		if len(o.taken) >= mergeFrom {
			c, err = w.merge(rest, part, r, r.all-len(o.output()))
			mergeFrom = len(o.taken) + c.apart
		}
		if err == nil && c.in.bytes == nil {
			o.lost.add(&c.lost)
			c, err = w.step(rest, part, r)
		}
		if err != nil {
			if isHalt(err) {
				return o, err
			}
			o.err = newError(-1, err)
			if c.in.first != nil {
				o.err.Offset = c.in.first.Offset()
			}
			break
		}
		if c.same {
			c.out = c.in.bytes
		}
		if len(c.out) > 0 && (len(c.out) > r.first || !o.admit(&c, &r, j.turn == 0)) {
			o.full = true
			break
		}
		if err := w.take(&o, chunk, &c); err != nil {
			return o, err
		}
		spend(w.mem, &w.staged)
		spend(w.mem, &w.built)
	}
	if o.full && o.units == 0 && len(o.output()) > 0 {
		release(w.mem, &o.buf)
		return outcome{taken: chunk[:0], full: true}, nil // what it has could hold a consumer back
	}
	return o, nil
}

// take adds the output of c to o.
func (w *worker) take(o *outcome, chunk []byte, c *conversion) error {
	done := len(o.taken) + len(c.in.bytes)
	if o.changed || !c.same {
		var untouched []byte
		if !o.changed {
			untouched, o.changed = o.taken, true
		}
		if size := len(o.buf) + len(untouched) + len(c.out); size == len(c.out) && w.handOver(c.out) {
			o.buf = c.out
		} else {
			if size > cap(o.buf) {
				if err := resize(w.mem, &o.buf, project(size, done, len(chunk))); err != nil {
					return err
				}
			}
			o.buf = append(append(o.buf, untouched...), c.out...)
		}
	}
	o.taken = chunk[:done]
	o.resume, o.full = c.in.lastOffset+1, c.trimmedBack
	o.lost.add(&c.lost)
	return nil
}

// project guesses a chunk's output from the size that done of its input bytes
// have made. The rest will grow alike, and the buffer need not be moved.
func project(size, done, input int) int {
	if done == input {
		return size
	}
	return int(min(1.1*float64(size)*float64(input)/float64(done), float64(size+max(size/2, 2*mergeChunkBytes))))
}

// result lists what was kept of a partition, and counts it.
func (f *frame) result(p *partition, tally *Tally) Result {
	if p.err != nil && !p.in.KeepLeading {
		return Result{Changed: true, Err: p.err}
	}
	res := Result{Err: p.err}
	taken := p.whole
	if len(f.jobs) > 0 {
		taken = taken[:0]
		for _, o := range p.kept {
			taken = taken[:len(taken)+len(o.taken)]
			res.Changed = res.Changed || o.changed
			tally.add(&o.lost)
			if p.size == 0 && len(o.taken) > 0 {
				res.Resume = o.resume
			}
		}
	}
	switch {
	case res.Changed:
		res.Pieces = make([][]byte, 0, len(p.kept))
		for _, o := range p.kept {
			res.add(o.output(), tally)
		}
	case len(taken) < len(p.whole):
		res.Changed = true
		res.add(taken, tally)
	default:
		res.add(p.in.Records, tally)
	}
	tally.In, res.In = countBatches(tally.In, taken)
	return res
}

func (r *Result) add(piece []byte, tally *Tally) {
	if len(piece) > 0 {
		var size int
		tally.Out, size = countBatches(tally.Out, piece)
		r.Pieces, r.Out = append(r.Pieces, piece), r.Out+size
	}
}
