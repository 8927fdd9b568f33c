package rewrite

import (
	"cmp"
	"fmt"

	"kproxy/codec"
	"kproxy/internal/record"
)

// room is how much output a span may add to its frame.
type room struct {
	// first bounds the span's first delivered unit, and all the whole of it.
	first, all int
	// cutTo, if not zero, is a size that the first unit is cut down to if it was
	// within that size before it was converted.
	cutTo int
	// batch is what a Target may make of the unit at hand.
	batch int
	// requiredOnly gives up on the Target, for lack of room.
	requiredOnly bool
	// plain is the origin of the plain messages that the partition's output has so far.
	plain origin
}

// outcome is what became of a span: some neighbouring batches of a partition.
type outcome struct {
	// taken is the part of the span that was dealt with. It is also the output,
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
	// full or err says why the rest of the span was not taken.
	full bool
	err  *Error
	Shortfall
}

func (o *outcome) output() []byte {
	if o.changed {
		return o.buf
	}
	return o.taken
}

// fits reports whether o, made with more room, is what r would have given too.
func (o *outcome) fits(r room) bool {
	size := len(o.output())
	return (size <= r.all || o.units == 1 && size <= r.first && r.cutTo == 0) && !mixes(r.plain, o.wrapped)
}

// runSpan rewrites a job's span within r. The error is Memory's.
//
// Fetched messages that would not shrink cannot each be left plain, since no
// wrapper may follow them. So that is decided for the span as a whole.
func (w *worker) runSpan(j *job, r room) (outcome, error) {
	o, err := w.runUnits(j, r)
	if err != nil || o.saved >= 0 {
		return o, err
	}
	release(w.mem, &o.buf)
	r.plain = natural
	return w.runUnits(j, r)
}

// runUnits goes through a span until it ends, fills its room or meets a required
// rewrite that fails.
func (w *worker) runUnits(j *job, r room) (outcome, error) {
	span, part, first := j.span, j.part, r.first
	o := outcome{taken: span[:0]}
	opening, mergeFrom := 0, 0
	if j.turn == 0 {
		opening = openingLen(span)
	}
	if part.Policy.Target.Merge == MergeNone || w.dir == produce || r.requiredOnly {
		mergeFrom = len(span)
	}
	for len(o.taken) < len(span) && !o.full {
		r.batch = cmp.Or(part.MaxBatchBytes, unlimited)
		if size := len(o.output()); o.units > 0 {
			r.first, r.cutTo = r.all-size, 0
		} else {
			// What has to go with this unit, before and after it, shares its limit.
			after := max(opening-len(o.taken)-int(record.DeclaredLen(span[len(o.taken):])), 0)
			r.first, r.batch = first-size, r.batch-size-after
		}
		var c conversion
		var err error
		rest := span[len(o.taken):]
		if len(o.taken) >= mergeFrom {
			c, err = w.merge(rest, part, r, r.all-len(o.output()))
			mergeFrom = len(o.taken) + c.apart
		}
		if err == nil && c.bytes == nil {
			o.add(&c.lost)
			c, err = w.step(rest, part, r)
		}
		if err != nil {
			if isMemoryError(err) {
				return o, err
			}
			o.err = newError(-1, err)
			if c.first != nil {
				o.err.Offset = c.first.Offset()
			}
			break
		}
		if c.same {
			c.out = c.bytes
		}
		if len(c.out) > 0 && (len(c.out) > r.first || !o.admit(&c, &r, j.turn == 0)) {
			o.full = true
			break
		}
		if err := o.take(w.mem, span, &c); err != nil {
			return o, err
		}
	}
	if o.full && o.units == 0 && len(o.output()) > 0 {
		release(w.mem, &o.buf)
		return outcome{taken: span[:0], full: true}, nil // what it has could hold a consumer back
	}
	return o, nil
}

