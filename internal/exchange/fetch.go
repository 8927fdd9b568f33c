package exchange

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/compat"
	"kproxy/rewrite"
)

// fetching is the exchange of one consumer's Fetch request.
type fetching struct {
	*exchange
	req      *kmsg.FetchRequest
	versions compat.Versions
	// version is the one that goes to the broker.
	version int16
	// spareBytes is what is left for raiseHardLimits to give.
	spareBytes int
}

func (x *exchange) fetch() error {
	req := kmsg.NewPtrFetchRequest()
	in, err := x.read(req)
	if err != nil {
		return err
	}
	defer in.Lease.Release()
	if !fromConsumer(req) {
		return x.follow(in.Frame)
	}
	f := &fetching{exchange: x, req: req}
	if f.versions, f.version, err = x.upstreamVersion(); err != nil {
		return err
	}
	if req.Version >= compat.TopicIDs && (x.rules.FetchNamesTopics() || x.Metrics.HasRoomForTopics()) {
		if err := resolve(x, in, req.Topics, func(t kmsg.FetchRequestTopic) topicID { return t.TopicID }); err != nil {
			return err
		}
	}
	// A broker before Kafka 4 keeps zstd topics from old versions. One that serves
	// v0-3 is left to do so until it says that it cannot, or its wrappers would
	// stand in the way of merging.
	beforeKafka4 := f.versions.Serves(kmsg.Fetch, 0) || x.inForce.AlwaysTranslate
	if f.version != req.Version || x.brokerRefusedZstd || beforeKafka4 && (req.Version >= compat.FetchV2Format || f.anyRule(merges)) {
		f.allowZstd()
	}
	x.translated = f.version != req.Version
	gathers := f.gather()
	unracked := x.dropRack(req)
	if f.convertsDown() {
		in.Lease.Release() // nothing that is sent on aliases it
		return f.fetchDown()
	}

	frame := in.Frame
	if maxBytes := f.upstreamMaxBytes(); x.translated || gathers || unracked || maxBytes != req.MaxBytes {
		upstream := *req
		upstream.Version, upstream.MaxBytes = f.version, maxBytes
		if frame, err = x.encodeRequest(in, 0, &upstream); err != nil {
			return err
		}
	}
	req.Topics, req.ForgottenTopics = nil, nil // not kept while the broker waits
	return x.counted().Send(frame, f.editReply)
}

// follow never translates: a follower stores the bytes that it gets.
func (x *exchange) follow(request Frame) error {
	if x.header.Version < compat.FetchV2Format {
		_, version, err := x.upstreamVersion()
		if err != nil {
			return err
		}
		if version > x.header.Version {
			return x.unsupported("its replica id makes it a follower's, and those are not translated")
		}
	}
	return x.counted().Send(request, nil)
}

func fromConsumer(req *kmsg.FetchRequest) bool {
	const consumer, debuggingConsumer = -1, -2
	id := req.ReplicaID
	if req.Version >= 15 {
		id = req.ReplicaState.ID
	}
	return id == consumer || id == debuggingConsumer
}

// allowZstd raises the upstream version so far that the broker will send zstd,
// and reports whether that was a change.
func (f *fetching) allowZstd() bool {
	if f.version >= compat.FetchZstd || !f.versions.Serves(kmsg.Fetch, compat.FetchZstd) {
		return false
	}
	f.version = compat.FetchZstd
	return true
}

func (f *fetching) incremental() bool { return f.req.SessionEpoch > 0 }

// maxBytes is what the records of the reply may come to. One that is rewritten may be
// held three times over, as input, batches and frame, so it is kept to a part of
// the memory budget and the consumer comes back for the rest.
func (f *fetching) maxBytes() int {
	most := min(int(f.req.MaxBytes), f.maxRecordBytes())
	if f.req.Version < compat.FetchV2Format || f.rules.ChangesFetch() {
		return min(most, f.MaxRewrittenBytes)
	}
	return most
}

