package analyze

import (
	"cmp"
	"math"
	"time"

	"kproxy/codec"
	"kproxy/internal/cpuclock"
	"kproxy/internal/record"
)

const (
	// Of many batches, one in timedOneIn is timed. It is odd, since producers often take turns.
	timedOneIn  = 7
	manyBatches = 10 * timedOneIn
)

// A stopwatch times codec calls by making them again. A Rewriter times only some
// of its small ones, which would be too few in a small sample.
type stopwatch struct {
	clock       cpuclock.Sampler
	contexts    map[codec.Cost]*codec.Context
	raw, packed []byte
	err         error
}

// decompressing returns what it takes a reader to open the replies.
func (s *stopwatch) decompressing(replies [][]byte) time.Duration {
	isPacked := func(b record.Batch) bool { return !b.Dataless() && b.Codec() != codec.None }
	return sumTimes(replies, isPacked, s.open)
}

// compressing returns what it takes to compress the records of each batch in the replies.
func (s *stopwatch) compressing(c choice, replies [][]byte) time.Duration {
	hasRecords := func(b record.Batch) bool { return !b.Dataless() && !b.Legacy() }
	return sumTimes(replies, hasRecords, func(b record.Batch) time.Duration {
		s.open(b)
		return s.time(c.codec.CompressCost(c.level), func(encoder *codec.Context) (err error) {
			s.packed, err = encoder.Compress(c.codec, s.packed[:0], s.raw, codec.Options{Level: c.level})
			return err
		})
	})
}

// sumTimes returns what work takes for the batches that count. If those are many,
// it does it to some, and scales that by their bytes.
func sumTimes(replies [][]byte, counts func(record.Batch) bool, work func(record.Batch) time.Duration) time.Duration {
	var batches []record.Batch
	bytes := 0
	for _, reply := range replies {
		for b := range record.All(reply) {
			if counts(b) {
				batches, bytes = append(batches, b), bytes+len(b)
			}
		}
	}
	step := 1
	if len(batches) >= manyBatches {
		step = timedOneIn
	}
	var cpu time.Duration
	timedBytes := 0
	for i := 0; i < len(batches); i += step {
		cpu, timedBytes = cpu+work(batches[i]), timedBytes+len(batches[i])
	}
	return time.Duration(float64(cpu) * float64(bytes) / float64(max(timedBytes, 1)))
}

// open decompresses b into s.raw, and returns what that took.
func (s *stopwatch) open(b record.Batch) time.Duration {
	payload, err := b.Payload()
	if s.err = cmp.Or(s.err, err); err != nil {
		return 0
	}
	return s.time(b.Codec().DecompressCost(), func(decoder *codec.Context) (err error) {
		s.raw, err = decoder.DecompressAsKafka(b.Codec(), s.raw[:0], payload, maxDecompressedBytes, b.Magic())
		return err
	})
}

// time leaves out the setting up of a context. That costs as much as megabytes of
// work, and a running proxy has long done it.
func (s *stopwatch) time(cost codec.Cost, call func(*codec.Context) error) time.Duration {
	if s.contexts[cost] == nil {
		s.contexts[cost] = new(codec.Context)
		s.err = cmp.Or(s.err, call(s.contexts[cost]))
	}
	timer := s.clock.Start(math.MaxInt)
	s.err = cmp.Or(s.err, call(s.contexts[cost]))
	return timer.Stop()
}
