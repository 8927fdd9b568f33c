package kafka

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/suite"
)

// The times that ListOffsets takes for the two ends of a log.
const (
	LatestOffset   = -1
	EarliestOffset = -2
)

// MustSucceed fails the test if code is a Kafka error.
func MustSucceed(t testing.TB, what string, code int16) {
	t.Helper()
	if err := kerr.ErrorForCode(code); err != nil {
		t.Fatalf("%s: %v", what, err)
	}
}

// MetadataRequest asks for the brokers and the named topics. Version 0 takes no name to mean all.
func MetadataRequest(version int16, topics ...string) *kmsg.MetadataRequest {
	req := kmsg.NewPtrMetadataRequest()
	req.Version, req.Topics = version, []kmsg.MetadataRequestTopic{}
	for _, topic := range topics {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	return req
}

// ProduceRequest sends encoded records to one partition, with acks from all replicas.
func ProduceRequest(version int16, p *Partition, records []byte) *kmsg.ProduceRequest {
	req := kmsg.NewPtrProduceRequest()
	req.Version, req.Acks, req.TimeoutMillis = version, -1, int32(suite.Patience.Milliseconds())
	req.Topics = []kmsg.ProduceRequestTopic{{
		Topic:      p.Topic,
		TopicID:    p.TopicID,
		Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: p.Index, Records: records}},
	}}
	return req
}

// FetchRequest asks for up to 1 MiB of one partition, with no session and no wait.
func FetchRequest(version int16, p *Partition, offset int64) *kmsg.FetchRequest {
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.Partition, partition.FetchOffset, partition.PartitionMaxBytes = p.Index, offset, 1<<20
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.ReplicaID = version, -1
	req.Topics = []kmsg.FetchRequestTopic{{
		Topic:      p.Topic,
		TopicID:    p.TopicID,
		Partitions: []kmsg.FetchRequestTopicPartition{partition},
	}}
	return req
}

// ListOffsetsRequest asks for one partition's offset at a time.
func ListOffsetsRequest(version int16, p *Partition, timestamp int64) *kmsg.ListOffsetsRequest {
	partition := kmsg.NewListOffsetsRequestTopicPartition()
	partition.Partition, partition.Timestamp, partition.MaxNumOffsets = p.Index, timestamp, 1
	req := kmsg.NewPtrListOffsetsRequest()
	req.Version, req.ReplicaID = version, -1
	req.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: p.Topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{partition}}}
	return req
}

// OffsetCommitRequest commits one partition's offset from outside any generation.
func OffsetCommitRequest(version int16, group string, p *Partition, offset int64, metadata string) *kmsg.OffsetCommitRequest {
	partition := kmsg.NewOffsetCommitRequestTopicPartition()
	partition.Partition, partition.Offset, partition.Metadata = p.Index, offset, &metadata
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Version, req.Group = version, group
	req.Topics = []kmsg.OffsetCommitRequestTopic{{
		Topic:      p.Topic,
		TopicID:    p.TopicID,
		Partitions: []kmsg.OffsetCommitRequestTopicPartition{partition},
	}}
	return req
}

// OffsetFetchRequest asks for one partition's committed offset.
func OffsetFetchRequest(version int16, group string, p *Partition) *kmsg.OffsetFetchRequest {
	batched := kmsg.NewOffsetFetchRequestGroup() // from v8
	batched.Group = group
	batched.Topics = []kmsg.OffsetFetchRequestGroupTopic{{Topic: p.Topic, TopicID: p.TopicID, Partitions: []int32{p.Index}}}
	req := kmsg.NewPtrOffsetFetchRequest()
	req.Version, req.Group, req.Groups = version, group, []kmsg.OffsetFetchRequestGroup{batched}
	req.Topics = []kmsg.OffsetFetchRequestTopic{{Topic: p.Topic, Partitions: []int32{p.Index}}}
	return req
}

// Produce writes encoded records and returns the partition's answer.
func (c *Conn) Produce(version int16, p *Partition, records []byte) kmsg.ProduceResponseTopicPartition {
	c.t.Helper()
	return Do[*kmsg.ProduceResponse](c, ProduceRequest(version, p, records)).Topics[0].Partitions[0]
}

// MustProduce writes encoded records and returns the offset of the first.
func (c *Conn) MustProduce(version int16, p *Partition, records []byte) int64 {
	c.t.Helper()
	answer := c.Produce(version, p, records)
	MustSucceed(c.t, "produce to "+p.Topic, answer.ErrorCode)
	return answer.BaseOffset
}

// Fetch sends a request for one partition and returns its batches.
func (c *Conn) Fetch(req *kmsg.FetchRequest) []batch.Batch {
	c.t.Helper()
	return Batches(c.t, Do[*kmsg.FetchResponse](c, req).Topics[0].Partitions[0])
}

// ReadLog fetches a partition from offset 0 to its high watermark.
func (c *Conn) ReadLog(version int16, p *Partition) []batch.Batch {
	c.t.Helper()
	return c.ReadLogFrom(version, p, 0)
}

// ReadLogFrom is ReadLog from the batch that holds an offset.
func (c *Conn) ReadLogFrom(version int16, p *Partition, offset int64) []batch.Batch {
	c.t.Helper()
	var log []batch.Batch
	for {
		answer := Do[*kmsg.FetchResponse](c, FetchRequest(version, p, offset)).Topics[0].Partitions[0]
		batches := Batches(c.t, answer)
		if offset >= answer.HighWatermark {
			return log
		}
		if len(batches) == 0 || batches[len(batches)-1].LastOffset < offset {
			c.t.Fatalf("Fetch v%d of %s is stuck at offset %d of %d", version, p.Topic, offset, answer.HighWatermark)
		}
		log = append(log, batches...)
		offset = log[len(log)-1].LastOffset + 1
	}
}

// Batches decodes a partition of a Fetch reply, which must hold no error.
func Batches(t testing.TB, answer kmsg.FetchResponseTopicPartition) []batch.Batch {
	t.Helper()
	MustSucceed(t, "fetch", answer.ErrorCode)
	batches, err := batch.Parse(answer.RecordBatches)
	if err != nil {
		t.Fatal(err)
	}
	return batches
}