// upstreamMaxBytes is the client's own limit, unless the reply could then pass maxBytes.
func (f *fetching) upstreamMaxBytes() int32 {
	most := int64(f.maxBytes())
	var sum int64
	for _, t := range f.req.Topics {
		for _, p := range t.Partitions {
			sum += int64(max(p.PartitionMaxBytes, 0))
		}
	}
	if sum <= most && !f.incremental() {
		return f.req.MaxBytes
	}
	return int32(most)
}

// mayDowngrade reports whether a format rule may lower this client's batches.
// Old formats cannot mark aborted records, nor carry what v12 relies on.
func (f *fetching) mayDowngrade() bool { return f.req.IsolationLevel == 0 && f.req.Version < 12 }

// convertsDown reports whether the broker, the client or a rule confines the
// reply to formats v0 and v1.
func (f *fetching) convertsDown() bool {
	if min(f.req.Version, f.version) < compat.FetchV2Format {
		return true
	}
	return f.mayDowngrade() && f.anyRule(namesOldFormat)
}

// anyRule tests the target of each topic that the request names.
func (f *fetching) anyRule(test func(rewrite.Target) bool) bool {
	return slices.ContainsFunc(f.req.Topics, func(t kmsg.FetchRequestTopic) bool { return test(f.rules.Fetch(t.Topic).Target) })
}

func merges(t rewrite.Target) bool { return t.Merge != rewrite.MergeNone }

func namesOldFormat(t rewrite.Target) bool { return t.Format == rewrite.V0 || t.Format == rewrite.V1 }

// policy says what this client wants, and what it can read, of a topic.
func (f *fetching) policy(topic string) rewrite.Policy {
	rule := f.rules.Fetch(topic)
	p := rewrite.Policy{Target: rule.Target, Peer: rewrite.Peer{Accept: rule.Accept}}
	switch {
	case f.req.Version >= compat.FetchZstd:
	case rule.Accept == nil:
		p.Peer.Accept = withoutZstd
	default:
		p.Peer.Accept = slices.DeleteFunc(slices.Clone(rule.Accept), func(c codec.Codec) bool { return c == codec.Zstd })
	}
	switch {
	case f.req.Version < compat.FetchV1Format:
		p.Peer.MaxFormat = rewrite.V0
	case f.req.Version < compat.FetchV2Format:
		p.Peer.MaxFormat = rewrite.V1
	}
	return p
}

func (f *fetching) slots(resp *kmsg.FetchResponse, noDowngrade bool) []slot {
	var slots []slot
	for _, t := range resp.Topics {
		topic := topicKey{f.topics.name(t.Topic, t.TopicID), t.TopicID}
		policy := f.policy(topic.name)
		policy.NoDowngrade = noDowngrade
		for i := range t.Partitions {
			p := &t.Partitions[i]
			input := rewrite.Partition{Policy: policy, MaxBatchBytes: max(int(f.req.MaxBytes), 1)}
			for _, a := range p.AbortedTransactions {
				input.Aborted = append(input.Aborted, rewrite.Transaction{ProducerID: a.ProducerID, FirstOffset: a.FirstOffset})
			}
			slots = addSlot(slots, slot{topicKey: topic, partition: p.Partition, records: &p.RecordBatches, errorCode: &p.ErrorCode, input: input})
		}
	}
	return slots
}

// editReply handles a pipelined fetch. Its session is not tracked, so the
// consumer's offsets are not known, and no format is lowered.
func (f *fetching) editReply(frame Frame) (Frame, error) {
	start := arrived(frame)
	resp := kmsg.NewPtrFetchResponse()
	reply, err := decodeReply(frame, resp, f.version)
	if err != nil {
		return frame, err
	}
	d, err := f.deliver(reply, f.slots(resp, true), f.maxBytes(), f.Rewriter.Fetch)
	if err != nil {
		return frame, err
	}
	if f.translated {
		compat.FitFetch(resp, f.req.Version)
	}
	return f.finish(reply, resp, &d, start)
}
