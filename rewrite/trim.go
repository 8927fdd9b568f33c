package rewrite

import (
	"kproxy/internal/record"
)

// fillTrimmed keeps chunks until the frame, or their partition, is full.
func (f *frame) fillTrimmed() error {
	total := 0
	for i := range f.jobs {
		j := &f.jobs[i]
		p := j.part
		if p.stopped {
			continue
		}
		left := f.limit - total
		r := outputLimit{first: left, all: left, plain: p.plain}
		if p.in.MaxBytes > 0 {
			r.all = min(left, max(p.in.MaxBytes, len(p.whole))-p.size)
		}
		switch {
		case total == 0:
			r.first, r.trimTo = unlimited, p.in.MaxBytes
		case p.size == 0:
			r.trimTo = p.in.MaxBytes
		default:
			r.first = r.all
		}
		if err := f.settle(j, r); err != nil {
			return err
		}
		p.keep(&j.outcome)
		total += len(j.outcome.output())
		if p.size == 0 {
			p.err = j.outcome.err // otherwise the next fetch begins at the bad batch
		}
		p.stopped = j.outcome.full || j.outcome.err != nil
		if j.outcome.full && (r.all == left || p.size == 0) {
			break
		}
	}
	return nil
}

// fits reports whether o, made under a higher limit, is what r would have given too.
func (o *outcome) fits(r outputLimit) bool {
	size := len(o.output())
	return (size <= r.all || o.units == 1 && size <= r.first && r.trimTo == 0) && !mixes(r.plain, o.wrapped)
}

// wrapToFit wraps messages, leaving off as many as c.trimTo demands.
func (w *worker) wrapToFit(c *conversion, messages []byte) error {
	for {
		if err := w.wrap(c, messages); err != nil || c.trimTo == 0 || len(c.out) <= c.trimTo {
			return err
		}
		share := float64(c.trimTo) / float64(len(c.out))
		if len(c.out) != len(messages) {
			share *= 0.9 // fewer messages compress less well
		}
		fewer := record.Prefix(messages, int(share*float64(len(messages))))
		if len(fewer) == len(messages) {
			return nil
		}
		messages, c.trimmedBack = fewer, true
	}
}
