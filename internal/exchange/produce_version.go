package exchange

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/compat"
	"kproxy/internal/metrics"
	"kproxy/internal/record"
	"kproxy/rewrite"
)

// A Produce request's version decides its formats: v0-2 carry message sets, and
// later ones carry v2 batches. So a request changes format as a whole, and this
// file picks the version that goes with the rewritten records.

var withoutZstd = []codec.Codec{codec.Gzip, codec.Snappy, codec.LZ4}

func carriesBatches(produceVersion int16) bool { return produceVersion >= compat.ProduceV2Format }

// rewrite rewrites req's partitions, in order, and settles p.version.
func (p *production) rewrite(in received, req *kmsg.ProduceRequest, versions compat.Versions) (rewrite.Output, error) {
	j := &job{dir: metrics.Produce}
	for _, t := range req.Topics {
		name := p.topics.name(t.Topic, t.TopicID)
		target := p.rules.Produce(name)
		for _, part := range t.Partitions {
			p.add(j, topicKey{name, t.TopicID}, rewrite.Partition{Records: part.Records, Policy: rewrite.Policy{Target: target}})
		}
	}

	// Raising the version would let through zstd that the client had no right to send.
	p.allowsZstd = versions.Serves(kmsg.Produce, compat.ProduceZstd) && !slices.ContainsFunc(j.parts, p.hasEarlyZstd)
	if other, ok := p.optionalVersion(req, j.parts, versions); ok {
		out, err := p.run(in, j, p.optionalParts(other, j.parts))
		if err != nil || allCarried(p.withZstd(other, &out), out.Results) {
			p.version = p.withZstd(other, &out)
			return out, err
		}
		// Nobody required that, so the request goes in its own formats after all.
	}
	out, err := p.run(in, j, p.requiredParts(j.parts, versions))
	p.version = p.withZstd(p.version, &out)
	return out, err
}

func (p *production) run(in received, j *job, parts []rewrite.Partition) (rewrite.Output, error) {
	out, err := p.Rewriter.Produce(in.Lease, parts, p.maxRecordBytes())
	if err == nil {
		p.learn(j, &out)
	}
	return out, err
}

// carries reports whether records begin with a batch that is meant for a version.
func carries(version int16, records []byte) bool {
	first, err := record.Next(records)
	return err == nil && first.Legacy() != carriesBatches(version) && (first.Codec() != codec.Zstd || version >= compat.ProduceZstd)
}

// allCarried reports whether every partition has come out as a version needs it.
func allCarried(version int16, results []rewrite.Result) bool {
	return !slices.ContainsFunc(results, func(res rewrite.Result) bool { return !carries(version, res.Records()) })
}

// hasEarlyZstd reports whether a broker refuses part for the client's version alone.
func (p *production) hasEarlyZstd(part rewrite.Partition) bool {
	return carriesBatches(p.header.Version) && carries(compat.ProduceZstd, part.Records) && !carries(p.header.Version, part.Records)
}

// optionalVersion returns a version with the other formats, if the rules ask
// for those and the broker takes both.
func (p *production) optionalVersion(req *kmsg.ProduceRequest, parts []rewrite.Partition, versions compat.Versions) (int16, bool) {
	misfits := func(part rewrite.Partition) bool { return !carries(req.Version, part.Records) }
	if p.version != req.Version || len(parts) == 0 || slices.ContainsFunc(parts, misfits) {
		return 0, false
	}
	if !carriesBatches(req.Version) {
		wantsV2 := func(part rewrite.Partition) bool {
			t := part.Policy.Target
			return t.Format == rewrite.V2 || t.Recompress && t.Codec == codec.Zstd && p.allowsZstd
		}
		return compat.ProduceV2Format, versions.Serves(kmsg.Produce, compat.ProduceV2Format) && slices.ContainsFunc(parts, wantsV2)
	}
	const lastWithSets = compat.ProduceV2Format - 1
	staysV2 := func(part rewrite.Partition) bool { return !namesOldFormat(part.Policy.Target) }
	return lastWithSets, versions.Serves(kmsg.Produce, lastWithSets) && req.Version < compat.TopicIDs &&
		req.TransactionID == nil && !slices.ContainsFunc(parts, staysV2)
}

// optionalParts asks for the formats of a version that nothing requires.
func (p *production) optionalParts(version int16, parts []rewrite.Partition) []rewrite.Partition {
	parts = slices.Clone(parts)
	for i := range parts {
		policy := &parts[i].Policy
		if !p.allowsZstd {
			policy.Peer.Accept = withoutZstd
		}
		if carriesBatches(version) {
			policy.Target.Format = rewrite.V2
		}
	}
	return parts
}

// requiredParts holds each partition to what p.version carries.
func (p *production) requiredParts(parts []rewrite.Partition, versions compat.Versions) []rewrite.Partition {
	peer := rewrite.Peer{MaxFormat: rewrite.V1}
	switch {
	case len(versions) == 0 && p.version < 2:
		peer.MaxFormat = rewrite.V0 // the broker may be from before 0.10
	case carriesBatches(p.version):
		peer = rewrite.Peer{MinFormat: rewrite.V2}
		if p.version < compat.ProduceZstd && !p.allowsZstd {
			peer.Accept = withoutZstd
		}
	}
	parts = slices.Clone(parts)
	for i := range parts {
		policy := &parts[i].Policy
		policy.Peer = peer
		if carriesBatches(p.version) != carriesBatches(p.header.Version) {
			continue
		}
		// What is wrong with a request in its own formats is the broker's to judge.
		if first, err := record.Next(parts[i].Records); err != nil {
			policy.Peer = rewrite.Peer{}
		} else if !carries(p.header.Version, first) || first.Magic() == 1 && peer.MaxFormat == rewrite.V0 {
			*policy = rewrite.Policy{}
		}
	}
	return parts
}

// withZstd raises a version that does not allow the zstd in out.
func (p *production) withZstd(version int16, out *rewrite.Output) int16 {
	holds := func(b rewrite.Batches) bool { return b.Codec == codec.Zstd }
	if p.allowsZstd && carriesBatches(version) && slices.ContainsFunc(out.Tally.Out, holds) {
		return max(version, compat.ProduceZstd)
	}
	return version
}
