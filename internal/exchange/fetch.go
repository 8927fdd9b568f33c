package exchange

import (
	"cmp"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/compat"
	"kproxy/internal/metrics"
	"kproxy/internal/relay"
	"kproxy/internal/rules"
	"kproxy/internal/sock"
	"kproxy/internal/wire"
	"kproxy/rewrite"
)

var withoutZstd = slices.DeleteFunc(codec.All(), func(c codec.Codec) bool { return c == codec.None || c == codec.Zstd })

// consumer is what a client's fetches leave for the next one.
type consumer struct {
	// untouchedUnder is the rules of which none applies to a topic of the fetch
	// session. An incremental request does not name them all.
	untouchedUnder *rules.Matcher
	// smallestLimit is of the partitions that the fetch session has named.
	smallestLimit int32
	// brokerRefusedZstd is set once a broker that converts formats itself has
	// met zstd, which it cannot convert.
	brokerRefusedZstd bool
	skipped           skippedOffsets
	turn              uint
}

// fetch streams a request, and its reply, if no rule touches it. From v10 on a
// client reads whatever a broker has.
func (x *exchange) fetch(f *relay.Frame) error {
	if x.header.Version < compat.FetchZstd || !x.versions.Serves(kmsg.Fetch, x.header.Version) || x.client.dropsRack() {
		return x.heldFetch(f)
	}
	if x.rules.ChangesFetchByTopic() { // then every topic has a say
		if _, err := f.Hold(); err != nil {
			return err
		}
	}
	outline, touched, err := x.lookAtFetch(f)
	if err != nil {
		return err
	}
	c := &x.client.consumer
	inherits := outline.Incremental && x.rules.ChangesFetchByTopic() && isConsumer(outline.ReplicaID)
	switch {
	case touched, inherits && c.untouchedUnder == nil:
		c.untouchedUnder = nil
		return x.heldFetch(f)
	case inherits && c.untouchedUnder != x.rules:
		return x.endSession()
	}
	c.untouchedUnder = x.rules
	var follower atomic.Bool
	walk := func(r *wire.Reader) error {
		var v wire.Visitor
		if !f.Whole() && x.header.Version >= compat.TopicIDs { // the next request looks the rest up
			v.Topic = func(topic []byte) { x.nameOf(topic, false) }
		}
		outline := wire.WalkFetch(r, x.header.Version, v)
		follower.Store(!isConsumer(outline.ReplicaID))
		x.client.conn.MayWait(outline.MaxWait)
		return x.badRequest(r.Err())
	}
	return x.forward(f, walk, func(f *relay.Frame) error {
		if follower.Load() {
			return f.Pass(nil)
		}
		return x.streamFetchReply(f)
	})
}

// lookAtFetch walks what has arrived of the request, and reports whether a rule touches it.
func (x *exchange) lookAtFetch(f *relay.Frame) (outline wire.FetchOutline, touched bool, _ error) {
	byTopic := x.rules.ChangesFetchByTopic()
	for {
		touched = x.rules.MinBytes > 0 || x.rules.ChangesFetch && !byTopic
		outline = wire.WalkFetch(new(f.Peek()), x.header.Version, wire.Visitor{Topic: func(topic []byte) {
			if byTopic || x.header.Version >= compat.TopicIDs {
				name := x.nameOf(topic, byTopic)
				touched = touched || byTopic && (name == "" || rules.Changes(x.rules.Fetch(name)))
			}
		}})
		if !isConsumer(outline.ReplicaID) {
			x.client.lookups.wanted = nil
			return outline, false, nil
		}
		if learnt, err := x.lookUp(); err != nil || !learnt {
			return outline, touched, err
		}
	}
}

// endSession makes the client start over, with a request that names every partition.
func (x *exchange) endSession() error {
	resp := kmsg.NewPtrFetchResponse()
	resp.Version, resp.ErrorCode = x.header.Version, kerr.FetchSessionIDNotFound.Code
	return x.answer(resp)
}

func isConsumer(replicaID int32) bool {
	const consumer, debuggingConsumer = -1, -2
	return replicaID == consumer || replicaID == debuggingConsumer
}

