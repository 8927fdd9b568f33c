package brokertest

import "github.com/twmb/franz-go/pkg/kmsg"

// Empty returns a request with every field at its default.
func Empty(key kmsg.Key, version int16) kmsg.Request {
	req := key.Request()
	req.SetVersion(version)
	return req
}

// Produce returns a request with acks=1 that writes to Topic's partitions 0, 1 and so on.
func Produce(version int16, records ...[]byte) *kmsg.ProduceRequest {
	req := kmsg.NewPtrProduceRequest()
	req.Version, req.Acks = version, 1
	topic := kmsg.ProduceRequestTopic{Topic: Topic, TopicID: TopicID}
	for i, r := range records {
		topic.Partitions = append(topic.Partitions, kmsg.ProduceRequestTopicPartition{Partition: int32(i), Records: r})
	}
	req.Topics = append(req.Topics, topic)
	return req
}

// OneWay is Produce with acks=0.
func OneWay(version int16, records ...[]byte) *kmsg.ProduceRequest {
	req := Produce(version, records...)
	req.Acks = 0
	return req
}

// Fetch returns a request that reads Topic's partitions 0, 1 and so on, from
// the given offsets. It leaves a proxy ample time for round trips of its own.
func Fetch(version int16, offsets ...int64) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.MaxWaitMillis, req.MaxBytes = version, int32(Patience.Milliseconds()), 50<<20
	topic := kmsg.FetchRequestTopic{Topic: Topic, TopicID: TopicID}
	for i, offset := range offsets {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = int32(i), offset, 32<<20
		topic.Partitions = append(topic.Partitions, p)
	}
	req.Topics = append(req.Topics, topic)
	return req
}

// Fetched returns a reply with records for Topic's partitions 0, 1 and so on.
func Fetched(records ...[]byte) *kmsg.FetchResponse {
	resp := kmsg.NewPtrFetchResponse()
	topic := kmsg.FetchResponseTopic{Topic: Topic, TopicID: TopicID}
	for i, r := range records {
		p := kmsg.NewFetchResponseTopicPartition()
		p.Partition, p.RecordBatches = int32(i), r
		topic.Partitions = append(topic.Partitions, p)
	}
	resp.Topics = append(resp.Topics, topic)
	return resp
}

// ShareFetch returns a request for Topic.
func ShareFetch(version int16) *kmsg.ShareFetchRequest {
	req := kmsg.NewPtrShareFetchRequest()
	req.Version, req.MaxBytes = version, 50<<20
	req.Topics = []kmsg.ShareFetchRequestTopic{{TopicID: TopicID}}
	return req
}

// ShareFetched is Fetched for ShareFetch. Each partition has offsets 0 to 99 acquired.
func ShareFetched(records ...[]byte) *kmsg.ShareFetchResponse {
	resp := kmsg.NewPtrShareFetchResponse()
	topic := kmsg.ShareFetchResponseTopic{TopicID: TopicID}
	for i, r := range records {
		p := kmsg.NewShareFetchResponseTopicPartition()
		p.Partition, p.Records = int32(i), r
		p.AcquiredRecords = []kmsg.ShareFetchResponseTopicPartitionAcquiredRecord{{LastOffset: 99, DeliveryCount: 1}}
		topic.Partitions = append(topic.Partitions, p)
	}
	resp.Topics = append(resp.Topics, topic)
	return resp
}
