//go:build e2e

package e2e

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
)

// The trials of the APIs that read or write a log.

func tryProduce(t *testing.T, x trial) {
	p, records, format := x.cluster.NewPartition(t), batch.Sample(10), formatFor(kmsg.Produce, x.version)
	end := int64(len(fill(t, p, batch.None)))
	wantEqual(t, "base offset", x.proxied.MustProduce(x.version, p, batch.New(format, batch.Snappy, records).Encode()), end)
	wantBatches(t, "stored", p.Stored(t)[1:], batch.V2, batch.Snappy, format.Keep(batch.At(end, records)))
}

func tryFetch(t *testing.T, x trial) {
	p, format := x.cluster.NewPartition(t), formatFor(kmsg.Fetch, x.version)
	records := fill(t, p, batch.Snappy, batch.Snappy)
	wantBatches(t, "fetched", x.proxied.ReadLog(x.version, p), format, batch.Snappy, format.Keep(records))
}

func tryListOffsets(t *testing.T, x trial) {
	p := x.cluster.NewPartition(t)
	end := int64(len(fill(t, p, batch.None)))
	got := listOffsets(x.proxied, kafka.ListOffsetsRequest(x.version, p, kafka.LatestOffset))
	kafka.MustSucceed(t, "list offsets", got.ErrorCode)
	if x.version == 0 {
		wantEqual(t, "number of offsets", len(got.OldStyleOffsets), 1)
		got.Offset = got.OldStyleOffsets[0]
	}
	wantEqual(t, "latest offset", got.Offset, end)
}

func listOffsets(conn *kafka.Conn, req *kmsg.ListOffsetsRequest) kmsg.ListOffsetsResponseTopicPartition {
	return kafka.Do[*kmsg.ListOffsetsResponse](conn, req).Topics[0].Partitions[0]
}

func tryOffsetForLeaderEpoch(t *testing.T, x trial) {
	p := x.cluster.NewPartition(t)
	end := int64(len(fill(t, p, batch.None)))
	got := kafka.Do[*kmsg.OffsetForLeaderEpochResponse](x.proxied, epochEndRequest(x.version, p, 0)).Topics[0].Partitions[0]
	kafka.MustSucceed(t, "find the epoch's end", got.ErrorCode)
	wantEqual(t, "end of epoch 0", got.EndOffset, end)
}

func epochEndRequest(version int16, p *kafka.Partition, epoch int32) *kmsg.OffsetForLeaderEpochRequest {
	return &kmsg.OffsetForLeaderEpochRequest{Version: version, ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{
		Topic:      p.Topic,
		Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{Partition: p.Index, CurrentLeaderEpoch: -1, LeaderEpoch: epoch}},
	}}}
}

func tryWriteTxnMarkers(t *testing.T, x trial) {
	p, producer := x.cluster.NewPartition(t), x.cluster.NewProducer(t)
	resp := kafka.Do[*kmsg.WriteTxnMarkersResponse](x.proxied, commitMarkerRequest(x.version, p, producer))
	kafka.MustSucceed(t, "write a marker", resp.Markers[0].Topics[0].Partitions[0].ErrorCode)
	stored := markers(p.Stored(t))
	wantEqual(t, "markers", len(stored), 1)
	wantEqual(t, "the marker's producer", stored[0].Producer.ID, producer.ID)
	wantEqual(t, "the marker's version and type", string(stored[0].Records[0].Key), "\x00\x00\x00\x01")
}

func commitMarkerRequest(version int16, p *kafka.Partition, producer batch.Producer) *kmsg.WriteTxnMarkersRequest {
	return &kmsg.WriteTxnMarkersRequest{Version: version, Markers: []kmsg.WriteTxnMarkersRequestMarker{{
		ProducerID: producer.ID, ProducerEpoch: producer.Epoch, Committed: true,
		Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: p.Topic, Partitions: []int32{p.Index}}},
	}}}
}