// streamFetchReply counts a reply as it passes. Addresses come last, when the size
// has long been sent, so only one that fits a window can have them replaced.
func (x *exchange) streamFetchReply(f *relay.Frame) error {
	c := x.client
	small, hasEndpoints := f.Size <= sock.WindowBytes, false
	walk := func(r *wire.Reader) error {
		pass := x.beginPassthrough(metrics.Fetch)
		var throttle time.Duration
		throttle, hasEndpoints = wire.WalkFetchReply(r, x.version, pass.visitor, wire.FetchReplyEdits{DropReplica: c.dropsReplica, DropEndpoints: !small})
		if r.Err() != nil {
			return r.Err()
		}
		if x.throttle(throttle); pass.fields > 0 {
			pass.count(0) // nothing was held back
		}
		for i := range pass.parts {
			if part := &pass.parts[i]; part.ClientBytes > 0 {
				x.countFetched(part)
			}
		}
		return nil
	}
	if !small {
		return f.Pass(walk)
	}
	if err := walk(new(f.Peek())); err != nil {
		return err
	}
	if hasEndpoints {
		return x.addressReply(f)
	}
	return f.Pass(nil)
}

// fetchExchange is a consumer's Fetch whose reply is held.
type fetchExchange struct {
	x   *exchange
	req *kmsg.FetchRequest
	// size is how much it asks for, and how much it may deliver.
	size fetchSize
	// spareBytes is what is left for raiseHardLimits to give.
	spareBytes int
	// ownMinBytes is the client's, if kproxy has raised it.
	ownMinBytes int32
}

func (x *exchange) heldFetch(f *relay.Frame) error {
	req := kmsg.NewPtrFetchRequest()
	in, err := x.holdRequest(f, req)
	if err != nil {
		return err
	}
	x.client.conn.MayWait(time.Duration(req.MaxWaitMillis) * time.Millisecond)
	if replica := req.ReplicaID; req.Version < 15 && !isConsumer(replica) || req.Version >= 15 && !isConsumer(req.ReplicaState.ID) {
		return x.follow(f)
	}
	if err := x.chooseVersion(); err != nil {
		return err
	}
	asked := *req
	if x.client.dropsRack() {
		x.client.consumer.untouchedUnder = nil
		if req.Rack = ""; req.Version >= compat.TopicIDs {
			if _, _, err := x.lookAtFetch(f); err != nil { // for the names
				return err
			}
		}
	}
	fx := &fetchExchange{x: x, req: req, size: x.client.fetchLimit.next(x.shared, int(req.MaxBytes))}
	// A broker before Kafka 4 keeps zstd topics from old versions. One that serves
	// v0-3 is left to do so until it says that it cannot, or its wrappers would
	// stand in the way of merging.
	beforeKafka4 := x.versions.Serves(kmsg.Fetch, 0) || x.settings.AlwaysTranslate
	if x.translated() || x.client.consumer.brokerRefusedZstd || beforeKafka4 && (req.Version >= compat.FetchV2Format || fx.anyRule(merges)) {
		fx.allowZstd()
	}
	if fx.raiseMinBytes(); fx.convertsDown() {
		f.Memory().Keep() // nothing that is sent on aliases the frame
		return fx.fetchDown()
	}

	upstream := *req
	upstream.Version, upstream.MaxBytes = x.version, fx.upstreamMaxBytes()
	if upstream.MaxBytes < req.MaxBytes {
		upstream.MinBytes = min(upstream.MinBytes, upstream.MaxBytes)
		shuffle(upstream.Topics, 0)
	}
	request := in.bytes
	if x.translated() || upstream.MaxBytes != asked.MaxBytes || upstream.MinBytes != asked.MinBytes || upstream.Rack != asked.Rack {
		if request, err = x.encodeRequest(in, 0, &upstream); err != nil {
			return err
		}
	}
	req.Topics, req.ForgottenTopics = nil, nil // not kept while the broker waits
	return x.send(f, request, fx.reply)
}

