package rewrite

import (
	"cmp"
	"errors"
	"fmt"

	"kproxy/codec"
	"kproxy/internal/record"
)

// worker is one goroutine's scratch space, reused from batch to batch.
type worker struct {
	*Rewriter
	mem Memory
	dir direction

	raw    []byte // a batch's records, decompressed
	merged []byte // the records of several batches
	staged []byte // the same records in another format
	built  []byte // the finished batch, or wrappers
	work   []Work

	cacheHits, cacheMisses int
}

func (w *worker) close() {
	release(w.mem, &w.raw)
	release(w.mem, &w.merged)
	release(w.mem, &w.staged)
	release(w.mem, &w.built)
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
// over with four times as much when that was too little.
func (w *worker) decompress(c codec.Codec, magic int8, src []byte) ([]byte, error) {
	most := w.limits.MaxDecompressedBytes
	for size := min(max(c.SizeHint(src), 1024), most); ; size = min(4*cap(w.raw), most) {
		if err := reuse(w.mem, &w.raw, size); err != nil {
			return nil, err
		}
		limit := min(cap(w.raw), most)
		var raw []byte
		var err error
		work := w.metered(Decompress, c, 4*len(src), func() { raw, err = c.DecompressAsKafka(w.raw, src, limit, magic) })
		if err == nil {
			work.RawBytes, work.CompressedBytes = len(raw), len(src)
		}
		w.work = addWork(w.work, work)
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

// assemble builds a batch from a head and its records, at the end of w.built.
func (w *worker) assemble(head, records []byte, c codec.Codec, level int) (record.Batch, error) {
	if err := reserve(w.mem, &w.built, len(head)+c.MaxCompressedLen(len(records))); err != nil {
		return nil, err
	}
	built := append(w.built[len(w.built):], head...)
	if c == codec.None {
		built = append(built, records...)
	} else {
		var err error
		options := codec.Options{Level: level, LegacyLZ4: record.Batch(built).Magic() == 0}
		work := w.metered(Compress, c, len(records), func() { built, err = c.Compress(built, records, options) })
		if err != nil {
			return nil, err
		}
		work.Level = cmp.Or(level, c.DefaultLevel())
		work.RawBytes, work.CompressedBytes = len(records), len(built)-len(head)
		w.work = addWork(w.work, work)
	}
	record.Seal(built, c)
	w.built = w.built[:len(w.built)+len(built)]
	return built, nil
}

// metered runs a codec call in one of the rewriter's slots. Its memory is
// already taken, so that no slot is held by a call that waits.
func (w *worker) metered(op Op, c codec.Codec, size int, call func()) Work {
	w.slots <- struct{}{}
	defer func() { <-w.slots }()
	timer := w.clocks[w.dir][op][c].Start(size)
	call()
	return Work{Op: op, Codec: c, CPU: timer.Stop()}
}
