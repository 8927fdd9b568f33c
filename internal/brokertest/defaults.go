package brokertest

import (
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Topic is the topic that the broker has, and that the request builders name.
const Topic = "orders"

// TopicID is Topic's id.
var TopicID = [16]byte{1, 2, 3}

// BaseOffset is where the broker says that it stored each write.
const BaseOffset = 4200

// SetLog gives a partition its batches, for Fetch.
func (b *Broker) SetLog(partition int32, batches ...[]byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.logs[partition] = batches
}

// Default does what the broker does with a request that has no Handler.
func (b *Broker) Default(r *Request) {
	switch req := r.Body.(type) {
	case *kmsg.ApiVersionsRequest:
		b.listVersions(r)
	case *kmsg.MetadataRequest:
		r.Reply(b.metadata(req))
	case *kmsg.ProduceRequest:
		if req.Acks != 0 {
			r.Reply(Acknowledge(req))
		}
	case *kmsg.FetchRequest:
		r.Reply(b.ReadLog(req))
	case nil:
		r.Conn.Close()
	default:
		r.Reply(req.ResponseKind())
	}
}

func (b *Broker) listVersions(r *Request) {
	b.mu.Lock()
	release := b.release
	b.mu.Unlock()
	if release.serves(r.Key, r.Version) {
		r.Reply(release.Listing())
		return
	}
	refusal := Release{r.Key: release[r.Key]}.Listing()
	refusal.ErrorCode = kerr.UnsupportedVersion.Code
	r.ReplyRaw(ReplyFrame(r.CorrelationID, refusal))
}

func (b *Broker) metadata(req *kmsg.MetadataRequest) *kmsg.MetadataResponse {
	resp := kmsg.NewPtrMetadataResponse()
	b.mu.Lock()
	resp.ClusterID = b.clusterID
	b.mu.Unlock()
	resp.Brokers = []kmsg.MetadataResponseBroker{{Host: "127.0.0.1", Port: b.Port()}}
	for _, asked := range req.Topics {
		t := kmsg.NewMetadataResponseTopic()
		t.Topic, t.TopicID, t.ErrorCode = asked.Topic, asked.TopicID, kerr.UnknownTopicID.Code
		if asked.TopicID == TopicID || asked.Topic != nil && *asked.Topic == Topic {
			t.Topic, t.TopicID, t.ErrorCode = new(Topic), TopicID, 0
		}
		resp.Topics = append(resp.Topics, t)
	}
	return resp
}

// Acknowledge returns a reply that accepts every partition of req.
func Acknowledge(req *kmsg.ProduceRequest) *kmsg.ProduceResponse {
	resp := kmsg.NewPtrProduceResponse()
	for _, t := range req.Topics {
		topic := kmsg.ProduceResponseTopic{Topic: t.Topic, TopicID: t.TopicID}
		for _, p := range t.Partitions {
			part := kmsg.NewProduceResponseTopicPartition()
			part.Partition, part.BaseOffset = p.Partition, BaseOffset
			topic.Partitions = append(topic.Partitions, part)
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}

// ReadLog answers a fetch at once, and as Kafka does: it cuts at the byte
// limits, except that from v3 the first batch of the reply is whole.
func (b *Broker) ReadLog(req *kmsg.FetchRequest) *kmsg.FetchResponse {
	b.mu.Lock()
	defer b.mu.Unlock()
	resp := kmsg.NewPtrFetchResponse()
	total := 0
	for _, t := range req.Topics {
		topic := kmsg.FetchResponseTopic{Topic: t.Topic, TopicID: t.TopicID}
		for _, p := range t.Partitions {
			part := kmsg.NewFetchResponseTopicPartition()
			part.Partition, part.RecordBatches = p.Partition, []byte{}
			limit := max(min(int(p.PartitionMaxBytes), int(req.MaxBytes)-total), 0)
			for _, batch := range b.logs[p.Partition] {
				part.HighWatermark = lastOffset(batch) + 1
				if part.HighWatermark <= p.FetchOffset {
					continue
				}
				if len(part.RecordBatches) == 0 && len(batch) > limit && req.Version >= 3 {
					if limit = 0; total == 0 {
						limit = len(batch)
					}
				}
				part.RecordBatches = append(part.RecordBatches, batch[:min(len(batch), limit-len(part.RecordBatches))]...)
			}
			if p.FetchOffset > part.HighWatermark {
				part.ErrorCode = kerr.OffsetOutOfRange.Code
			}
			total += len(part.RecordBatches)
			topic.Partitions = append(topic.Partitions, part)
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}

func lastOffset(batch []byte) int64 {
	offset := int64(binary.BigEndian.Uint64(batch))
	if batch[16] == 2 {
		offset += int64(binary.BigEndian.Uint32(batch[23:]))
	}
	return offset
}