// shuffle is for a request whose limit is lowered. A broker fills its reply in the
// request's order, so a busy partition would keep out those behind it.
// If stay is 1, the first partition keeps its place.
func shuffle(topics []kmsg.FetchRequestTopic, stay int) {
	others := topics[min(stay, len(topics)):]
	rand.Shuffle(len(others), reflect.Swapper(others))
	for _, t := range topics {
		partitions := t.Partitions[min(stay, len(t.Partitions)):]
		rand.Shuffle(len(partitions), reflect.Swapper(partitions))
		stay = 0
	}
}

// follow never translates: a follower stores the bytes that it gets.
func (x *exchange) follow(f *relay.Frame) error {
	if version, ok := x.versions.Upstream(kmsg.Fetch, x.version); x.version < compat.FetchV2Format && (!ok || version > x.version) {
		return x.unsupported("its replica id makes it a follower's, and those are not translated")
	}
	return x.forward(f, nil, relay.Pass)
}

// allowZstd raises the upstream version so far that the broker will send zstd,
// and reports whether that was a change.
func (fx *fetchExchange) allowZstd() bool {
	if fx.x.version >= compat.FetchZstd || !fx.x.versions.Serves(kmsg.Fetch, compat.FetchZstd) {
		return false
	}
	fx.x.version = compat.FetchZstd
	return true
}

func (fx *fetchExchange) incremental() bool { return fx.req.SessionEpoch > 0 }

// upstreamMaxBytes is the client's own limit, unless the reply could then be too large.
func (fx *fetchExchange) upstreamMaxBytes() int32 {
	var sum int64
	for _, t := range fx.req.Topics {
		for _, p := range t.Partitions {
			sum += int64(max(p.PartitionMaxBytes, 0))
		}
	}
	if sum <= int64(fx.size.ask) && !fx.incremental() {
		return fx.req.MaxBytes
	}
	return int32(fx.size.ask)
}

// raiseMinBytes does so as the rules say, so that the broker collects something to
// merge for a consumer that has caught up. An idle one keeps its own long poll, which its first record ends.
func (fx *fetchExchange) raiseMinBytes() {
	req, c, minBytes := fx.req, &fx.x.client.consumer, fx.x.rules.MinBytes
	if minBytes == 0 {
		return
	}
	// A broker counts each partition only up to its limit, so with a minimum near
	// that, a backlog would wait out the clock at every fetch.
	smallest := int32(0)
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			smallest = min(cmp.Or(smallest, math.MaxInt32), max(p.PartitionMaxBytes, 1))
		}
	}
	// An incremental request names only some partitions, or none.
	if fx.incremental() && c.smallestLimit > 0 {
		smallest = min(cmp.Or(smallest, math.MaxInt32), c.smallestLimit)
	}
	c.smallestLimit = smallest

	if minBytes = min(minBytes, int(min(smallest, req.MaxBytes)/2)); minBytes > int(req.MinBytes) && !fx.x.client.idle.Load() {
		req.MinBytes, fx.ownMinBytes = int32(minBytes), req.MinBytes
		req.MaxWaitMillis = int32(min(int64(req.MaxWaitMillis), int64(max(fx.x.rules.MaxWait/time.Millisecond, 1))))
	}
}

// notePace decides whether the next fetch is to gather. One that brought less than the client's own
// would have is an extra request, so gathering resumes only once records come within max_wait of each other.
func (fx *fetchExchange) notePace(d *delivery) {
	c, rules, now := fx.x.client, fx.x.rules, d.in.frame.Arrived()
	if d.fetched == 0 {
		c.idle.Store(true)
		return
	}
	if c.idle.Load() {
		c.idle.Store(now.Sub(c.lastFetched) > rules.MaxWait && d.fetched < rules.MinBytes)
	} else {
		c.idle.Store(d.fetched < int(fx.ownMinBytes))
	}
	c.lastFetched = now
}

// mayDowngrade reports whether a format rule may lower this client's batches.
// Old formats cannot mark aborted records, nor carry what v12 relies on.
func (fx *fetchExchange) mayDowngrade() bool {
	return fx.req.IsolationLevel == 0 && fx.req.Version < 12
}

