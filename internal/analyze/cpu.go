package analyze

import (
	"cmp"
	"math"
	"time"

	"kproxy/codec"
	"kproxy/internal/cpuclock"
	"kproxy/internal/record"
)

// A stopwatch times codec calls by making them again. A Rewriter times only some
// of its small ones, which would be too few here.
type stopwatch struct {
	clock            cpuclock.Sampler
	encoder, decoder codec.Context
	// The costs that those two were last set up for.
	encoding, decoding codec.Cost
	raw, packed        []byte
	err                error
}

// decompressing returns what it takes a reader to open the replies.
func (s *stopwatch) decompressing(replies [][]byte) (cpu time.Duration) {
	for _, reply := range replies {
		for b := range record.All(reply) {
			if !b.Dataless() && b.Codec() != codec.None {
				cpu += s.time(&s.decoding, b.Codec().DecompressCost(), func() { s.open(b) })
			}
		}
	}
	return cpu
}

// compressing returns what it takes to compress the records of each batch in the replies.
func (s *stopwatch) compressing(c choice, replies [][]byte) (cpu time.Duration) {
	for _, reply := range replies {
		for b := range record.All(reply) {
			if b.Dataless() || b.Legacy() {
				continue
			}
			s.open(b)
			cpu += s.time(&s.encoding, c.codec.CompressCost(c.level), func() {
				var err error
				s.packed, err = s.encoder.Compress(c.codec, s.packed[:0], s.raw, codec.Options{Level: c.level})
				s.err = cmp.Or(s.err, err)
			})
		}
	}
	return cpu
}

func (s *stopwatch) open(b record.Batch) {
	payload, err := b.Payload()
	if err == nil {
		s.raw, err = s.decoder.DecompressAsKafka(b.Codec(), s.raw[:0], payload, maxDecompressedBytes, b.Magic())
		s.decoding = b.Codec().DecompressCost()
	}
	s.err = cmp.Or(s.err, err)
}

// time leaves out the setting up of a context. That costs as much as megabytes of
// work, and a running proxy has long done it.
func (s *stopwatch) time(ready *codec.Cost, cost codec.Cost, call func()) time.Duration {
	if *ready != cost {
		call()
		*ready = cost
	}
	timer := s.clock.Start(math.MaxInt)
	call()
	return timer.Stop()
}
