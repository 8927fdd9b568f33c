package exchange

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/compat"
	"kproxy/internal/merge"
	"kproxy/internal/metrics"
	"kproxy/internal/record"
	"kproxy/internal/relay"
	"kproxy/internal/usage"
	"kproxy/internal/wire"
	"kproxy/rewrite"
)

const maxProduceEntries = 1 << 17

// produceExchange is a Produce request and its reply.
type produceExchange struct {
	x *exchange
	// allowsZstd is true if the version may be raised for zstd.
	allowsZstd bool
	// heldFor is the delay of a request that has turned out to need no rewrite.
	heldFor time.Duration
	// withheld are the replies for partitions that were not forwarded.
	withheld []kmsg.ProduceResponseTopic
	refused  bool
	// writes are counted with the reply, whose loop may read them once they are listed.
	writes []carried
	listed atomic.Bool
	// only spares most requests an allocation.
	only [1]carried
}

// produce streams a request that no rule touches, and merges or rewrites any other.
// It holds no more of one than it takes to tell.
func (x *exchange) produce(f *relay.Frame) error {
	if err := x.chooseVersion(); err != nil {
		return err
	}
	p := &produceExchange{x: x}
	outline, touched, err := p.look(f)
	if err == nil && x.rules.MergesProduce {
		merged, tiny, err := x.merge(f)
		if merged || err != nil {
			return err
		}
		touched = touched && (!tiny || x.translated() || !carriesBatches(x.version))
	}
	if err == nil && (touched || !outline.HasAcks || !outline.HasTopics && x.rules.ChangesProduce) {
		whole := f.Whole()
		if _, err = f.Hold(); err == nil && !whole {
			outline, touched, err = p.look(f)
			p.heldFor = time.Since(f.Arrived())
		}
	}
	switch {
	case err != nil:
		return err
	case touched:
		return p.rewrite(f, outline.Entries)
	default:
		return x.forward(f, p.walk, p.replyFor(outline.Acks))
	}
}

// look walks what has arrived of the request, and reports whether that needs a rewrite.
func (p *produceExchange) look(f *relay.Frame) (outline wire.ProduceOutline, touched bool, _ error) {
	x := p.x
	for {
		r := f.Peek()
		touched = x.translated()
		outline = wire.WalkProduce(&r, x.header.Version, wire.Visitor{Topic: func(topic []byte) {
			if x.rules.ChangesProduce || x.header.Version >= compat.TopicIDs {
				touched = x.rules.Produce(x.nameOf(topic, x.rules.ProduceNamesTopics)) != rewrite.Target{} || touched
			}
		}})
		if f.Whole() {
			if err := p.check(&r, outline); err != nil {
				return outline, false, err
			}
		}
		if learnt, err := x.lookUp(); err != nil || !learnt {
			return outline, touched, err
		}
	}
}

func (p *produceExchange) check(r *wire.Reader, outline wire.ProduceOutline) error {
	if outline.Entries > maxProduceEntries {
		return p.x.badRequest(fmt.Errorf("%w: %d topics and partitions, where the limit is %d", wire.ErrMalformed, outline.Entries, maxProduceEntries))
	}
	return p.x.badRequest(r.Err())
}

// walk counts a request as it is streamed.
func (p *produceExchange) walk(r *wire.Reader) error {
	pass := p.x.beginPassthrough(metrics.Produce)
	outline := wire.WalkProduce(r, p.x.header.Version, pass.visitor)
	if err := p.check(r, outline); err != nil {
		return err
	}
	pass.count(p.heldFor)
	p.countSent(append(p.only[:0], pass.parts...), outline.Acks)
	return nil
}

