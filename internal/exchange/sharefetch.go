package exchange

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/record"
	"kproxy/internal/relay"
	"kproxy/rewrite"
)

func (x *exchange) shareFetch(f *relay.Frame) error {
	req := kmsg.NewPtrShareFetchRequest()
	if _, err := x.holdRequest(f, req); err != nil {
		return err
	}
	for _, t := range req.Topics {
		x.nameOf(t.TopicID[:], x.rules.FetchNamesTopics)
	}
	if _, err := x.lookUp(); err != nil {
		return err
	}
	x.client.conn.MayWait(time.Duration(req.MaxWaitMillis) * time.Millisecond)
	maxBytes := int(req.MaxBytes)
	return x.forward(f, nil, func(f *relay.Frame) error { return x.shareFetchReply(f, maxBytes) })
}

func (x *exchange) shareFetchReply(f *relay.Frame, maxBytes int) error {
	resp := kmsg.NewPtrShareFetchResponse()
	in, err := holdReply(f, resp, x.version)
	if err != nil {
		return err
	}
	var parts []fetchedPartition
	for _, t := range resp.Topics {
		topic := topicKey{x.shared.topics.name("", t.TopicID), t.TopicID}
		rule := x.rules.Fetch(topic.name)
		policy := rewrite.Policy{Target: rule.Target, Peer: rewrite.Peer{Accept: rule.Accept}, NoDowngrade: true}
		input := rewrite.Partition{Policy: policy, MaxBatchBytes: max(maxBytes, 1), KeepLeading: true}
		for i := range t.Partitions {
			if p := &t.Partitions[i]; hasRecords(&p.Records) {
				parts = append(parts, fetchedPartition{
					topicKey: topic, partition: p.Partition, records: &p.Records, errorCode: &p.ErrorCode, acquired: &p.AcquiredRecords, input: input,
				})
			}
		}
	}
	d, err := x.deliver(in, parts, maxBytes, x.shared.Rewriter.ShareFetch)
	if err != nil {
		return err
	}
	for i := range d.parts {
		if p := &d.parts[i]; p.result.Err != nil {
			if clipAcquired(p); len(*p.acquired) == 0 {
				d.fail(p)
			}
		}
	}
	return d.reply(resp)
}

// clipAcquired ends the acquired ranges with the last batch that is delivered. An
// acquired offset without a record would be acknowledged as a gap, and lost.
func clipAcquired(p *fetchedPartition) {
	last := int64(-1)
	for b := range record.All(p.input.Records[:p.result.In]) {
		last = b.LastOffset()
	}
	kept := (*p.acquired)[:0]
	for _, r := range *p.acquired {
		if r.LastOffset = min(r.LastOffset, last); r.FirstOffset <= r.LastOffset {
			kept = append(kept, r)
		}
	}
	*p.acquired = kept
}
