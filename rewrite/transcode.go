package rewrite

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"hash/maphash"
	"math"
	"math/bits"
	"sync/atomic"
	"time"
	"unsafe"

	"kproxy/codec"
	"kproxy/internal/cpuclock"
	"kproxy/internal/record"
	"kproxy/internal/transcode"
)

const (
	// Below leastToTranscode, making the tables takes most of the time.
	leastToTranscode = 1 << 10
	// trialEvery is how many batches of a kind there are to each that is done both ways.
	trialEvery = 256
	// A transcoded batch may be a fiftieth larger than the library's, or near a tie the choice would flap.
	tolerance = 50
)

// transcoding decides which gzip batches become zstd by package transcode, which reuses
// gzip's matches. Whether that takes fewer bytes depends on how hard the producer has
// searched for them, so it is tried for each kind of input. The same trials check its output.
type transcoding struct {
	// failed is set for good by a trial whose output was wrong.
	failed atomic.Bool
	seed   maphash.Seed
	kinds  [1 << 10]inputKind
	clocks [2]cpuclock.Sampler // by direction
	// run is a field for tests to break.
	run func(t *transcode.Transcoder, dst, content, src []byte) (transcode.Result, error)
}

type inputKind struct {
	// untilTrial counts batches down. A trial stays due until one has come to an end.
	untilTrial atomic.Int32
	pays       atomic.Bool
}

// kindOf tells input apart by its writer, its size and its ratio. Kinds that collide share a verdict.
func (t *transcoding) kindOf(gzip []byte, content, level int) *inputKind {
	const levelAt, systemAt, stepsToDouble = 8, 9, 8
	ratio := int(stepsToDouble * math.Log2(float64(content)/float64(len(gzip))))
	key := [...]int{int(gzip[levelAt]), int(gzip[systemAt]), bits.Len(uint(content)), ratio, level}
	return &t.kinds[maphash.Comparable(t.seed, key)%uint64(len(t.kinds))]
}

// transcoderCost is a slot's, like a codec.Cost.
type transcoderCost struct{}

func (transcoderCost) ContextBytes() int        { return int(unsafe.Sizeof(transcode.Transcoder{})) }
func (transcoderCost) Time(n int) time.Duration { return time.Duration(n) * 5 / 2 }

// mayTranscode reports whether a policy lets the conversion be done that way.
func (w *worker) mayTranscode(c *conversion, p *Policy) bool {
	return encodingOf(c.in.first) == encoding{V2, codec.Gzip} && c.to == encoding{V2, codec.Zstd} && !p.NoTranscode && !w.rewriter.transcoding.failed.Load() &&
		(p.AnyLevel || codec.Zstd.CompressCost(c.level) == codec.Zstd.CompressCost(1))
}

// transcode is convert from gzip to zstd.
func (w *worker) transcode(c *conversion) error {
	t, gzip := w.rewriter.transcoding, c.in.first[record.HeaderLen:]
	size := transcode.ContentLen(gzip)
	// What gzip has not halved is mostly literals, which the libraries pass faster.
	if size < max(leastToTranscode, 2*len(gzip)) || size > min(codec.Gzip.SizeHint(gzip), w.rewriter.limits.MaxDecompressedBytes) {
		return w.recode(c)
	}
	kind := t.kindOf(gzip, size, c.level)
	if kind.untilTrial.Load() <= 0 {
		return w.tryBothWays(c, kind, size)
	}
	if kind.untilTrial.Add(-1); !kind.pays.Load() {
		return w.recode(c)
	}
	if err := c.in.first.Verify(); err != nil {
		return err
	}
	defer spend(w.mem, &w.raw)
	res, err := w.runTranscoder(&w.built, c.in.first, size, true)
	switch {
	case isHalt(err):
		return err
	case err != nil:
		return w.recode(c)
	case c.optional:
		if err := c.checkHarmless(res.Content, w.dir); err != nil {
			return err
		}
	}
	if len(w.built) > len(c.in.first)+len(gzip)/4 { // unlike its kind
		return w.pack(c, c.in.first[:record.HeaderLen], res.Content)
	}
	record.Seal(w.built, codec.Zstd)
	c.out, c.content = w.built, size
	w.tally.Transcoded++
	return nil
}

