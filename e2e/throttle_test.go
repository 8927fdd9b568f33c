//go:build e2e

package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
)

// timerSlack is how early a broker's timer, which counts whole milliseconds, may seem to fire.
const timerSlack = 20 * time.Millisecond

// A broker averages a rate over 10 to 11 s. So one write or read that is worth
// 11.5 s of quota earns a new client a throttle of at least 0.5 s.
const (
	quotaBytesPerSecond = 10_000
	overQuotaBytes      = 115_000
	leastThrottle       = 500 * time.Millisecond
)

func overQuota(format batch.Format) batch.Batch {
	records := batch.Sample(1)
	records[0].Value = make([]byte, overQuotaBytes)
	return batch.New(format, batch.None, records)
}

func throttledConn(t *testing.T, cluster *kafka.Cluster) *kafka.Conn {
	t.Helper()
	conn := kafka.Dial(t, kproxy.Start(t, cluster.Addr(), "").Addr)
	conn.ClientID = new(cluster.NewThrottledClient(t, quotaBytesPerSecond))
	return conn
}

// wantHeld checks that a reply came no sooner than its throttle, which v0 cannot report.
func wantHeld(t *testing.T, version int16, took time.Duration, throttleMillis int32) {
	t.Helper()
	reported := time.Duration(throttleMillis) * time.Millisecond
	if version > 0 && reported < leastThrottle || took < max(reported, leastThrottle) {
		t.Errorf("the reply took %v and reports a throttle of %v, want it held for at least %v", took, reported, leastThrottle)
	}
}

func TestThrottledOldProducerHasItsReplyHeld(t *testing.T) {
	t.Parallel()
	for version := range int16(3) {
		t.Run(fmt.Sprint("v", version), func(t *testing.T) {
			t.Parallel()
			cluster, format := oneBroker(t), formatFor(kmsg.Produce, version)
			conn, p, sent := throttledConn(t, cluster), cluster.NewPartition(t), overQuota(format)

			start := time.Now()
			resp := kafka.Do[*kmsg.ProduceResponse](conn, kafka.ProduceRequest(version, p, sent.Encode()))
			wantHeld(t, version, time.Since(start), resp.ThrottleMillis)
			kafka.MustSucceed(t, "produce", resp.Topics[0].Partitions[0].ErrorCode)
			wantRecords(t, "stored", batch.Records(p.Stored(t)), format.Keep(sent.Records))
		})
	}
}

func TestThrottledOldConsumerHasItsReplyHeldAndItsPartitionsListed(t *testing.T) {
	t.Parallel()
	for version := range int16(4) {
		t.Run(fmt.Sprint("v", version), func(t *testing.T) {
			t.Parallel()
			cluster := oneBroker(t)
			conn, partitions := throttledConn(t, cluster), cluster.CreateTopic(t, kafka.TopicSpec{Replicas: [][]int32{{1}, {1}}})
			partitions[0].Append(t, overQuota(batch.V2))

			start := time.Now()
			resp := kafka.Do[*kmsg.FetchResponse](conn, fetchEach(version, partitions, []int64{0, 0}, 1<<20))
			wantHeld(t, version, time.Since(start), resp.ThrottleMillis)
			wantEqual(t, "topics", len(resp.Topics), 1)
			wantEqual(t, "partitions", len(resp.Topics[0].Partitions), len(partitions))
			for i, answer := range resp.Topics[0].Partitions {
				wantEqual(t, "partition", answer.Partition, partitions[i].Index)
				wantEqual(t, "batches", len(wholeMessages(t, answer)), 0)
			}
		})
	}
}