// convertsDown reports whether the broker, the client or a rule confines the
// reply to formats v0 and v1.
func (fx *fetchExchange) convertsDown() bool {
	return min(fx.req.Version, fx.x.version) < compat.FetchV2Format || fx.mayDowngrade() && fx.anyRule(namesOldFormat)
}

// anyRule tests the target of each topic that the request names.
func (fx *fetchExchange) anyRule(test func(rewrite.Target) bool) bool {
	return slices.ContainsFunc(fx.req.Topics, func(t kmsg.FetchRequestTopic) bool { return test(fx.x.rules.Fetch(t.Topic).Target) })
}

func merges(t rewrite.Target) bool { return t.Merge != rewrite.MergeNone }

func namesOldFormat(t rewrite.Target) bool { return t.Format == rewrite.V0 || t.Format == rewrite.V1 }

// reply handles that of a pipelined fetch. Its session is not tracked, so the
// consumer's offsets are not known, and no format is lowered.
func (fx *fetchExchange) reply(f *relay.Frame) error {
	x, resp := fx.x, kmsg.NewPtrFetchResponse()
	in, err := holdReply(f, resp, x.version)
	if err != nil {
		return err
	}
	x.countFetchErrors(resp)
	d, err := x.deliver(in, fx.partitions(resp, true), fx.size.deliver, x.shared.Rewriter.Fetch)
	if err != nil {
		return err
	}
	if x.translated() {
		compat.FitFetch(resp, fx.req.Version)
	}
	return fx.finish(d, resp)
}

func (fx *fetchExchange) finish(d *delivery, resp *kmsg.FetchResponse) error {
	fx.x.fitThrottle(resp)
	fx.notePace(d)
	limit := &fx.x.client.fetchLimit
	limit.grow(fx.size, d) // first, since the next request may come before the write has returned
	err := d.reply(resp)
	if d.heldUp > fx.x.shared.SlowReply {
		limit.halve(fx.size)
	}
	return err
}

// partitions returns those of resp that have records.
func (fx *fetchExchange) partitions(resp *kmsg.FetchResponse, noDowngrade bool) (parts []fetchedPartition) {
	for _, t := range resp.Topics {
		var topic topicKey
		var policy *rewrite.Policy
		for i := range t.Partitions {
			p := &t.Partitions[i]
			if !hasRecords(&p.RecordBatches) {
				continue
			}
			if policy == nil {
				topic = topicKey{fx.x.shared.topics.name(t.Topic, t.TopicID), t.TopicID}
				policy = new(fx.policy(topic.name, noDowngrade))
			}
			input := rewrite.Partition{Policy: *policy, MaxBatchBytes: max(int(fx.req.MaxBytes), 1)}
			for _, a := range p.AbortedTransactions {
				input.Aborted = append(input.Aborted, rewrite.Transaction{ProducerID: a.ProducerID, FirstOffset: a.FirstOffset})
			}
			parts = append(parts, fetchedPartition{topicKey: topic, partition: p.Partition, records: &p.RecordBatches, errorCode: &p.ErrorCode, input: input})
		}
	}
	return parts
}

// policy says what this client wants, and what it can read, of a topic.
func (fx *fetchExchange) policy(topic string, noDowngrade bool) rewrite.Policy {
	rule, version := fx.x.rules.Fetch(topic), fx.req.Version
	p := rewrite.Policy{Target: rule.Target, Peer: rewrite.Peer{Accept: rule.Accept}, NoDowngrade: noDowngrade}
	switch {
	case version >= compat.FetchZstd:
	case rule.Accept == nil:
		p.Peer.Accept = withoutZstd
	default:
		p.Peer.Accept = slices.DeleteFunc(slices.Clone(rule.Accept), func(c codec.Codec) bool { return c == codec.Zstd })
	}
	switch {
	case version < compat.FetchV1Format:
		p.Peer.MaxFormat = rewrite.V0
	case version < compat.FetchV2Format:
		p.Peer.MaxFormat = rewrite.V1
	}
	return p
}
