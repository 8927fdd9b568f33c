package rewrite

import (
	"bytes"
	"cmp"
	"slices"

	"kproxy/codec"
	"kproxy/internal/record"
)

// Consumers in wide use misread some valid encodings, and their owners cannot always
// upgrade. No request tells them apart, so a Target makes those encodings for nobody.
// This file knows the ones that depend on a batch's neighbours.

// plan is the policy's, less what would harm a consumer. plain is the origin of
// the plain messages that will come before b.
func (p *partition) plan(b record.Batch, dir direction, plain origin) plan {
	pl := p.in.Policy.plan(b, dir)
	switch {
	case dir == fetch && !b.Legacy() && b.Count() == 0 && p.in.Policy.lowersFormat() && !bytes.HasSuffix(p.whole, b):
		// kafka-go takes whatever follows an empty batch for v2. Old formats leave it out.
		pl.want.format = min(pl.want.format, p.in.Policy.Target.Format)
	case pl.want.codec == codec.None:
	case p.aborted[b.Offset()] && pl.want != pl.need:
		// librdkafka before 1.6 leaves out aborted records only if they are uncompressed.
		pl.want, pl.named, pl.skipped = pl.need, false, Incompatible
	case pl.want.wrapped() && mixes(plain, pl.originOf(pl.want)):
		pl.want.codec = codec.None
	}
	return pl
}

// abortedBatches returns the base offsets of those in set that are part of one
// of the transactions. Each lasts until its producer's next marker.
func abortedBatches(set []byte, aborted []Transaction) map[int64]bool {
	if len(aborted) == 0 {
		return nil
	}
	toCome := slices.SortedFunc(slices.Values(aborted), func(a, b Transaction) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	open, batches := map[int64]bool{}, map[int64]bool{}
	for b := range record.All(set) {
		for ; len(toCome) > 0 && toCome[0].FirstOffset <= b.LastOffset(); toCome = toCome[1:] {
			open[toCome[0].ProducerID] = true
		}
		switch {
		case !b.Transactional():
		case b.Control():
			delete(open, b.ProducerID())
		case open[b.ProducerID()]:
			batches[b.Offset()] = true
		}
	}
	return batches
}

// origin says why messages in format v0 or v1 are plain, or why they are wrapped.
type origin uint8

const (
	absent   origin = iota // there are none
	natural                // they would be without a Target
	byTarget               // they would not
)

func (p plan) originOf(s encoding) origin {
	if p.need.format < V2 && p.need.wrapped() == s.wrapped() {
		return natural
	}
	return byTarget
}

// mixes reports whether it would be a Target's doing that a wrapper follows a
// plain message. kafka-rust then drops the plain one.
func mixes(plain, wrapped origin) bool {
	return min(plain, wrapped) != absent && max(plain, wrapped) == byTarget
}

// admit takes note of the output of c, unless that must not follow what there is.
func (o *outcome) admit(c *conversion, r *outputLimit, opensPartition bool) bool {
	b, err := record.Next(c.out)
	switch {
	case err != nil: // bytes that are no batch go on as they came
	case encodingOf(b).plain():
		o.plain = max(o.plain, c.origin)
		r.plain = max(r.plain, c.origin)
	case encodingOf(b).wrapped() && mixes(r.plain, c.origin):
		return false
	case encodingOf(b).wrapped():
		o.wrapped = max(o.wrapped, c.origin)
	case mayHoldBack(b, opensPartition && len(o.taken) == 0):
		return true
	}
	o.units++
	o.saved += c.saved
	return true
}

// mayHoldBack reports whether b must not be all that a partition delivers, where
// the broker gave more. kafka-go loses its place at an empty batch, and asks again
// and again for a compressed one that ends in a hole. Only the first batch can
// have no record at or after the consumer's position.
func mayHoldBack(b record.Batch, first bool) bool {
	if b.Legacy() {
		return false
	}
	return b.Count() == 0 || first && b.Codec() != codec.None && int64(b.Count()) <= b.LastOffset()-b.Offset()
}

// openingLen returns the size of set up to the end of its first batch that surely
// moves a consumer on. That much is delivered together or not at all.
func openingLen(set []byte) (n int) {
	for b := range record.All(set) {
		if n += len(b); !mayHoldBack(b, n == len(b)) {
			break
		}
	}
	return n
}
