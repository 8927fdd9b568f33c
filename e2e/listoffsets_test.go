//go:build e2e

package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
)

func TestListOffsetsV0GivesWhatV1GivesAsAList(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	empty, filled, trimmed := cluster.NewPartition(t), cluster.NewPartition(t), cluster.NewPartition(t)
	start := time.Now().Add(-time.Hour).UnixMilli()
	records := batch.Sample(10)
	for i := range records {
		records[i].Timestamp = start + 10*int64(i)
	}
	filled.Append(t, batch.New(batch.V2, batch.None, records))
	trimmed.Append(t, batch.New(batch.V2, batch.None, records))
	trimmed.Trim(t, 4)
	unknown := &kafka.Partition{Topic: filled.Topic, Index: 9}
	conn, direct := kafka.Dial(t, kproxy.Start(t, cluster.Addr(), "").Addr), kafka.Dial(t, cluster.Addr())

	for _, c := range []struct {
		name       string
		p          *kafka.Partition
		time, want int64 // -1 is an empty list
		code       int16
	}{
		{"earliest of an empty log", empty, kafka.EarliestOffset, 0, 0},
		{"latest of an empty log", empty, kafka.LatestOffset, 0, 0},
		{"earliest", filled, kafka.EarliestOffset, 0, 0},
		{"latest", filled, kafka.LatestOffset, 10, 0},
		{"earliest of a trimmed log", trimmed, kafka.EarliestOffset, 4, 0},
		{"latest of a trimmed log", trimmed, kafka.LatestOffset, 10, 0},
		{"earliest of an unknown partition", unknown, kafka.EarliestOffset, -1, kerr.UnknownTopicOrPartition.Code},
		{"latest of an unknown partition", unknown, kafka.LatestOffset, -1, kerr.UnknownTopicOrPartition.Code},
		{"a time between records", filled, start + 25, 3, 0},
		{"a time after all records", filled, start + 1000, -1, 0},
	} {
		v1 := listOffsets(direct, kafka.ListOffsetsRequest(1, c.p, c.time))
		wantEqual(t, c.name+" in v1", v1.Offset, c.want)
		var want []int64
		if c.want >= 0 {
			want = []int64{c.want}
		}
		for _, most := range []int32{1, 100} {
			req := kafka.ListOffsetsRequest(0, c.p, c.time)
			req.Topics[0].Partitions[0].MaxNumOffsets = most
			got := listOffsets(conn, req)
			wantEqual(t, c.name+": error", got.ErrorCode, c.code)
			wantEqual(t, c.name, fmt.Sprint(got.OldStyleOffsets), fmt.Sprint(want))
		}
	}
}
