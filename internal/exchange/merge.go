package exchange

import (
	"bytes"
	"cmp"
	"regexp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/compat"
	"kproxy/internal/merge"
	"kproxy/internal/metrics"
	"kproxy/internal/record"
	"kproxy/internal/relay"
	"kproxy/internal/rules"
	"kproxy/internal/usage"
	"kproxy/internal/wire"
	"kproxy/rewrite"
)

// legalTopic is what a broker surely names in its reply as it was asked.
var legalTopic = regexp.MustCompile(`^[\w.-]{1,249}$`)

const (
	// produceRecordErrors is the first version whose reply says which records were refused.
	produceRecordErrors = 8
	// maxUndelivered bounds the batches whose replies a client can leave with kproxy, outside the budget.
	maxUndelivered = 128
)

// mergeExchange is a Produce request of a client that has a merge rule.
type mergeExchange struct {
	x       *exchange
	outline wire.ProduceOutline
	// fields are the partitions that have arrived. Their records alias the window.
	fields []producedField
	topics int
	// rule is that of the last topic that has one. mixed is true if another's differs.
	rule          rules.Merging
	merges, mixed bool
	// sequenced is the reason if a batch has a producer id, as its header shows even of a large one.
	sequenced merge.Reason
	// tidy is true if the request has come whole, with nothing but its fields.
	tidy bool

	write merge.Write
	// taken is the batches as they came.
	taken []rewrite.Batches
}

type producedField struct {
	to      merge.Partition
	records []byte
	// size is their bytes, and count their number once they have been opened.
	size, count int
}

// merge gives a request to a group, or else returns once it may go the usual way.
// tiny is true if a group would not have compressed it.
func (x *exchange) merge(f *relay.Frame) (merged, tiny bool, _ error) {
	c, m := x.client, &mergeExchange{x: x}
	m.look(f)
	partitions := m.partitions()
	if !m.merges {
		return false, false, c.order.awaitOwn(x.header.Version, partitions, true)
	}
	reason, err := m.join(f, partitions)
	if err != nil || reason == "" {
		return true, false, err
	}
	x.shared.Metrics.AddNotMerged(string(reason), 1)
	for i := range m.write.Batches {
		if b := &m.write.Batches[i]; b.CPU > 0 {
			x.countApart(metrics.Produce, x.shared.topics.name(b.To.Topic, b.To.TopicID), &usage.Part{CPU: b.CPU})
		}
	}
	worthCompressing := func(b merge.Batch) bool { return b.Plain == nil || merge.WorthCompressing(len(b.Plain), b.Codec) }
	tiny = len(m.write.Batches) > 0 && !slices.ContainsFunc(m.write.Batches, worthCompressing)
	return false, tiny, c.order.awaitOwn(x.header.Version, partitions, reason != merge.Order)
}

func (m *mergeExchange) look(f *relay.Frame) {
	x, r := m.x, f.Peek()
	var to merge.Partition
	m.outline = wire.WalkProduce(&r, x.header.Version, wire.Visitor{
		Topic: func(topic []byte) {
			name := x.nameOf(topic, x.rules.ProduceNamesTopics)
			if to = (merge.Partition{Topic: name}); x.header.Version >= compat.TopicIDs {
				to = merge.Partition{TopicID: topicID(topic)}
			}
			rule, merges := x.rules.Merging(name)
			if m.mixed = m.mixed || m.topics > 0 && (merges != m.merges || rule != m.rule); merges {
				m.rule, m.merges = rule, true
			}
			m.topics++
		},
		Partition: func(index int32) {
			to.Index = index
			m.fields = append(m.fields, producedField{to: to})
		},
		Records: func(r *wire.Reader, n int) {
			field := &m.fields[len(m.fields)-1]
			if b, size := record.Outline(r.Peek(min(n, record.HeaderLen)), n); size > 0 && b.Transactional() {
				m.sequenced = merge.Transactional
			} else if size > 0 && b.Sequenced() {
				m.sequenced = merge.Idempotent
			}
			field.records, field.size = r.Span(n), n
		},
	})
	const headerAndBody = 2
	m.tidy = r.Err() == nil && r.Len() == 0 && m.outline.Entries == headerAndBody+m.topics+len(m.fields)
}

// partitions returns those that order is to be kept by, or nil if they are not known.
func (m *mergeExchange) partitions() (hashes []uint64) {
	if m.x.client.login.begun {
		return []uint64{0} // its group borrows the connection, so all must change ways together
	}
	if !m.outline.HasPartitions {
		return nil
	}
	for _, field := range m.fields {
		hashes = append(hashes, hashOf(field.to))
	}
	return hashes
}

