package rewrite

import (
	"errors"
	"fmt"
	"math"

	"kproxy/codec"
	"kproxy/internal/record"
)

// This file has what formats v0 and v1 need, whether they are read or written.

// nextUnit returns the unit that begins with first, the first batch of set.
func nextUnit(first record.Batch, set []byte, dir direction) unit {
	u := unit{first: first, bytes: first, lastOffset: first.LastOffset(), largest: len(first)}
	// A damaged fetched message stands alone, so that its neighbours get through.
	if !first.Plain() || dir == fetch && first.Verify() != nil {
		return u
	}
	for m := range record.All(set[len(first):]) {
		if !m.Plain() || m.Magic() != first.Magic() || dir == fetch && !u.admits(m) {
			break
		}
		u.bytes, u.lastOffset, u.largest = set[:len(u.bytes)+len(m)], m.Offset(), max(u.largest, len(m))
	}
	return u
}

// admits reports whether every consumer would read m correctly from a batch
// that it shares with u.
func (u *unit) admits(m record.Batch) bool {
	base, t := u.first.MaxTimestamp(), m.MaxTimestamp()
	switch {
	case m.Offset() <= u.lastOffset || m.Offset()-u.first.Offset() > math.MaxInt32:
		return false
	case m.LogAppendTime() != u.first.LogAppendTime() || m.LogAppendTime() && t != base:
		return false
	default:
		return record.SharesBase(base, t) && m.Verify() == nil
	}
}

// checkDowngrade refuses a batch that cannot become messages. One without records
// is no error on Fetch, where it is left out.
func (c *conversion) checkDowngrade(dir direction) error {
	switch b := c.in.first; {
	case b.Dataless():
		// Damage could be all that makes the batch look like one.
		if err := b.Verify(); err != nil || dir == fetch {
			return err
		}
		return errors.New("a producer sent a batch without records")
	case dir == produce && b.Sequenced():
		return fmt.Errorf("%w: an idempotent or transactional batch needs v2", errUnrepresentable)
	default:
		return nil
	}
}

// reformat converts records one by one, to or from an old format.
func (w *worker) reformat(c *conversion, records []byte) error {
	summary, err := w.stage(c, records)
	c.firstOffset = summary.FirstOffset
	spend(w.mem, &w.raw)
	defer func() {
		if !begins(w.staged, c.out) {
			spend(w.mem, &w.staged)
		}
	}()
	switch {
	case err != nil || summary.Count == 0:
		return err
	case c.to.format == V2:
		var head [record.HeaderLen]byte
		return w.pack(c, record.AppendHead(head[:0], 2, summary), w.staged)
	default:
		return w.wrapToFit(c, w.staged)
	}
}

// stage writes the unit's records to w.staged in the new format, uncompressed.
func (w *worker) stage(c *conversion, records []byte) (record.Summary, error) {
	var summary record.Summary
	var rec record.Record
	most := w.rewriter.limits.MaxDecompressedBytes + len(c.in.bytes)
	if err := reuse(w.mem, &w.staged, min(c.stagedSize(len(records)), most)); err != nil {
		return summary, err
	}
	reader := record.NewReader(c.in.first, records)
	if w.dir == produce {
		reader.AsProduced()
		c.from = 0
	}
	for reader.Next(&rec) {
		if 0 <= rec.Offset && rec.Offset < c.from && c.to.format < V2 {
			c.trimmedFront = true
			continue
		}
		if err := c.check(&summary, &rec); err != nil {
			return summary, err
		}
		summary.Add(&rec)
		size := len(rec.Key) + len(rec.Value) + record.MaxOverhead
		if len(w.staged)+size > most {
			return summary, fmt.Errorf("%w: more than %d bytes in format %v", errOversized, most, c.to.format)
		}
		if err := reserve(w.mem, &w.staged, size); err != nil {
			return summary, err
		}
		if c.to.format == V2 {
			w.staged = record.AppendRecord(w.staged, &summary, &rec)
		} else {
			w.staged = record.AppendMessage(w.staged, c.to.format.magic(), &rec)
		}
	}
	return summary, reader.Err()
}

// stagedSize returns enough for n bytes of sound records in the new format, so
// that the buffer is not moved.
func (c *conversion) stagedSize(n int) int {
	const leastRecord, leastMessage, timestamp = 7, 26, 8
	switch b := c.in.first; {
	case !b.Legacy(): // the least record bounds a count that lies
		n += min(max(b.Count(), 0), n/leastRecord) * (record.MaxOverhead - leastRecord)
	case b.Magic() == 0 && c.to.format == V1:
		n += n / leastMessage * timestamp
	}
	return n + record.MaxOverhead
}

// check refuses a record that the new format cannot take, and counts what it
// would take only in part.
func (c *conversion) check(before *record.Summary, rec *record.Record) error {
	switch {
	case rec.Offset < 0 || before.Count > 0 && rec.Offset <= before.LastOffset:
		return fmt.Errorf("record offset %d is out of order", rec.Offset)
	case c.to.format == V2 && before.Count > 0 && rec.Offset-before.FirstOffset > math.MaxInt32:
		return fmt.Errorf("%w: offsets %d and %d in one v2 batch", errUnrepresentable, before.FirstOffset, rec.Offset)
	case rec.Headers > 0 && c.keepHeaders:
		return fmt.Errorf("%w: headers need v2", errUnrepresentable)
	case rec.Headers > 0:
		c.lost.LostHeaders++
	}
	if c.to.format == V0 && rec.Timestamp != record.NoTimestamp {
		c.lost.LostTimestamps++
	}
	return nil
}

// wrap compresses plain messages into a wrapper message. pykafka counts a
// wrapper's messages off from its end, so a Target makes one for each run of offsets.
func (w *worker) wrap(c *conversion, messages []byte) error {
	if c.out, c.content = messages, len(messages); c.to.codec == codec.None {
		return nil
	}
	w.built = w.built[:0]
	for rest := messages; len(rest) > 0; {
		run := rest
		if c.optional {
			run = record.Consecutive(rest)
		}
		if err := w.appendWrapper(c, run); err != nil {
			return err
		}
		rest = rest[len(run):]
	}
	if !c.mustShrink || len(w.built) < len(messages) {
		c.out = w.built
	} else {
		c.same = encodingOf(c.in.first) == encoding{c.to.format, codec.None}
	}
	return nil
}

func (w *worker) appendWrapper(c *conversion, messages []byte) error {
	summary := record.Summarize(messages)
	if c.to.format == V1 { // whose inner offsets are relative
		record.Shift(messages, -summary.FirstOffset)
		defer record.Shift(messages, summary.FirstOffset)
	}
	var head [record.HeaderLen]byte
	_, err := w.assemble(record.AppendHead(head[:0], c.to.format.magic(), summary), messages, c.to.codec, c.level)
	return err
}
