package rewrite

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"kproxy/codec"
	"kproxy/internal/cpuclock"
	"kproxy/internal/record"
)

// worker is one goroutine's scratch space, reused from batch to batch.
type worker struct {
	rewriter *Rewriter
	mem      Memory
	dir      direction
	// extra is true beside the calling goroutine, which alone may wait.
	extra bool

	raw    []byte // a batch's records, decompressed
	merged []byte // the records of several batches
	staged []byte // the same records in another format
	built  []byte // the finished batch, or wrappers

	tally Tally // of its Work and its use of the cache
}

func (w *worker) close() {
	release(w.mem, &w.raw)
	release(w.mem, &w.merged)
	release(w.mem, &w.staged)
	release(w.mem, &w.built)
}

// handOver gives up the scratch buffer that out begins, if it is large and nearly
// full, which spares a copy.
func (w *worker) handOver(out []byte) bool {
	for _, buf := range [...]*[]byte{&w.staged, &w.built} {
		if begins(*buf, out) && cap(*buf) > keptScratch && len(out) >= cap(*buf)/4*3 {
			*buf = nil
			return true
		}
	}
	return false
}

// unit is what is rewritten as a whole: one batch, or a run of plain v0 or v1
// messages, which can only be compressed or upgraded together.
type unit struct {
	first record.Batch
	bytes []byte
	// lastOffset is the last one that the unit covers.
	lastOffset int64
	// largest is the size of the largest batch or message.
	largest int
}

// conversion is one attempt to bring a unit to an encoding.
type conversion struct {
	in    unit
	to    encoding
	level int
	// optional is true if only a Target asks for this, so that it must do no harm.
	optional bool
	// mustShrink writes the records uncompressed if the codec gains nothing.
	mustShrink bool
	// keepHeaders makes a record with headers an error in formats v0 and v1.
	keepHeaders bool
	// from is the first offset, and trimTo if not zero the size, of v0 or v1 output.
	from   int64
	trimTo int
	// transcodes is true if that may be tried.
	transcodes bool
	// merged is true if first is kproxy's own merger of the unit's batches.
	merged bool

	// out is the result, valid until the worker's next conversion. It is empty
	// if the unit holds nothing to deliver.
	out []byte
	// content is the size of its records, uncompressed.
	content int
	// same is true if the unit is best left as it is.
	same bool
	// trimmedFront is true if out lacks the unit's first records, and trimmedBack its last.
	trimmedFront, trimmedBack bool
	// firstOffset is that of out, in format v0 or v1.
	firstOffset int64
	lost        Shortfall
	// origin is whether out would be plain or wrapped as it is without a Target.
	origin origin
	// saved is what a named codec has gained by wrapping messages that could be plain.
	saved int
	// apart is how many bytes, from this unit on, have proved not worth merging.
	apart int
}

var errNotOneUnit = errors.New("a partition's records must be one batch, one compressed message, " +
	"or plain messages of one format, and whole")

// step deals with the unit that set begins with: as wanted if it can, else as
// needed. An error means that not even that could be done.
func (w *worker) step(set []byte, part *partition, r outputLimit) (conversion, error) {
	policy := &part.in.Policy
	first, err := record.Next(set)
	if err != nil {
		// Nothing after these bytes can be found, let alone made readable.
		c := conversion{in: unit{bytes: set}, same: true}
		if !policy.Peer.readsAll() {
			return c, err
		}
		if policy.Target != (Target{}) {
			c.lost.skipped[Malformed]++
		}
		return c, nil
	}
	pl := part.plan(first, w.dir, r.plain)
	c := conversion{in: nextUnit(first, set, w.dir), from: part.in.Offset}
	if len(c.in.bytes) <= r.trimTo {
		c.trimTo = r.trimTo
	}
	if w.dir == produce && first.Legacy() && record.IsPadding(set[len(c.in.bytes):]) {
		c.in.bytes = set
	}
	if w.dir == produce && len(c.in.bytes) < len(set) {
		if pl.need != pl.have {
			return c, errNotOneUnit
		}
		if c.in.bytes = set; pl.want != pl.have {
			pl.want, pl.skipped = pl.have, Malformed
		}
	}
	if r.requiredOnly && pl.want != pl.need {
		pl.want, pl.skipped = pl.need, Oversized
	}
	if pl.want != pl.need {
		wanted, err := w.attempt(c, pl, pl.want, policy, r.batch)
		if err == nil || isHalt(err) {
			return wanted, err
		}
		pl.skipped = newError(0, err).Reason
	}
	return w.attempt(c, pl, pl.need, policy, r.batch)
}