// join gives the request to its group, or says why not.
func (m *mergeExchange) join(f *relay.Frame, partitions []uint64) (merge.Reason, error) {
	x, c, w := m.x, m.x.client, &m.write
	key := m.key()
	if reason := cmp.Or(m.sequenced, m.check(f, key.Version), c.producer.LeftOut()); reason != "" {
		return reason, nil
	}
	if time.Until(c.order.outUntil) > 0 {
		return merge.Order, nil
	}
	if key.Owner != nil && !c.conn.Reads() { // the group's reply would wait behind its own
		return merge.Busy, nil
	}
	if int(c.undelivered.Load())+len(m.fields) > maxUndelivered {
		if err := c.conn.AwaitReply(c.order.merged); err != nil {
			return "", err
		}
	}
	if reason, err := m.open(f); reason != "" || err != nil {
		return reason, err
	}
	group, reason := x.shared.Merger.Group(key, &c.producer, func() merge.Sender { return x.newSender(key) })
	if reason != "" {
		return reason, nil
	}
	if err := c.order.awaitGroup(x.header.Version, partitions, group); err != nil {
		return "", err
	}
	for i := range m.fields {
		if x.shared.Estimator != nil {
			x.shared.Estimator.Offer(metrics.Produce, m.fields[i].records)
		}
		m.fields[i].records = nil
	}
	promise := c.conn.NewPromise(m.reply)
	w.Producer, w.TimeoutMillis, w.Done = &c.producer, m.outline.TimeoutMillis, promise.Fulfil
	if reason := group.Add(w); reason != "" {
		return reason, nil
	}
	x.count()
	c.undelivered.Add(int32(len(m.fields)))
	x.version = key.Version
	if c.order.list(x.header.Version, partitions, group); key.Owner == nil {
		c.conn.Bypassed(&c.reopen)
	}
	if promise.Queue(c.producer.Hurry); m.rule.MaxWait > 0 {
		c.conn.InviteMore(f)
	}
	return "", nil
}

func (m *mergeExchange) key() merge.Key {
	x, o := m.x, &m.outline
	key := merge.Key{
		Peer: x.client.broker.Peer(), ClientID: x.header.ClientID, Acks: o.Acks, Version: x.version,
		Timeout: merge.TimeoutClass(o.Acks, o.TimeoutMillis), Rule: m.rule,
	}
	for _, version := range [...]int16{compat.ProduceV2Format, compat.ProduceZstd, produceRecordErrors} {
		if x.versions.Serves(kmsg.Produce, version) {
			key.Version = max(key.Version, version)
		}
	}
	if x.client.login.begun {
		key.Owner = &x.client.producer
	}
	return key
}

// check says why the request cannot be merged, as far as its headers tell.
func (m *mergeExchange) check(f *relay.Frame, upstream int16) merge.Reason {
	x, size, irregular := m.x, 0, !m.tidy || len(m.fields) < m.topics || m.outline.Acks != 1 && m.outline.Acks != -1
	for i, field := range m.fields {
		if size += field.size; size > merge.MaxWriteBytes || !f.Whole() {
			return merge.Large
		}
		b, err := record.Next(field.records)
		// A broker keeps only one of a partition that is named twice.
		irregular = irregular || err != nil || !carries(x.header.Version, b) || !b.Legacy() && len(b) < field.size ||
			slices.ContainsFunc(m.fields[:i], func(other producedField) bool { return other.to == field.to }) ||
			field.to.Index < 0 || field.to.TopicID == topicID{} && !x.client.isLegalTopic(field.to.Topic)
	}
	switch {
	case m.outline.Transactional:
		return merge.Transactional
	case x.client.conn.HasOneWay():
		return merge.NoAcks
	case m.mixed:
		return merge.MixedRules
	case irregular:
		return merge.Irregular
	case !carriesBatches(upstream):
		return merge.OldBroker
	default:
		return ""
	}
}

func (c *Client) isLegalTopic(topic string) bool {
	if topic != c.legalTopic && legalTopic.MatchString(topic) {
		c.legalTopic = topic
	}
	return topic == c.legalTopic && topic != ""
}