// rewrite decodes the request, rewrites its records, and sends what comes of that.
func (p *produceExchange) rewrite(f *relay.Frame, entries int) error {
	x, req := p.x, kmsg.NewPtrProduceRequest()
	in, err := x.holdRequestAt(entries*costPerEntry, f, req)
	if err != nil {
		return err
	}
	out, err := p.rewriteRecords(f, req)
	if err != nil {
		return err
	}
	request := in.bytes
	writes, growth, changed := p.apply(req, &out)
	if changed || x.translated() {
		req.Version = x.version
		if request, err = x.encodeRequest(in, growth, req); err != nil {
			return err
		}
	}
	x.shared.Metrics.ObserveRewrite(metrics.Produce, time.Since(f.Arrived()))
	x.countDelivered(metrics.Produce, &out.Tally)
	p.countSent(writes, req.Acks)

	switch nothingLeft := len(req.Topics) == 0 && len(p.withheld) > 0; {
	case !nothingLeft:
		err = x.send(f, request, p.replyFor(req.Acks))
	case req.Acks != 0:
		f.Memory().Keep()
		err = x.answer(&kmsg.ProduceResponse{Version: x.header.Version, Topics: p.withheld})
	}
	if err == nil && req.Acks == 0 && p.refused {
		return ErrRefused
	}
	return err
}

// A request's version decides its formats: v0-2 carry message sets, and later ones
// carry v2 batches. So a request changes format as a whole.

func carriesBatches(produceVersion int16) bool { return produceVersion >= compat.ProduceV2Format }

