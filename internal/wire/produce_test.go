package wire

import (
	"bytes"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/brokertest"
)

// The walk must see what kmsg sees, and kmsg make no more entries than were counted.
func FuzzWalkProduce(f *testing.F) {
	for version := range int16(14) {
		req := brokertest.Produce(version, []byte("records"), nil)
		req.TransactionID = new("txn")
		req.Topics[0].UnknownTags.Set(5, []byte("tag"))
		f.Add(req.AppendTo(nil), uint8(version))
	}
	f.Fuzz(func(t *testing.T, body []byte, version uint8) {
		req := &kmsg.ProduceRequest{Version: int16(version % 14)}
		var got, want [][]byte
		outline, walkErr := WalkProduce(body, req.Version, func(topic, records []byte) { got = append(got, topic, records) })
		if req.ReadFrom(body) != nil {
			return
		}
		decoded := 1 + req.UnknownTags.Len()
		for _, topic := range req.Topics {
			decoded += 1 + topic.UnknownTags.Len()
			name := []byte(topic.Topic)
			if req.Version >= firstWithTopicIDs {
				name = topic.TopicID[:]
			}
			for _, p := range topic.Partitions {
				decoded += 1 + p.UnknownTags.Len()
				want = append(want, name, p.Records)
			}
		}
		if walkErr == nil && (outline.Entries < decoded || outline.Acks != req.Acks || !slices.EqualFunc(got, want, bytes.Equal)) {
			t.Fatalf("the walk gave %+v and %q, and kmsg %d entries, acks %d and %q", outline, got, decoded, req.Acks, want)
		}
		if exact, err := WalkProduce(req.AppendTo(nil), req.Version, nil); err != nil || exact.Entries != decoded {
			t.Fatalf("counted %d entries in kmsg's encoding of %d, error %v", exact.Entries, decoded, err)
		}
	})
}

// No reply with an address is plain, and every well-made one without tags is.
func FuzzProduceReplyIsPlain(f *testing.F) {
	for version := int16(7); version <= 13; version++ {
		resp := brokertest.Acknowledge(brokertest.Produce(version, nil, nil))
		p := &resp.Topics[0].Partitions[0]
		resp.Version, p.ErrorMessage, p.CurrentLeader.LeaderID = version, new("moved"), 2
		p.ErrorRecords = []kmsg.ProduceResponseTopicPartitionErrorRecord{{ErrorMessage: new("bad")}, {}}
		f.Add(brokertest.ReplyFrame(1, resp), uint8(version))
		resp.Brokers = []kmsg.ProduceResponseBroker{{Host: "broker"}}
		f.Add(brokertest.ReplyFrame(1, resp), uint8(version))
	}
	f.Fuzz(func(t *testing.T, frame []byte, version uint8) {
		resp := &kmsg.ProduceResponse{Version: int16(version % 14)}
		plain := ProduceReplyIsPlain(frame, resp.Version)
		if _, err := DecodeReply(frame, resp); err != nil {
			return
		}
		if plain && len(resp.Brokers) > 0 && resp.Version > firstFlexible {
			t.Fatalf("%+v would go unnoticed", resp.Brokers)
		}
		resp.Brokers, resp.UnknownTags = nil, kmsg.Tags{}
		if !ProduceReplyIsPlain(brokertest.ReplyFrame(1, resp), resp.Version) {
			t.Fatalf("%+v is not plain", resp)
		}
	})
}