// open makes an uncompressed v2 batch of each partition's records, and checks them.
func (m *mergeExchange) open(f *relay.Frame) (merge.Reason, error) {
	const mostlyOver = 16 // how far a codec's guess at a size may be too high
	toPlain := rewrite.Policy{Target: rewrite.Target{Recompress: true, Codec: codec.None, Format: rewrite.V2}}
	m.write.Batches = make([]merge.Batch, len(m.fields))
	size := 0
	for i, field := range m.fields {
		first, _ := record.Next(field.records) // check has seen to that
		plain := field.records
		b := &m.write.Batches[i]
		b.To, b.Codec = field.to, first.Codec()
		if !first.Legacy() && b.Codec == codec.None {
			m.taken = addBatches(m.taken, rewrite.Batches{Format: rewrite.V2, Count: 1, Bytes: field.size})
		} else {
			if payload, err := first.Payload(); err == nil && b.Codec.SizeHint(payload) > mostlyOver*merge.MaxWriteBytes {
				return merge.Large, nil
			}
			out, err := m.x.shared.Rewriter.Produce(f.Memory(), []rewrite.Partition{{Records: field.records, Policy: toPlain}}, m.x.shared.maxRecordBytes())
			if err != nil {
				return "", err
			}
			b.CPU = out.Tally.CPU()
			if m.x.countWork(metrics.Produce, &out.Tally); out.Tally.Skipped(rewrite.Oversized) > 0 {
				return merge.Large, nil
			}
			for _, in := range out.Tally.In {
				m.taken = addBatches(m.taken, in)
			}
			if plain = out.Results[0].Records(); !first.Legacy() {
				b.Packed = bytes.Clone(first)
			}
		}
		if size += len(plain); size > merge.MaxWriteBytes {
			return merge.Large, nil
		}
		whole, err := record.Next(plain)
		if err == nil {
			b.Times, err = record.CheckJoinable(whole)
		}
		if err != nil || len(whole) < len(plain) {
			return merge.Irregular, nil //nolint:nilerr // the broker is to judge it
		}
		b.Plain, m.fields[i].count = bytes.Clone(whole), whole.Count()
	}
	return "", nil
}

// reply is what the broker would have told this client alone.
func (m *mergeExchange) reply() ([]byte, error) {
	x, w := m.x, &m.write
	if x.client.undelivered.Add(-int32(len(m.fields))); w.Err != nil {
		return nil, w.Err
	}
	resp := &kmsg.ProduceResponse{Version: x.version, ThrottleMillis: w.ThrottleMillis, Brokers: slices.Clone(w.Brokers)}
	for i := range w.Batches {
		b := &w.Batches[i]
		at := slices.IndexFunc(resp.Topics, func(t kmsg.ProduceResponseTopic) bool { return t.Topic == b.To.Topic && t.TopicID == b.To.TopicID })
		if at < 0 {
			at, resp.Topics = len(resp.Topics), append(resp.Topics, kmsg.ProduceResponseTopic{Topic: b.To.Topic, TopicID: b.To.TopicID})
		}
		resp.Topics[at].Partitions = append(resp.Topics[at].Partitions, b.Reply)
	}
	m.count()
	if _, err := x.reroute(resp); err != nil {
		return nil, err
	}
	compat.FitProduce(resp, x.header.Version)
	x.fitThrottle(resp)
	return wire.AppendReply(make([]byte, 0, 128), x.header.CorrelationID, nil, resp)
}

func (m *mergeExchange) count() {
	x := m.x
	t := x.client.acknowledgedTraffic()
	x.countBatches(t, metrics.Client, m.taken)
	for i, field := range m.fields {
		b := &m.write.Batches[i]
		topic := topicKey{x.shared.topics.name(b.To.Topic, b.To.TopicID), b.To.TopicID}
		x.countBatches(t, metrics.Broker, []rewrite.Batches{{Format: rewrite.V2, Codec: b.Stored.Codec, Count: b.Stored.Batches, Bytes: b.Stored.Bytes}})
		if b.Unsent {
			x.countError(metrics.Produce, topic.name)
		} else if b.Reply.ErrorCode != 0 {
			x.countBrokerError(metrics.Produce, topic, b.Reply.ErrorCode)
		}
		x.countAnswered(t.flow, []carried{{topicKey: topic, refused: b.Reply.ErrorCode != 0, unlabelled: true, Part: usage.Part{
			Codec: b.Codec, Merged: b.Shared, Batches: 1, Records: field.count, ClientBytes: field.size, BrokerBytes: b.Stored.Bytes, CPU: b.CPU,
		}}}, true)
	}
}
