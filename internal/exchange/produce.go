package exchange

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/compat"
	"kproxy/internal/metrics"
	"kproxy/rewrite"
)

// production is the exchange of one Produce request.
type production struct {
	*exchange
	// version is the one that goes to the broker.
	version int16
	// allowsZstd is true if that may be raised for zstd.
	allowsZstd bool
	// forwarded is what each topic came to.
	forwarded []topicBytes
	// withheld are the replies for partitions that were not forwarded.
	withheld []kmsg.ProduceResponseTopic
	refused  bool
}

type topicBytes struct {
	topicKey
	client, broker int
}

func (x *exchange) produce() error {
	versions, version, err := x.upstreamVersion()
	if err != nil {
		return err
	}
	req := kmsg.NewPtrProduceRequest()
	in, err := x.read(req)
	if err != nil {
		return err
	}
	defer in.Lease.Release()
	if req.Acks != 0 && x.relay.Draining() {
		return ErrDraining // before any work is done, or counted
	}
	start := arrived(in.Frame)
	if req.Version >= compat.TopicIDs && (x.rules.ProduceNamesTopics() || x.Metrics.HasRoomForTopics()) {
		if err := resolve(x, in, req.Topics, func(t kmsg.ProduceRequestTopic) topicID { return t.TopicID }); err != nil {
			return err
		}
	}

	p := &production{exchange: x, version: version}
	out, err := p.rewrite(in, req, versions)
	if err != nil {
		return err
	}
	x.translated = p.version != x.header.Version
	if !x.translated {
		x.openLane()
	}
	frame := in.Frame
	growth, changed := p.apply(req, out.Results)
	if changed || x.translated {
		req.Version = p.version
		if frame, err = x.encodeRequest(in, growth, req); err != nil {
			return err
		}
	}
	x.Metrics.ObserveRewrite(metrics.Produce, time.Since(start))
	x.countDelivered(metrics.Produce, &out.Tally)
	if err := p.send(frame, req); err != nil {
		return err
	}
	if req.Acks == 0 && p.refused {
		return ErrRefused
	}
	return nil
}

func (p *production) send(frame Frame, req *kmsg.ProduceRequest) error {
	nothingLeft := len(req.Topics) == 0 && len(p.withheld) > 0
	switch {
	case nothingLeft && req.Acks == 0:
		return nil
	case nothingLeft:
		frame.Lease.Release()
		resp := kmsg.NewPtrProduceResponse()
		resp.Version, resp.Topics = p.header.Version, p.withheld
		return p.answer(resp, 0)
	case req.Acks == 0:
		p.countTopics(nil)
		return p.counted().SendOneWay(frame)
	default:
		return p.counted().Send(frame, p.editReply)
	}
}

// apply puts the results into req, and takes out the partitions that cannot go.
func (p *production) apply(req *kmsg.ProduceRequest, results []rewrite.Result) (growth int, changed bool) {
	// A broker takes an empty message set as a write of nothing, but refuses an
	// empty field where it expects a batch.
	emptySetsStay := p.header.Version < compat.ProduceV2Format && p.version >= compat.ProduceV2Format
	kept := req.Topics[:0]
	for _, t := range req.Topics {
		sum := topicBytes{topicKey: topicKey{p.topics.name(t.Topic, t.TopicID), t.TopicID}}
		withheld := kmsg.ProduceResponseTopic{Topic: t.Topic, TopicID: t.TopicID}
		partitions := t.Partitions[:0]
		for i, part := range t.Partitions {
			res := &results[i]
			growth += len(res.Records()) - len(part.Records)
			changed = changed || res.Changed
			if res.Err != nil || emptySetsStay && len(part.Records) == 0 {
				withheld.Partitions = append(withheld.Partitions, p.withhold(sum.topicKey, part.Partition, res.Err))
				continue
			}
			if res.Changed { // a null stays one
				part.Records = res.Records()
			}
			partitions = append(partitions, part)
			sum.client, sum.broker = sum.client+res.In, sum.broker+res.Out
		}
		results = results[len(t.Partitions):]
		if len(withheld.Partitions) > 0 {
			p.withheld = append(p.withheld, withheld)
		}
		if t.Partitions = partitions; len(partitions) > 0 || len(withheld.Partitions) == 0 {
			kept, p.forwarded = append(kept, t), append(p.forwarded, sum)
		}
	}
	req.Topics = kept
	return growth, changed
}

func (p *production) withhold(topic topicKey, partition int32, err *rewrite.Error) kmsg.ProduceResponseTopicPartition {
	reply := kmsg.NewProduceResponseTopicPartition()
	reply.Partition, reply.BaseOffset = partition, -1
	if err == nil {
		return reply
	}
	p.refused = true
	p.report(metrics.Produce, topic, partition, err)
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

func (p *production) editReply(frame Frame) (Frame, error) {
	resp := kmsg.NewPtrProduceResponse()
	reply, err := decodeReply(frame, resp, p.version)
	if err != nil {
		return frame, err
	}
	p.countTopics(resp)
	rerouted, err := p.reroute(resp)
	if refitted := compat.FitProduce(resp, p.header.Version); err != nil || !rerouted && !refitted && len(p.withheld) == 0 {
		return frame, err
	}
	p.addWithheld(resp)
	if p.translated {
		reply.Throttle = compat.Throttle(resp, p.version)
	}
	return p.encodeReply(reply, 0, resp)
}

// addWithheld keeps to one entry for each topic, since old clients index by it.
func (p *production) addWithheld(resp *kmsg.ProduceResponse) {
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

// countTopics counts the forwarded bytes, once it is known which topics the
// broker accepts. With acks=0 there is no resp, and Metadata has to tell.
func (p *production) countTopics(resp *kmsg.ProduceResponse) {
	accepted := map[string]bool{}
	if resp != nil {
		for _, t := range resp.Topics {
			if slices.ContainsFunc(t.Partitions, func(p kmsg.ProduceResponseTopicPartition) bool { return p.ErrorCode == 0 }) {
				accepted[p.topics.name(t.Topic, t.TopicID)] = true
			}
		}
	}
	for _, t := range p.forwarded {
		p.Metrics.AddTopicBytes(metrics.Produce, t.name, accepted[t.name] || resp == nil && p.topics.has(t.topicKey), t.client, t.broker)
	}
}
