package rewrite

import (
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
	// requiredOnly gives up on the Target, for lack of room.
	requiredOnly bool
}

// outcome is what became of a span: some neighbouring batches of a partition.
type outcome struct {
	// taken is the part of the span that was dealt with. It is also the output,
	// unless changed.
	taken   []byte
	changed bool
	buf     []byte
	// units counts those delivered.
	units int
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
	return size <= r.all || o.units == 1 && size <= r.first && r.cutTo == 0
}

// runSpan rewrites span, unit by unit, until it ends, fills its room or meets
// a required rewrite that fails. The error is Memory's.
func (w *worker) runSpan(span []byte, part *Partition, r room) (outcome, error) {
	o := outcome{taken: span[:0]}
	mergeFrom := 0
	if part.Policy.Target.Merge == MergeNone || w.dir == produce || r.requiredOnly {
		mergeFrom = len(span)
	}
	for len(o.taken) < len(span) && !o.full {
		if o.units > 0 {
			r.first, r.cutTo = r.all-len(o.output()), 0
		}
		var c conversion
		var err error
		rest := span[len(o.taken):]
		if len(o.taken) >= mergeFrom {
			c, err = w.merge(rest, part, r.all-len(o.output()))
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
		if o.full = len(c.out) > 0 && len(c.out) > r.first; o.full {
			break
		}
		if err := o.take(w.mem, span, &c); err != nil {
			return o, err
		}
	}
	return o, nil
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
	if len(c.out) > 0 {
		o.units++
	}
	o.taken = span[:len(o.taken)+len(c.bytes)]
	o.resume, o.full = c.lastOffset+1, c.cut
	o.add(&c.lost)
	return nil
}

// step deals with the unit that set begins with: as wanted if it can, else as
// needed. An error means that not even that could be done.
func (w *worker) step(set []byte, part *Partition, r room) (conversion, error) {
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
	pl := policy.plan(first, w.dir)
	c := conversion{unit: nextUnit(first, set, w.dir), from: part.Offset}
	if len(c.bytes) <= r.cutTo {
		c.cutTo = r.cutTo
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
		wanted, err := w.attempt(c, pl, pl.want, policy)
		if err == nil || isMemoryError(err) {
			return wanted, err
		}
		pl.skipped = newError(0, err).Reason
	}
	return w.attempt(c, pl, pl.need, policy)
}

// unaskedGzipLevel is for gzip that no rule names, and that is not stored. It takes
// a sixth less time than Kafka's 6, for up to a twentieth more bytes.
const unaskedGzipLevel = 5

// attempt brings the unit to one of its plan's two shapes.
func (w *worker) attempt(c conversion, pl plan, to shape, policy *Policy) (conversion, error) {
	if pl.skipped != 0 {
		c.lost.skipped[pl.skipped]++
	}
	if c.same = to == pl.have; c.same {
		return c, nil
	}
	c.to = to
	c.mustShrink = pl.named && to == pl.want
	c.keepHeaders = w.dir == produce && (policy.Target.Format == AnyFormat || policy.Target.Format == V2)
	if c.mustShrink && to.codec == policy.Target.Codec {
		c.level = policy.Target.Level
	} else if to.codec == codec.Gzip && w.dir == fetch {
		c.level = unaskedGzipLevel
	}
	if err := w.convertCached(&c); err != nil || w.dir == fetch || to == pl.need || c.same {
		return c, err
	}
	// A broker applies its size limit to each entry as it arrives.
	before := c.largest
	if pl.need != pl.have {
		before = len(c.bytes)
	}
	if size := len(c.out); size > before && size > w.limits.MaxBatchBytes {
		return c, fmt.Errorf("%w: the batch would grow to %d bytes", errOversized, size)
	}
	return c, nil
}