// rewriteRecords rewrites req's partitions, in order, and settles the version that goes with them.
func (p *produceExchange) rewriteRecords(f *relay.Frame, req *kmsg.ProduceRequest) (rewrite.Output, error) {
	x, j := p.x, &job{dir: metrics.Produce}
	for _, t := range req.Topics {
		name := x.shared.topics.name(t.Topic, t.TopicID)
		target := x.rules.Produce(name)
		for _, part := range t.Partitions {
			x.add(j, topicKey{name, t.TopicID}, rewrite.Partition{Records: part.Records, Policy: rewrite.Policy{Target: target}})
		}
	}
	run := func(parts []rewrite.Partition) (rewrite.Output, error) {
		out, err := x.shared.Rewriter.Produce(f.Memory(), parts, x.shared.maxRecordBytes())
		if err == nil {
			x.observe(j, &out)
		}
		return out, err
	}

	// Raising the version would let through zstd that the client had no right to send.
	p.allowsZstd = x.versions.Serves(kmsg.Produce, compat.ProduceZstd) && !slices.ContainsFunc(j.parts, p.hasEarlyZstd)
	if other, ok := p.optionalVersion(req, j.parts); ok {
		out, err := run(p.optionalParts(other, j.parts))
		if other = p.withZstd(other, out.Results); err != nil || allCarried(other, out.Results) {
			x.version = other
			return out, err
		}
		// Nobody required that, so the request goes in its own formats after all.
	}
	out, err := run(p.requiredParts(j.parts))
	x.version = p.withZstd(x.version, out.Results)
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
func (p *produceExchange) hasEarlyZstd(part rewrite.Partition) bool {
	return carriesBatches(p.x.header.Version) && p.x.header.Version < compat.ProduceZstd && isZstdBatch(part.Records)
}

// optionalVersion returns a version with the other formats, if the rules ask
// for those and the broker takes both.
func (p *produceExchange) optionalVersion(req *kmsg.ProduceRequest, parts []rewrite.Partition) (int16, bool) {
	misfits := func(part rewrite.Partition) bool { return !carries(req.Version, part.Records) }
	if p.x.version != req.Version || len(parts) == 0 || slices.ContainsFunc(parts, misfits) {
		return 0, false
	}
	if !carriesBatches(req.Version) {
		wantsV2 := func(part rewrite.Partition) bool {
			t := part.Policy.Target
			return t.Format == rewrite.V2 || t.Recompress && t.Codec == codec.Zstd && p.allowsZstd
		}
		return compat.ProduceV2Format, p.x.versions.Serves(kmsg.Produce, compat.ProduceV2Format) && slices.ContainsFunc(parts, wantsV2)
	}
	const lastWithSets = compat.ProduceV2Format - 1
	staysV2 := func(part rewrite.Partition) bool { return !namesOldFormat(part.Policy.Target) }
	return lastWithSets, p.x.versions.Serves(kmsg.Produce, lastWithSets) && req.Version < compat.TopicIDs &&
		req.TransactionID == nil && !slices.ContainsFunc(parts, staysV2)
}

// optionalParts asks for the formats of a version that nothing requires.
func (p *produceExchange) optionalParts(version int16, parts []rewrite.Partition) []rewrite.Partition {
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

// requiredParts holds each partition to what p.x.version carries.
func (p *produceExchange) requiredParts(parts []rewrite.Partition) []rewrite.Partition {
	peer := rewrite.Peer{MaxFormat: rewrite.V1}
	switch {
	case len(p.x.versions) == 0 && p.x.version < 2:
		peer.MaxFormat = rewrite.V0 // the broker may be from before 0.10
	case carriesBatches(p.x.version):
		peer = rewrite.Peer{MinFormat: rewrite.V2}
		if p.x.version < compat.ProduceZstd && !p.allowsZstd {
			peer.Accept = withoutZstd
		}
	}
	parts = slices.Clone(parts)
	for i := range parts {
		policy := &parts[i].Policy
		policy.Peer = peer
		if carriesBatches(p.x.version) != carriesBatches(p.x.header.Version) {
			continue
		}
		// What is wrong with a request in its own formats is the broker's to judge.
		if first, err := record.Next(parts[i].Records); err != nil {
			policy.Peer = rewrite.Peer{}
		} else if !carries(p.x.header.Version, first) || first.Magic() == 1 && peer.MaxFormat == rewrite.V0 {
			*policy = rewrite.Policy{}
		}
	}
	return parts
}

// withZstd raises a version that does not allow the zstd in results.
func (p *produceExchange) withZstd(version int16, results []rewrite.Result) int16 {
	isZstd := func(res rewrite.Result) bool { return isZstdBatch(res.Records()) }
	if p.allowsZstd && carriesBatches(version) && slices.ContainsFunc(results, isZstd) {
		return max(version, compat.ProduceZstd)
	}
	return version
}

func isZstdBatch(records []byte) bool {
	return carries(compat.ProduceZstd, records) && !carries(compat.ProduceV2Format, records)
}

// apply puts the results into req, and takes out the partitions that cannot go.
func (p *produceExchange) apply(req *kmsg.ProduceRequest, out *rewrite.Output) (writes []carried, growth int, changed bool) {
	// A broker takes an empty message set as a write of nothing, but refuses an
	// empty field where it expects a batch.
	emptySetsStay := p.x.header.Version < compat.ProduceV2Format && p.x.version >= compat.ProduceV2Format
	kept, writes, next := req.Topics[:0], p.only[:0], 0
	for _, t := range req.Topics {
		topic := topicKey{p.x.shared.topics.name(t.Topic, t.TopicID), t.TopicID}
		withheld := kmsg.ProduceResponseTopic{Topic: t.Topic, TopicID: t.TopicID}
		partitions := t.Partitions[:0]
		for _, part := range t.Partitions {
			res, cpu := &out.Results[next], cpuOf(out, next)
			next++
			growth += len(res.Records()) - len(part.Records)
			changed = changed || res.Changed
			if res.Err != nil || emptySetsStay && len(part.Records) == 0 {
				withheld.Partitions = append(withheld.Partitions, p.withhold(topic, part.Partition, res.Err))
				continue
			}
			w := carried{topicKey: topic, partition: part.Partition, Part: usage.Part{ClientBytes: res.In, BrokerBytes: res.Out, CPU: cpu}}
			if w.describe(res.Records(), part.Records); res.Changed { // a null stays one
				part.Records = res.Records()
			}
			partitions, writes = append(partitions, part), append(writes, w)
		}
		if len(withheld.Partitions) > 0 {
			p.withheld = append(p.withheld, withheld)
		}
		if t.Partitions = partitions; len(partitions) > 0 || len(withheld.Partitions) == 0 {
			kept = append(kept, t)
		}
	}
	req.Topics = kept
	return writes, growth, changed
}

func (p *produceExchange) withhold(topic topicKey, partition int32, err *rewrite.Error) kmsg.ProduceResponseTopicPartition {
	reply := kmsg.NewProduceResponseTopicPartition()
	reply.Partition, reply.BaseOffset = partition, -1
	if err == nil {
		return reply
	}
	p.refused = true
	p.x.report(metrics.Produce, topic, partition, err)
	p.x.countError(metrics.Produce, topic.name)
	reply.ErrorMessage = new("kproxy: " + err.Cause.Error())
	switch err.Reason {
	case rewrite.Damaged:
		reply.ErrorCode = kerr.CorruptMessage.Code
	case rewrite.Oversized:
		reply.ErrorCode = kerr.MessageTooLarge.Code
	case rewrite.Unrepresentable:
		reply.ErrorCode = kerr.UnsupportedForMessageFormat.Code
	default:
		reply.ErrorCode = kerr.InvalidRecord.Code
	}
	return reply
}

// countSent counts the bytes of the topics that have a label, or never will. The rest is left to the reply.
func (p *produceExchange) countSent(writes []carried, acks int16) {
	flow := p.x.client.produced.flow
	for i := range writes {
		w := &writes[i]
		topic := flow.Topic(w.name, false)
		if w.unlabelled = !topic.Settled(); !w.unlabelled {
			topic.AddBytes(w.ClientBytes, w.BrokerBytes)
		}
	}
	if acks == 0 {
		p.x.countAnswered(flow, writes, false)
		return
	}
	p.writes = writes
	p.listed.Store(true)
}

func (p *produceExchange) replyFor(acks int16) relay.Handler {
	if acks == 0 {
		return nil
	}
	return p.reply
}

// reply passes the broker's on, unless there is something to learn from it or to change.
func (p *produceExchange) reply(f *relay.Frame) error {
	const firstWalked = 5
	x := p.x
	if !x.translated() && x.version >= firstWalked && len(p.withheld) == 0 {
		if throttle, plain := wire.WalkProduceReply(new(f.Peek()), x.version); plain {
			x.throttle(throttle)
			p.countReply()
			return f.Pass(nil)
		}
	}
	resp := kmsg.NewPtrProduceResponse()
	in, err := holdReply(f, resp, x.version)
	if err != nil {
		return err
	}
	p.markRefused(resp)
	p.countReply()
	rerouted, err := x.reroute(resp)
	if err != nil {
		return err
	}
	refitted := compat.FitProduce(resp, x.header.Version)
	if x.fitThrottle(resp); !rerouted && !refitted && len(p.withheld) == 0 {
		return f.Pass(nil)
	}
	p.addWithheld(resp)
	return x.replyWith(in, resp)
}

// markRefused counts the errors in resp.
func (p *produceExchange) markRefused(resp *kmsg.ProduceResponse) {
	refused := map[merge.Partition]bool{}
	for _, t := range resp.Topics {
		for _, part := range t.Partitions {
			if part.ErrorCode != 0 {
				topic := topicKey{t.Topic, t.TopicID}
				refused[topic.at(part.Partition)] = true
				p.x.countBrokerError(metrics.Produce, topic, part.ErrorCode)
			}
		}
	}
	writes := p.sent()
	for i, w := range writes {
		writes[i].refused = refused[w.at(w.partition)]
	}
}

// sent returns nothing if the broker has answered before the request's end.
func (p *produceExchange) sent() []carried {
	if !p.listed.Load() {
		return nil
	}
	return p.writes
}

func (p *produceExchange) countReply() {
	p.x.countAnswered(p.x.client.acknowledgedTraffic().flow, p.sent(), true)
}

// addWithheld keeps to one entry for each topic, since old clients index by it.
func (p *produceExchange) addWithheld(resp *kmsg.ProduceResponse) {
	if len(p.withheld) == 0 {
		return
	}
	index := make(map[topicKey]int, len(resp.Topics))
	for i, t := range resp.Topics {
		index[topicKey{t.Topic, t.TopicID}] = i
	}
	for _, t := range p.withheld {
		if i, ok := index[topicKey{t.Topic, t.TopicID}]; ok {
			resp.Topics[i].Partitions = append(resp.Topics[i].Partitions, t.Partitions...)
		} else {
			resp.Topics = append(resp.Topics, t)
		}
	}
}