// admit takes note of the output of c, unless that must not follow what there is.
func (o *outcome) admit(c *conversion, r *room, opensPartition bool) bool {
	b, err := record.Next(c.out)
	switch {
	case err != nil: // bytes that are no batch go on as they came
	case shapeOf(b).plain():
		o.plain = max(o.plain, c.origin)
		r.plain = max(r.plain, c.origin)
	case shapeOf(b).wrapped() && mixes(r.plain, c.origin):
		return false
	case shapeOf(b).wrapped():
		o.wrapped = max(o.wrapped, c.origin)
	case mayHoldBack(b, opensPartition && len(o.taken) == 0):
		return true
	}
	o.units++
	o.saved += c.saved
	return true
}

func (o *outcome) take(mem Memory, span []byte, c *conversion) error {
	if o.changed || !c.same {
		var untouched []byte
		if !o.changed {
			untouched, o.changed = o.taken, true
		}
		size := len(untouched) + len(c.out)
		if o.buf == nil && size > 0 { // the rest will grow alike, so that it need not be moved
			size = max(size, int(min(float64(size)*1.1*float64(len(span))/float64(len(o.taken)+len(c.bytes)), 2*mergeSpanBytes)))
		}
		if err := reserve(mem, &o.buf, size); err != nil {
			return err
		}
		o.buf = append(append(o.buf, untouched...), c.out...)
	}
	o.taken = span[:len(o.taken)+len(c.bytes)]
	o.resume, o.full = c.lastOffset+1, c.cut
	o.add(&c.lost)
	return nil
}

// step deals with the unit that set begins with: as wanted if it can, else as
// needed. An error means that not even that could be done.
func (w *worker) step(set []byte, part *partition, r room) (conversion, error) {
	policy := &part.Policy
	first, err := record.Next(set)
	if err != nil {
		// Nothing after these bytes can be found, let alone made readable.
		c := conversion{unit: unit{bytes: set}, same: true}
		if !policy.Peer.readsAll() {
			return c, err
		}
		if policy.Target != (Target{}) {
			c.lost.skipped[Malformed]++
		}
		return c, nil
	}
	pl := part.plan(first, w.dir, r.plain)
	c := conversion{unit: nextUnit(first, set, w.dir), from: part.Offset}
	if len(c.bytes) <= r.cutTo {
		c.cutTo = r.cutTo
	}
	if w.dir == produce && first.Legacy() && record.IsPadding(set[len(c.bytes):]) {
		c.bytes = set
	}
	if w.dir == produce && len(c.bytes) < len(set) {
		if pl.need != pl.have {
			return c, errNotOneUnit
		}
		if c.bytes = set; pl.want != pl.have {
			pl.want, pl.skipped = pl.have, Malformed
		}
	}
	if r.requiredOnly && pl.want != pl.need {
		pl.want, pl.skipped = pl.need, Oversized
	}
	if pl.want != pl.need {
		wanted, err := w.attempt(c, pl, pl.want, policy, r.batch)
		if err == nil || isMemoryError(err) {
			return wanted, err
		}
		pl.skipped = newError(0, err).Reason
	}
	return w.attempt(c, pl, pl.need, policy, r.batch)
}

// unaskedGzipLevel is for gzip that no rule names, and that is not stored. It takes
// a sixth less time than Kafka's 6, for up to a twentieth more bytes.
const unaskedGzipLevel = 5

// attempt brings the unit to one of its plan's two shapes. most bounds an optional
// rewrite of a fetched one.
func (w *worker) attempt(c conversion, pl plan, to shape, policy *Policy, most int) (conversion, error) {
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
	if err := w.convertCached(&c); err != nil || !c.optional || c.same {
		return c, err
	}

	size := len(c.out)
	switch {
	case w.dir == produce && pl.need == pl.have:
		most = max(w.limits.MaxBatchBytes, c.largest) // a broker applies its limit to each entry as it arrives
	case w.dir == produce:
		most = max(w.limits.MaxBatchBytes, len(c.bytes))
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
