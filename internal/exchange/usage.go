package exchange

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/metrics"
	"kproxy/internal/record"
	"kproxy/internal/topiccodec"
	"kproxy/internal/usage"
)

// carried is what a frame has for one partition, or for several of one topic.
type carried struct {
	topicKey
	partition int32
	// refused is true of a write that was answered with an error, and
	// unlabelled of one whose topic's label depends on the reply.
	refused, unlabelled bool
	usage.Part
}

// addBatch counts one on the client's side. Only its header need be at hand.
func (c *carried) addBatch(b record.Batch) {
	switch {
	case b.Legacy(): // a wrapper's count is compressed
		c.Batches, c.Records, c.Codec = c.Batches+1, c.Records+1, b.Codec()
	case !b.Control():
		c.Batches, c.Records, c.Codec, c.Sequenced = c.Batches+1, c.Records+max(b.Count(), 0), b.Codec(), b.Sequenced()
	}
}

// describe counts a partition that has been through the rewriter. Where one side has an old format,
// the other tells better how many batches and records there are.
func (c *carried) describe(broker []byte, client ...[]byte) {
	var other carried
	for b := range record.All(broker) {
		other.addBatch(b)
	}
	for _, set := range client {
		for b := range record.All(set) {
			c.addBatch(b)
		}
	}
	if other.Batches > 0 {
		c.Batches, c.Records = min(c.Batches, other.Batches), max(c.Records, other.Records)
	}
}

// countFetched counts what a consumer is given of a topic.
func (x *exchange) countFetched(c *carried) {
	topic := x.client.fetched.flow.Topic(c.name, true)
	topic.AddBytes(c.ClientBytes, c.BrokerBytes)
	x.client.fetched.flow.Usage.Add(x.name, topic.Label, &c.Part)
}

// countAnswered counts writes once their outcome is known. With acks=0 it never will be,
// so they count as accepted, and Metadata has to tell whether their topic exists.
func (x *exchange) countAnswered(flow *metrics.Flow, writes []carried, acknowledged bool) {
	for len(writes) > 0 {
		w, n := &writes[0], 1
		for ; n < len(writes) && writes[n].topicKey == w.topicKey && writes[n].refused == w.refused && writes[n].unlabelled == w.unlabelled; n++ {
			w.Add(&writes[n].Part)
		}
		writes = writes[n:]
		topic := flow.Topic(w.name, !w.refused && (acknowledged || x.shared.topics.has(w.topicKey)))
		if w.unlabelled {
			topic.AddBytes(w.ClientBytes, w.BrokerBytes)
		}
		if x.rules.MergesProduce {
			_, w.Merges = x.rules.Merging(w.name)
		}
		flow.Usage.Add(x.name, topic.Label, &w.Part)
		switch {
		case w.refused:
		case w.ClientBytes == w.BrokerBytes || !x.rules.ChangesProduce && !x.rules.MergesProduce:
			topic.AddAccepted(w.ClientBytes, w.BrokerBytes)
		default:
			x.shared.TopicCodecs.Count(topiccodec.Write{
				Topic: w.name, Label: topic.Label, Codec: x.ruleCodec(w.name), ClientBytes: w.ClientBytes, BrokerBytes: w.BrokerBytes,
				Broker: x.client.broker.Peer(), OwnLogin: x.ownLogin,
			})
		}
	}
}

func (x *exchange) ruleCodec(topic string) string {
	if target := x.rules.Produce(topic); target.Recompress {
		return target.Codec.String()
	}
	return ""
}

// countError counts a partition that the client is given an error for.
func (x *exchange) countError(dir metrics.Direction, topic string) {
	x.countApart(dir, topic, &usage.Part{Errors: 1})
}

// countApart is for what is rare, and comes with no batch. Either loop may call it.
func (x *exchange) countApart(dir metrics.Direction, topic string, part *usage.Part) {
	x.shared.Metrics.Meter(dir).Add(x.name, x.shared.Metrics.TopicLabel(topic, false), part)
}

// countBrokerError is countError for one that is the broker's.
func (x *exchange) countBrokerError(dir metrics.Direction, topic topicKey, code int16) {
	name := x.shared.topics.name(topic.name, topic.id)
	switch code {
	case kerr.MessageTooLarge.Code, kerr.RecordListTooLarge.Code, kerr.InvalidRecord.Code, kerr.InvalidTimestamp.Code:
		x.shared.Metrics.TopicLabel(name, true) // a broker judges records only for a topic that exists
	}
	x.countError(dir, name)
	x.shared.Metrics.AddBrokerErrors(x.header.Key.Name(), errorName(code), 1)
}

func (x *exchange) countFetchErrors(resp *kmsg.FetchResponse) {
	for _, t := range resp.Topics {
		for i := range t.Partitions {
			if code := t.Partitions[i].ErrorCode; code != 0 {
				x.countBrokerError(metrics.Fetch, topicKey{t.Topic, t.TopicID}, code)
			}
		}
	}
}

// errorName returns Kafka's. A code that is too new is UNKNOWN_SERVER_ERROR, as it is to a client.
func errorName(code int16) string {
	if code == kerr.NotLeaderForPartition.Code { // renamed in Kafka 2.6
		return "NOT_LEADER_OR_FOLLOWER"
	}
	return kerr.TypedErrorForCode(code).Message
}

// lastingErrors are those that a retry will not cure, and that the alert names.
var lastingErrors = map[kmsg.Key][]*kerr.Error{
	kmsg.Produce: {
		kerr.CorruptMessage, kerr.MessageTooLarge, kerr.RecordListTooLarge, kerr.InvalidTopicException, kerr.InvalidRequiredAcks,
		kerr.TopicAuthorizationFailed, kerr.ClusterAuthorizationFailed, kerr.TransactionalIDAuthorizationFailed,
		kerr.InvalidTimestamp, kerr.InvalidRecord, kerr.UnsupportedVersion, kerr.UnsupportedForMessageFormat, kerr.UnsupportedCompressionType,
	},
	kmsg.Fetch: {kerr.CorruptMessage, kerr.TopicAuthorizationFailed, kerr.UnsupportedVersion, kerr.UnsupportedCompressionType},
}
