//go:build e2e

package e2e

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/client"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/suite"
)

func TestShareFetchDeliversTheBatchesBeforeOneThatCannotBeConverted(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	p := cluster.NewPartition(t)
	good := fill(t, p, batch.LZ4, batch.Gzip, batch.Zstd)
	tooLarge := batch.Sample(1)
	tooLarge[0].Value = make([]byte, 4<<20)
	p.Append(t, batch.New(batch.V2, batch.Zstd, tooLarge))
	fill(t, p, batch.Gzip)
	proxy := kproxy.Start(t, cluster.Addr(), "limits: {max_decompressed_bytes: 2MiB}\nrules: [{fetch: {accept: [gzip]}}]")

	t.Run("raw", func(t *testing.T) {
		t.Parallel()
		conn, req := kafka.Dial(t, proxy.Broker(1)), shareFetchRequest(p, cluster.NewShareGroup(t))
		joinShareGroup(t, conn, req, p)
		var answer kmsg.ShareFetchResponseTopicPartition
		suite.WaitFor(t, func() error { // The broker first has to load the group's state.
			resp := kafka.Do[*kmsg.ShareFetchResponse](conn, req)
			kafka.MustSucceed(t, "ShareFetch", resp.ErrorCode)
			req.ShareSessionEpoch++
			if len(resp.Topics) == 0 {
				return fmt.Errorf("the reply lacks %s", p.Topic)
			}
			answer = resp.Topics[0].Partitions[0]
			if err := kerr.ErrorForCode(answer.ErrorCode); kerr.IsRetriable(err) || err == nil && len(answer.AcquiredRecords) == 0 {
				return fmt.Errorf("nothing is acquired, with error code %d", answer.ErrorCode)
			}
			return nil
		})
		kafka.MustSucceed(t, "the partition", answer.ErrorCode)
		batches, err := batch.Parse(answer.Records)
		if err != nil {
			t.Fatal(err)
		}
		wantBatches(t, "delivered", batches, batch.V2, batch.Gzip, good)
		next := int64(0)
		for _, acquired := range answer.AcquiredRecords {
			wantEqual(t, "start of a range", acquired.FirstOffset, next)
			wantEqual(t, "delivery count", acquired.DeliveryCount, 1)
			next = acquired.LastOffset + 1
		}
		wantEqual(t, "end of the ranges", next, int64(len(good)))
	})
	t.Run("java", func(t *testing.T) {
		t.Parallel()
		config := client.Config{Bootstrap: proxy.Addr, Topic: p.Topic, Group: cluster.NewShareGroup(t), GroupProtocol: client.Share}
		wantRecords(t, "shared", client.Java.Consume(t, config, len(good)), good)
	})
}

// joinShareGroup waits until a request's member is assigned p. Only then has the group a state for it.
func joinShareGroup(t *testing.T, conn *kafka.Conn, req *kmsg.ShareFetchRequest, p *kafka.Partition) {
	t.Helper()
	heartbeat := &kmsg.ShareGroupHeartbeatRequest{Version: 1, GroupID: *req.GroupID, MemberID: *req.MemberID, SubscribedTopicNames: []string{p.Topic}}
	suite.WaitFor(t, func() error {
		resp := kafka.Do[*kmsg.ShareGroupHeartbeatResponse](conn, heartbeat)
		kafka.MustSucceed(t, "heartbeat", resp.ErrorCode)
		if heartbeat.MemberEpoch = resp.MemberEpoch; resp.Assignment == nil || len(resp.Assignment.TopicPartitions) == 0 {
			return fmt.Errorf("%s is not assigned", p.Topic)
		}
		return nil
	})
}
