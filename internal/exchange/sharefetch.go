package exchange

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/rewrite"
)

func (x *exchange) shareFetch() error {
	req := kmsg.NewPtrShareFetchRequest()
	in, err := x.read(req)
	if err != nil {
		return err
	}
	defer in.Lease.Release()
	if x.rules.FetchNamesTopics() || x.Metrics.HasRoomForTopics() {
		if err := resolve(x, in, req.Topics, func(t kmsg.ShareFetchRequestTopic) topicID { return t.TopicID }); err != nil {
			return err
		}
	}
	maxBytes := int(req.MaxBytes)
	return x.counted().Send(in.Frame, func(frame Frame) (Frame, error) { return x.editShareFetch(frame, maxBytes) })
}

func (x *exchange) editShareFetch(frame Frame, maxBytes int) (Frame, error) {
	start := arrived(frame)
	resp := kmsg.NewPtrShareFetchResponse()
	reply, err := decodeReply(frame, resp, x.header.Version)
	if err != nil {
		return frame, err
	}
	var slots []slot
	var filled []*kmsg.ShareFetchResponseTopicPartition
	for _, t := range resp.Topics {
		topic := topicKey{x.topics.name("", t.TopicID), t.TopicID}
		rule := x.rules.Fetch(topic.name)
		policy := rewrite.Policy{Target: rule.Target, Peer: rewrite.Peer{Accept: rule.Accept}, NoDowngrade: true}
		for i := range t.Partitions {
			p := &t.Partitions[i]
			if slots = addSlot(slots, topic, p.Partition, &p.Records, &p.ErrorCode, policy); len(p.Records) > 0 {
				filled = append(filled, p)
			}
		}
	}
	d, err := x.deliver(reply, slots, maxBytes, x.Rewriter.ShareFetch)
	if err != nil {
		return frame, err
	}
	// An acquired offset without a record would be acknowledged as a gap, and lost.
	for _, p := range filled {
		if len(p.Records) == 0 {
			p.AcquiredRecords = nil
		}
	}
	return x.finish(reply, resp, &d, start)
}
