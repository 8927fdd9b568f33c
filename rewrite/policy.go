package rewrite

import (
	"slices"

	"kproxy/codec"
	"kproxy/internal/record"
)

// Format is a message format, Kafka's "magic".
type Format uint8

// The formats, oldest first. The zero value names none.
const (
	AnyFormat Format = iota
	V0
	V1
	V2
)

// String returns "v0", "v1", "v2" or "any".
func (f Format) String() string {
	if f < V0 || f > V2 {
		return "any"
	}
	return [...]string{V0: "v0", V1: "v1", V2: "v2"}[f]
}

// Target is what the operator would like batches to become. Reaching it is
// optional: a batch that cannot be brought there goes on as it came. The zero
// value changes nothing.
type Target struct {
	// Recompress is false to keep each batch's own codec.
	Recompress bool
	Codec      codec.Codec
	// Level is on the codec's own scale; zero is its default.
	Level int
	// Format is AnyFormat to keep each batch's own.
	Format Format
	// Merge counts here only for Fetch.
	Merge Merge
}

// Peer is what the receiver can read. Meeting it is required: a batch that
// cannot be made readable is its partition's error. The zero value reads all.
type Peer struct {
	MinFormat, MaxFormat Format
	// Accept lists readable codecs; nil means all. None is always readable.
	Accept []codec.Codec
}

// Policy decides what becomes of one partition's batches.
type Policy struct {
	Target Target
	Peer   Peer
	// NoDowngrade keeps Target.Format from lowering a batch's format.
	NoDowngrade bool
	// Going from gzip to zstd at its fastest level reuses gzip's matches, where that
	// takes about as few bytes. NoTranscode forbids that, and AnyLevel allows it at every level.
	NoTranscode, AnyLevel bool
}

// encoding is the format and codec that a batch has, or is to get.
type encoding struct {
	format Format
	codec  codec.Codec
}

func encodingOf(b record.Batch) encoding { return encoding{V0 + Format(b.Magic()), b.Codec()} }

// wrapped reports whether this is a compressed message, and plain whether it is an uncompressed one.
func (s encoding) wrapped() bool { return s.format < V2 && s.codec != codec.None }
func (s encoding) plain() bool   { return s.format < V2 && s.codec == codec.None }

func (f Format) magic() int8 { return int8(f - V0) }

// plan is a policy's verdict on one batch.
type plan struct {
	have, need, want encoding
	// named is true if want.codec is the operator's choice, and so must shrink.
	named bool
	// skipped is why want falls short of the target, if it does.
	skipped Reason
}

func (p plan) idle() bool { return p.want == p.have && p.need == p.have && p.skipped == 0 }

func (p *Policy) plan(b record.Batch, dir direction) plan {
	have := encodingOf(b)
	need := p.Peer.readable(encoding{p.Peer.clamp(have.format), have.codec}, dir)
	pl := plan{have: have, need: need, want: need}
	if b.Dataless() {
		return pl
	}
	want := encoding{need.format, have.codec}
	switch f := p.Target.Format; {
	case f == AnyFormat || f == need.format:
	case f > V2 || f != p.Peer.clamp(f) || f < need.format && p.NoDowngrade:
		pl.skipped = Unsupported
	case f < need.format && dir == produce && b.Sequenced():
		pl.skipped = Unrepresentable
	default:
		want.format = f
	}
	if p.Target.Recompress {
		// A consumer gets the stand-in for a codec that it cannot read, but what
		// is stored for good is never a codec that nobody asked for.
		if named := (encoding{want.format, p.Target.Codec}); named.codec.Valid() && (dir == fetch || p.Peer.reads(named, dir)) {
			want, pl.named = named, true
		} else {
			pl.skipped = Unsupported
		}
	}
	pl.want = p.Peer.readable(want, dir)
	return pl
}

// lowersFormat reports whether the Target turns v2 batches into messages.
func (p *Policy) lowersFormat() bool {
	f := p.Target.Format
	return (f == V0 || f == V1) && f == p.Peer.clamp(f) && !p.NoDowngrade
}

// readsAll reports whether nothing could ever be required for this peer.
func (p *Peer) readsAll() bool {
	return p.clamp(V0) == V0 && p.clamp(V2) == V2 && p.Accept == nil
}

func (p *Peer) clamp(f Format) Format {
	if p.MaxFormat != AnyFormat {
		f = min(f, p.MaxFormat)
	}
	return max(f, p.MinFormat)
}

func (p *Peer) reads(s encoding, dir direction) bool {
	switch {
	case s.codec == codec.None:
		return true
	case s.codec == codec.Zstd && s.format < V2:
		return false
	case s.codec == codec.LZ4 && s.format == V0 && dir == fetch:
		return false // clients disagree on its header checksum, so none suits them all
	default:
		return p.Accept == nil || slices.Contains(p.Accept, s.codec)
	}
}

// readable returns s, with the stand-in codec if the peer cannot read its own.
func (p *Peer) readable(s encoding, dir direction) encoding {
	if p.reads(s, dir) {
		return s
	}
	if s.codec = codec.Gzip; p.reads(s, dir) {
		return s
	}
	for _, s.codec = range p.Accept {
		if s.codec.Valid() && p.reads(s, dir) {
			return s
		}
	}
	return encoding{s.format, codec.None}
}
