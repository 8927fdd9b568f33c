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
	// same is true if the unit is best left as it is.
	same bool
	// beheaded is true if out lacks the unit's first records, and cut its last.
	beheaded, cut bool
	// firstOffset is that of out, in format v0 or v1.
	firstOffset int64
	lost        Shortfall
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

// pack makes a v2 batch of records, without parsing them.
func (w *worker) pack(c *conversion, head, records []byte) (err error) {
	c.out, err = w.assemble(head, records, c.to.codec, c.level)
	if err != nil || c.to.codec == codec.None || !c.mustShrink || len(c.out) < len(head)+len(records) {
		return err
	}
	if c.same = shapeOf(c.first) == (shape{V2, codec.None}); !c.same {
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

// wrap compresses plain messages into one wrapper message.
func (w *worker) wrap(c *conversion, messages []byte) error {
	if c.out = messages; c.to.codec == codec.None {
		return nil
	}
	summary := record.Summarize(messages)
	if c.to.format == V1 { // whose inner offsets are relative
		record.Shift(messages, -summary.FirstOffset)
		defer record.Shift(messages, summary.FirstOffset)
	}
	var head [record.HeaderLen]byte
	wrapper, err := w.assemble(record.AppendHead(head[:0], c.to.format.magic(), summary), messages, c.to.codec, c.level)
	if !c.mustShrink || len(wrapper) < len(messages) {
		c.out = wrapper
	} else {
		c.same = shapeOf(c.first) == shape{c.to.format, codec.None}
	}
	return err
}
