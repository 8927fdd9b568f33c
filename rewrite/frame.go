package rewrite

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"kproxy/codec"
	"kproxy/internal/cpuclock"
	"kproxy/internal/record"
)

// spanBytes is about how much input one job takes: enough to be worth a
// goroutine's while, and little enough to share a reply fairly.
const spanBytes = 64 << 10

// frame is the work on one request or reply.
type frame struct {
	worker // the calling goroutine's
	parts  []partition
	// jobs take the partitions in turn, one span of each at a time.
	jobs []job
	// input is the size of all spans, and limit what the output may grow to.
	input, limit int
}

type partition struct {
	*Partition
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
	// compressed is true if a batch that needs attention is, or is to be.
	compressed bool
}

type job struct {
	part *partition
	span []byte
	turn int // the span's number within its partition
	done bool
	outcome
}

func newFrame(r *Rewriter, mem Memory, dir direction, parts []Partition, maxBytes int) *frame {
	if mem == nil {
		mem = heap{}
	}
	f := &frame{worker: worker{Rewriter: r, mem: mem, dir: dir}, parts: make([]partition, len(parts))}
	busy := false
	for i := range parts {
		p := &f.parts[i]
		p.Partition = &parts[i]
		busy = p.scan(dir) || busy
		f.input += len(p.whole)
	}
	// A broker may pass the limit itself, and what has not grown is not trimmed.
	f.limit = max(maxBytes, f.input)
	if busy {
		if f.input > spanBytes {
			cpuclock.Announce()
		}
		f.split()
	}
	return f
}

// scan sets p.whole, and reports whether any batch needs attention.
func (p *partition) scan(dir direction) (busy bool) {
	p.whole = p.Records
	for rest := p.Records; len(rest) > 0; {
		b, err := record.Next(rest)
		if dir == fetch && errors.Is(err, record.ErrFragment) {
			p.whole = p.Records[:len(p.Records)-len(rest)]
			break
		}
		if err != nil {
			return p.Policy.Target != Target{} || !p.Policy.Peer.readsAll() || busy
		}
		mayMerge := dir == fetch && p.Policy.Target.Merge != MergeNone && len(rest) < len(p.Records)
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
		p, size := &f.parts[i], spanBytes
		if p.Policy.Target.Merge != MergeNone {
			size = mergeSpanBytes
		}
		p.aborted = abortedBatches(p.whole, p.Aborted)
		for turn, rest := 0, p.whole; len(rest) > 0; turn++ {
			span := record.Prefix(rest, size)
			if turn == 0 {
				span = rest[:max(len(span), openingLen(rest))]
			}
			if len(span) == 0 || f.dir == produce {
				span = rest
			}
			f.jobs = append(f.jobs, job{part: p, span: span, turn: turn})
			rest = rest[len(span):]
		}
	}
	slices.SortStableFunc(f.jobs, func(a, b job) int { return cmp.Compare(a.turn, b.turn) })
}

func (f *frame) rewrite(fill func(*frame) error) (Output, error) {
	defer f.close()
	if err := f.runAhead(); err != nil {
		return Output{}, err
	}
	if err := fill(f); err != nil {
		return Output{}, err
	}
	f.close() // the scratch space makes way for the results

	out := Output{Results: make([]Result, len(f.parts)), Tally: Tally{Work: f.work, CacheHits: f.cacheHits, CacheMisses: f.cacheMisses}}
	for i := range f.parts {
		out.Results[i] = f.result(&f.parts[i], &out.Tally)
	}
	return out, nil
}

// settle runs a job within r, unless it has been run with the same effect.
func (f *frame) settle(j *job, r room) (err error) {
	if !j.done || r.requiredOnly || !j.fits(r) {
		release(f.mem, &j.buf)
		j.outcome, err = f.runSpan(j, r)
		j.done = true
	}
	return err
}

func (p *partition) keep(o *outcome) {
	p.kept = append(p.kept, o)
	p.size += len(o.output())
	p.plain = max(p.plain, o.plain)
}

// fillTrimmed keeps spans until the frame, or their partition, is full.
func (f *frame) fillTrimmed() error {
	total := 0
	for i := range f.jobs {
		j := &f.jobs[i]
		p := j.part
		if p.stopped {
			continue
		}
		left := f.limit - total
		r := room{first: left, all: left, plain: p.plain}
		if p.MaxBytes > 0 {
			r.all = min(left, max(p.MaxBytes, len(p.whole))-p.size)
		}
		switch {
		case total == 0:
			r.first, r.cutTo = unlimited, p.MaxBytes
		case p.size == 0:
			r.cutTo = p.MaxBytes
		default:
			r.first = r.all
		}
		if err := f.settle(j, r); err != nil {
			return err
		}
		p.keep(&j.outcome)
		total += len(j.output())
		if p.size == 0 {
			p.err = j.err // otherwise the next fetch begins at the bad batch
		}
		p.stopped = j.full || j.err != nil
		if j.full && (r.all == left || p.size == 0) {
			break
		}
	}
	return nil
}

// fillWhole keeps every span, and gives up on Targets once the frame is full.
func (f *frame) fillWhole() error {
	total := f.input // counting the spans still to come as they are
	within := func(j *job, limit int, requiredOnly bool) error {
		size := len(j.span) + max(limit-total, 0)
		return f.settle(j, room{first: size, all: size, requiredOnly: requiredOnly})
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
			full = j.full
		}
		if full {
			if err := within(j, f.limits.MaxOutputBytes, true); err != nil {
				return err
			}
		}
		if j.part.err = j.err; j.full {
			j.part.err = newError(-1, fmt.Errorf("%w: the frame would grow past %d bytes", errOversized, f.limits.MaxOutputBytes))
		}
		if j.part.err != nil && !j.part.KeepLeading {
			release(f.mem, &j.buf)
			continue
		}
		total += len(j.output()) - len(j.span)
		j.part.keep(&j.outcome)
	}
	return nil
}

// result lists what was kept of a partition, and counts it.
func (f *frame) result(p *partition, tally *Tally) Result {
	if p.err != nil && !p.KeepLeading {
		return Result{Changed: true, Err: p.err}
	}
	res := Result{Err: p.err}
	taken := p.whole
	if len(f.jobs) > 0 {
		taken = taken[:0]
		for _, o := range p.kept {
			taken = taken[:len(taken)+len(o.taken)]
			res.Changed = res.Changed || o.changed
			tally.add(&o.Shortfall)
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
		res.add(p.Records, tally)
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
