package exchange

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/record"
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
	for _, t := range resp.Topics {
		topic := topicKey{x.topics.name("", t.TopicID), t.TopicID}
		rule := x.rules.Fetch(topic.name)
		policy := rewrite.Policy{Target: rule.Target, Peer: rewrite.Peer{Accept: rule.Accept}, NoDowngrade: true}
		input := rewrite.Partition{Policy: policy, MaxBatchBytes: max(maxBytes, 1), KeepLeading: true}
		for i := range t.Partitions {
			p := &t.Partitions[i]
			slots = addSlot(slots, slot{
				topicKey: topic, partition: p.Partition, records: &p.Records, errorCode: &p.ErrorCode, acquired: &p.AcquiredRecords, input: input,
			})
		}
	}
	d, err := x.deliver(reply, slots, maxBytes, x.Rewriter.ShareFetch)
	if err != nil {
		return frame, err
	}
	for i := range d.slots {
		if s := &d.slots[i]; s.result.Err != nil {
			if clipAcquired(s); len(*s.acquired) == 0 {
				d.fail(s)
			}
		}
	}
	return x.finish(reply, resp, &d, start)
}

// clipAcquired ends the acquired ranges with the last batch that is delivered. An
// acquired offset without a record would be acknowledged as a gap, and lost.
func clipAcquired(s *slot) {
	last := int64(-1)
	for b := range record.All(s.input.Records[:s.result.In]) {
		last = b.LastOffset()
	}
	kept := (*s.acquired)[:0]
	for _, r := range *s.acquired {
		if r.LastOffset = min(r.LastOffset, last); r.FirstOffset <= r.LastOffset {
			kept = append(kept, r)
		}
	}
	*s.acquired = kept
}