// unaskedGzipLevel is for gzip that no rule names, and that is not stored. It takes
// a sixth less time than Kafka's 6, for up to a twentieth more bytes.
const unaskedGzipLevel = 5

// attempt brings the unit to one of its plan's two encodings. most bounds an optional
// rewrite of a fetched one.
func (w *worker) attempt(c conversion, pl plan, to encoding, policy *Policy, most int) (conversion, error) {
	if pl.skipped != 0 {
		c.lost.skipped[pl.skipped]++
	}
	c.origin = max(c.origin, pl.originOf(to))
	if c.same = to == pl.have; c.same {
		return c, nil
	}
	named := pl.named && to == pl.want
	c.to, c.optional = to, c.merged || to != pl.need
	c.mustShrink = named && (w.dir == produce || to.format == V2)
	c.keepHeaders = w.dir == produce && (policy.Target.Format == AnyFormat || policy.Target.Format == V2)
	if named && to.codec == policy.Target.Codec {
		c.level = policy.Target.Level
	} else if to.codec == codec.Gzip && w.dir == fetch {
		c.level = unaskedGzipLevel
	}
	c.transcodes = w.mayTranscode(&c, policy)
	if err := w.convertCached(&c); err != nil || !c.optional || c.same {
		return c, err
	}

	size := len(c.out)
	switch {
	case w.dir == produce && pl.need == pl.have:
		most = max(w.rewriter.limits.MaxBatchBytes, c.in.largest) // a broker applies its limit to each entry as it arrives
	case w.dir == produce:
		most = max(w.rewriter.limits.MaxBatchBytes, len(c.in.bytes))
	case to.codec == codec.Zstd:
		size = max(size, c.content) // librdkafka holds zstd's output to the limit of a reply
	case named && to.wrapped() && c.origin == byTarget:
		c.saved = c.content - size
	}
	if size > most {
		return c, fmt.Errorf("%w: the batch would take %d bytes", errOversized, size)
	}
	return c, nil
}

func (w *worker) convert(c *conversion) error {
	if c.transcodes {
		return w.transcode(c)
	}
	return w.recode(c)
}

// recode verifies, decompresses and compresses.
func (w *worker) recode(c *conversion) error {
	if c.to.format < V2 {
		if err := c.checkDowngrade(w.dir); err != nil || c.in.first.Dataless() {
			return err
		}
	}
	defer spend(w.mem, &w.raw)
	records, err := w.open(c.in)
	if err == nil && c.optional {
		err = c.checkHarmless(records, w.dir)
	}
	switch {
	case err != nil:
		return err
	case c.to.format < V2 || c.in.first.Legacy():
		return w.reformat(c, records)
	default:
		return w.pack(c, c.in.first[:record.HeaderLen], records)
	}
}

// open verifies a unit and returns its records, decompressed.
func (w *worker) open(u unit) ([]byte, error) {
	if u.first.Plain() {
		return u.bytes, nil // the reader verifies each message
	}
	if err := u.first.Verify(); err != nil {
		return nil, err
	}
	payload, err := u.first.Payload()
	if err != nil || u.first.Codec() == codec.None {
		return payload, err
	}
	return w.decompress(u.first.Codec(), u.first.Magic(), payload)
}