// tryBothWays delivers what the libraries make. It decodes the transcoder's frame, and
// compares the two in size.
func (w *worker) tryBothWays(c *conversion, kind *inputKind, size int) error {
	if err := w.recode(c); err != nil {
		return err
	}
	defer spend(w.mem, &w.raw)
	res, err := w.runTranscoder(&w.staged, c.in.first, size, false)
	pays := err == nil && len(w.staged) <= len(c.out)+len(c.out)/tolerance
	if err == nil {
		err = w.checkFrame(res.Frame[record.HeaderLen:], c.in.first, size)
	}
	if isHalt(err) {
		return err
	}
	kind.pays.Store(pays)
	kind.untilTrial.Store(trialEvery - 1)
	return nil
}

// checkFrame decodes a frame with the library, and holds its content to the checksum that
// ends the gzip. That needs no further buffer, since the inflated bytes can make way.
func (w *worker) checkFrame(frame, gzip []byte, size int) error {
	cpu, err := w.timed(codec.Zstd.DecompressCost(), new(cpuclock.Sampler), size, func(s *slot) error {
		content, err := s.context.DecompressAsKafka(codec.Zstd, w.raw, frame, size, 2)
		if err == nil && (len(content) != size || crc32.ChecksumIEEE(content) != binary.LittleEndian.Uint32(gzip[len(gzip)-8:])) {
			err = errors.New("it has other content")
		}
		return err
	})
	if w.tally.Work = addWork(w.tally.Work, transcoded(Compress, cpu)); err != nil && !isHalt(err) {
		w.failTranscoder(fmt.Errorf("decoding the frame for %d bytes: %w", size, err))
	}
	return err
}

// runTranscoder makes *batch of b's head and a frame, which is still to be sealed, and
// inflates into w.raw. Its time always counts, and its bytes if counted is true.
func (w *worker) runTranscoder(batch *[]byte, b record.Batch, size int, counted bool) (res transcode.Result, err error) {
	if err := reuse(w.mem, &w.raw, size+transcode.Slack); err != nil {
		return res, err
	}
	if err := reuse(w.mem, batch, record.HeaderLen+transcode.MaxFrameLen(size)); err != nil {
		return res, err
	}
	gzip := b[record.HeaderLen:]
	cpu, err := w.timed(transcoderCost{}, &w.rewriter.transcoding.clocks[w.dir], size, func(s *slot) (err error) {
		defer func() {
			if v := recover(); v != nil {
				err = fmt.Errorf("panic: %v", v)
				w.failTranscoder(err)
			}
		}()
		if s.transcoder == nil {
			s.transcoder = new(transcode.Transcoder)
		}
		res, err = w.rewriter.transcoding.run(s.transcoder, append(*batch, b[:record.HeaderLen]...), w.raw, gzip)
		return err
	})
	if isHalt(err) {
		return res, err
	}
	inflating := cpu
	if err == nil {
		*batch, inflating = res.Frame, time.Duration(float64(cpu)*res.Inflating)
	}
	in, out := transcoded(Decompress, inflating), transcoded(Compress, cpu-inflating)
	if err == nil && counted {
		in.RawBytes, in.CompressedBytes, out.RawBytes, out.CompressedBytes = size, len(gzip), size, len(res.Frame)-record.HeaderLen
	}
	w.tally.Work = addWork(addWork(w.tally.Work, in), out)
	return res, err
}

// transcoded returns one half of a transcode, as the work of the library that it stands in for.
func transcoded(op Op, cpu time.Duration) Work {
	if op == Decompress {
		return Work{Op: op, Codec: codec.Gzip, CPU: cpu}
	}
	return Work{Op: op, Codec: codec.Zstd, Level: 1, CPU: cpu}
}

func (w *worker) failTranscoder(err error) {
	if !w.rewriter.transcoding.failed.Swap(true) {
		w.tally.TranscoderFault = err
	}
}
