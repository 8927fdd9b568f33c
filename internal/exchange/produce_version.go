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

	if other, ok := p.optionalVersion(req, j.parts, versions); ok {
		out, err := p.rewriteFor(other, in, j, versions)
		if err != nil || p.allFit(j.parts, out.Results) {
			p.version = withZstd(other, &out)
			return out, err
		}
		// Nobody required that, so the request goes in its own formats after all.
	}
	out, err := p.rewriteFor(p.version, in, j, versions)
	p.version = withZstd(p.version, &out)
	return out, err
}

// allFit reports whether every partition was converted, and none has grown past
// the size that a broker takes.
func (p *production) allFit(parts []rewrite.Partition, results []rewrite.Result) bool {
	for i, res := range results {
		if res.Err != nil || res.Out > max(len(parts[i].Records), p.MaxBatchBytes) {
			return false
		}
	}
	return true
}

// optionalVersion returns a version with the other formats, if the rules ask
// for those and the broker takes both.
func (p *production) optionalVersion(req *kmsg.ProduceRequest, parts []rewrite.Partition, versions compat.Versions) (int16, bool) {
	if p.version != req.Version || len(parts) == 0 {
		return 0, false
	}
	if !carriesBatches(req.Version) {
		wantsV2 := func(part rewrite.Partition) bool {
			t := part.Policy.Target
			return t.Format == rewrite.V2 || t.Recompress && t.Codec == codec.Zstd && versions.Serves(kmsg.Produce, compat.ProduceZstd)
		}
		return compat.ProduceV2Format, versions.Serves(kmsg.Produce, compat.ProduceV2Format) && slices.ContainsFunc(parts, wantsV2)
	}
	const lastWithSets = compat.ProduceV2Format - 1
	staysV2 := func(part rewrite.Partition) bool { return !namesOldFormat(part.Policy.Target) }
	return lastWithSets, versions.Serves(kmsg.Produce, lastWithSets) && req.Version < compat.TopicIDs &&
		req.TransactionID == nil && !slices.ContainsFunc(parts, staysV2)
}

func (p *production) rewriteFor(version int16, in received, j *job, versions compat.Versions) (rewrite.Output, error) {
	peer := rewrite.Peer{MaxFormat: rewrite.V1}
	switch {
	case len(versions) == 0 && version < 2:
		peer.MaxFormat = rewrite.V0 // the broker may be from before 0.10
	case carriesBatches(version):
		peer = rewrite.Peer{MinFormat: rewrite.V2}
		if version < compat.ProduceZstd && !versions.Serves(kmsg.Produce, compat.ProduceZstd) {
			peer.Accept = withoutZstd
		}
	}
	parts := slices.Clone(j.parts)
	for i := range parts {
		policy := &parts[i].Policy
		policy.Peer = peer
		if carriesBatches(version) != carriesBatches(p.header.Version) {
			continue
		}
		// What is wrong with a request in its own formats is the broker's to judge.
		if first, err := record.Next(parts[i].Records); err != nil {
			policy.Peer = rewrite.Peer{}
		} else if format := rewrite.V0 + rewrite.Format(first.Magic()); format < peer.MinFormat || !carriesBatches(version) && format > peer.MaxFormat {
			*policy = rewrite.Policy{}
		}
	}
	out, err := p.Rewriter.Produce(in.Lease, parts, p.maxRecordBytes())
	if err == nil {
		p.learn(j, &out)
	}
	return out, err
}

// withZstd raises a version if kproxy has written zstd, which it does not allow.
func withZstd(version int16, out *rewrite.Output) int16 {
	wrote := func(w rewrite.Work) bool { return w.Op == rewrite.Compress && w.Codec == codec.Zstd }
	holds := func(b rewrite.Batches) bool { return b.Codec == codec.Zstd }
	if slices.ContainsFunc(out.Tally.Work, wrote) && slices.ContainsFunc(out.Tally.Out, holds) {
		return max(version, compat.ProduceZstd)
	}
	return version
}