// decompress pays for its output beforehand, so it guesses the size and starts
// over with more when that was too little.
func (w *worker) decompress(c codec.Codec, magic int8, src []byte) ([]byte, error) {
	most := w.rewriter.limits.MaxDecompressedBytes
	for size, first := min(max(c.SizeHint(src), 1024), most), true; ; size, first = nextGuess(cap(w.raw), most, first), false {
		if err := reuse(w.mem, &w.raw, size); err != nil {
			return nil, err
		}
		limit := min(cap(w.raw), most)
		var raw []byte
		work, err := w.inSlot(Work{Op: Decompress, Codec: c}, max(size, len(src)), func(x *codec.Context) (err error) {
			raw, err = x.DecompressAsKafka(c, w.raw, src, limit, magic)
			return err
		})
		if isHalt(err) {
			return nil, err
		}
		if err == nil {
			work.RawBytes, work.CompressedBytes = len(raw), len(src)
		}
		w.tally.Work = addWork(w.tally.Work, work)
		switch {
		case err == nil:
			return raw, nil
		case !errors.Is(err, codec.ErrTooLarge):
			return nil, err
		case limit == most:
			return nil, fmt.Errorf("%w: %d bytes of %v hold more than %d", errOversized, len(src), c, most)
		}
	}
}

// nextGuess grows steeply, since each buffer that proves too small is garbage. But
// an honest stream's first guess is short by one block at most, which lz4 allows 4 MiB.
func nextGuess(tried, most int, first bool) int {
	step := 7 * min(tried, most/7+1)
	if first {
		step = min(step, 4<<20)
	}
	if tried+step > most/3 {
		return most
	}
	return tried + step
}

// checkHarmless refuses records that a broker or a consumer would treat
// differently in their new encoding.
func (c *conversion) checkHarmless(records []byte, dir direction) error {
	switch {
	case dir == produce:
		return record.CheckProduced(c.in.first, records)
	case c.to.format == V2 && c.to.codec != codec.None && !c.in.first.Legacy() && !c.merged:
		return record.CheckEnd(c.in.first, records) // kafka-go never gets past a compressed hole
	default:
		return nil
	}
}

// pack makes a v2 batch of records, without parsing them.
func (w *worker) pack(c *conversion, head, records []byte) (err error) {
	c.content, w.built = len(records), w.built[:0]
	c.out, err = w.assemble(head, records, c.to.codec, c.level)
	if err != nil || c.to.codec == codec.None || !c.mustShrink || len(c.out) < len(head)+len(records) {
		return err
	}
	if c.same = encodingOf(c.in.first) == (encoding{V2, codec.None}); !c.same {
		w.built = w.built[:0]
		c.out, err = w.assemble(head, records, codec.None, 0)
	}
	return err
}

// assemble builds a batch from a head and its records, at the end of w.built.
func (w *worker) assemble(head, records []byte, c codec.Codec, level int) (record.Batch, error) {
	if err := reserve(w.mem, &w.built, len(head)+c.MaxCompressedLen(len(records))); err != nil {
		return nil, err
	}
	built := append(w.built[len(w.built):], head...)
	if c == codec.None {
		built = append(built, records...)
	} else {
		options := codec.Options{Level: level, LegacyLZ4: record.Batch(built).Magic() == 0}
		work, err := w.inSlot(Work{Op: Compress, Codec: c, Level: cmp.Or(level, c.DefaultLevel())}, len(records), func(x *codec.Context) (err error) {
			built, err = x.Compress(c, built, records, options)
			return err
		})
		if err != nil {
			return nil, err
		}
		work.RawBytes, work.CompressedBytes = len(records), len(built)-len(head)
		w.tally.Work = addWork(w.tally.Work, work)
	}
	record.Seal(built, c)
	w.built = w.built[:len(w.built)+len(built)]
	return built, nil
}

// inSlot runs a codec call on about size uncompressed bytes, and adds its time to work.
func (w *worker) inSlot(work Work, size int, run func(*codec.Context) error) (_ Work, err error) {
	cost := work.Codec.DecompressCost()
	if work.Op == Compress {
		cost = work.Codec.CompressCost(work.Level)
	}
	work.CPU, err = w.timed(cost, &w.rewriter.clocks[w.dir][work.Op][work.Codec], size, func(s *slot) error { return run(&s.context) })
	return work, err
}

// timed runs a call in a slot. Its memory is already taken, so that no slot is held by a call that waits.
func (w *worker) timed(kind cost, clock *cpuclock.Sampler, size int, run func(*slot) error) (time.Duration, error) {
	slots := w.rewriter.slots
	slot := slots.take(slots.callFor(kind, size), !w.extra)
	if slot == nil {
		return 0, haltError{errBusy}
	}
	defer slots.give(slot)
	timer := clock.Start(size)
	err := run(slot)
	return timer.Stop(), err
}
