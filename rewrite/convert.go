package rewrite

import (
	"errors"
	"fmt"
	"math"

	"kproxy/codec"
	"kproxy/internal/record"
)

// conversion is one attempt to bring a unit to a shape.
type conversion struct {
	unit
	to    shape
	level int
	// optional is true if only a Target asks for this, so that it must do no harm.
	optional bool
	// mustShrink writes the records uncompressed if the codec gains nothing.
	mustShrink bool
	// keepHeaders makes a record with headers an error in formats v0 and v1.
	keepHeaders bool
	// from is the first offset, and cutTo if not zero the size, of v0 or v1 output.
	from  int64
	cutTo int
	// merged is true if first is kproxy's own merger of the unit's batches.
	merged bool

	// out is the result, valid until the worker's next conversion. It is empty
	// if the unit holds nothing to deliver.
	out []byte
	// content is the size of its records, uncompressed.
	content int
	// same is true if the unit is best left as it is.
	same bool
	// beheaded is true if out lacks the unit's first records, and cut its last.
	beheaded, cut bool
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

func (w *worker) convert(c *conversion) error {
	if c.first.Dataless() && c.to.format < V2 {
		// Damage could be all that makes the batch look like one.
		if err := c.first.Verify(); err != nil || w.dir == fetch {
			return err
		}
		return errors.New("a producer sent a batch without records")
	}
	if w.dir == produce && c.to.format < V2 && c.first.Sequenced() {
		return fmt.Errorf("%w: an idempotent or transactional batch needs v2", errUnrepresentable)
	}
	records, err := w.open(c.unit)
	if err == nil && c.optional {
		err = c.checkHarmless(records, w.dir)
	}
	if err != nil {
		return err
	}
	if c.to.format == V2 && !c.first.Legacy() {
		return w.pack(c, c.first[:record.HeaderLen], records)
	}
	summary, err := w.stage(c, records)
	c.firstOffset = summary.FirstOffset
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

// checkHarmless refuses records that a broker or a consumer would treat
// differently in their new shape.
func (c *conversion) checkHarmless(records []byte, dir direction) error {
	switch {
	case dir == produce:
		return record.CheckProduced(c.first, records)
	case c.to.format == V2 && c.to.codec != codec.None && !c.first.Legacy() && !c.merged:
		return record.CheckEnd(c.first, records) // kafka-go never gets past a compressed hole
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
	if c.same = shapeOf(c.first) == (shape{V2, codec.None}); !c.same {
		w.built = w.built[:0]
		c.out, err = w.assemble(head, records, codec.None, 0)
	}
	return err
}

// stage writes the unit's records to w.staged in the new format, uncompressed.
func (w *worker) stage(c *conversion, records []byte) (record.Summary, error) {
	var summary record.Summary
	var rec record.Record
	if err := reuse(w.mem, &w.staged, len(records)+len(records)/4); err != nil {
		return summary, err
	}
	most := w.limits.MaxDecompressedBytes + len(c.bytes)
	reader := record.NewReader(c.first, records)
	if w.dir == produce {
		reader.AsProduced()
		c.from = 0
	}
	for reader.Next(&rec) {
		if 0 <= rec.Offset && rec.Offset < c.from && c.to.format < V2 {
			c.beheaded = true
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

// wrapToFit wraps messages, leaving off as many as c.cutTo demands.
func (w *worker) wrapToFit(c *conversion, messages []byte) error {
	for {
		if err := w.wrap(c, messages); err != nil || c.cutTo == 0 || len(c.out) <= c.cutTo {
			return err
		}
		share := float64(c.cutTo) / float64(len(c.out))
		if len(c.out) != len(messages) {
			share *= 0.9 // fewer messages compress less well
		}
		fewer := record.Prefix(messages, int(share*float64(len(messages))))
		if len(fewer) == len(messages) {
			return nil
		}
		messages, c.cut = fewer, true
	}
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
		c.same = shapeOf(c.first) == shape{c.to.format, codec.None}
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
