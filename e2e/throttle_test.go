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
	"kproxy/e2e/internal/suite"
)

// timerSlack is how early a broker's timer, which counts whole milliseconds, may seem to fire.
const timerSlack = 20 * time.Millisecond

// A broker averages a rate over 10 to 11 s. So one write or read that is worth
// 100 s of quota earns a new client a throttle that outlasts suite.Patience.
const (
	quotaBytesPerSecond = 1000
	overQuotaBytes      = 100_000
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

// wantLongThrottle checks that a reply which has come reports a throttle that
// nobody can have waited out. Version 0 has no field for it.
func wantLongThrottle(t *testing.T, version int16, millis int32) {
	t.Helper()
	if throttle := time.Duration(millis) * time.Millisecond; version > 0 && throttle < suite.Patience {
		t.Errorf("the throttle is %v, want over %v", throttle, suite.Patience)
	}
}

func TestThrottledOldProducerIsAcknowledgedAtOnce(t *testing.T) {
	t.Parallel()
	for version := range int16(3) {
		t.Run(fmt.Sprint("v", version), func(t *testing.T) {
			t.Parallel()
			cluster, format := oneBroker(t), formatFor(kmsg.Produce, version)
			conn, p, sent := throttledConn(t, cluster), cluster.NewPartition(t), overQuota(format)

			resp := kafka.Do[*kmsg.ProduceResponse](conn, kafka.ProduceRequest(version, p, sent.Encode()))
			wantLongThrottle(t, version, resp.ThrottleMillis)
			kafka.MustSucceed(t, "produce", resp.Topics[0].Partitions[0].ErrorCode)
			wantRecords(t, "stored", batch.Records(p.Stored(t)), format.Keep(sent.Records))
		})
	}
}

func TestThrottledOldConsumerIsAnsweredAtOnceWithItsPartitionsListed(t *testing.T) {
	t.Parallel()
	for version := range int16(4) {
		t.Run(fmt.Sprint("v", version), func(t *testing.T) {
			t.Parallel()
			cluster := oneBroker(t)
			conn, partitions := throttledConn(t, cluster), cluster.CreateTopic(t, kafka.TopicSpec{Replicas: [][]int32{{1}, {1}}})
			partitions[0].Append(t, overQuota(batch.V2))

			resp := kafka.Do[*kmsg.FetchResponse](conn, fetchEach(version, partitions, []int64{0, 0}, 1<<20))
			wantLongThrottle(t, version, resp.ThrottleMillis)
			wantEqual(t, "topics", len(resp.Topics), 1)
			wantEqual(t, "partitions", len(resp.Topics[0].Partitions), len(partitions))
			for i, answer := range resp.Topics[0].Partitions {
				wantEqual(t, "partition", answer.Partition, partitions[i].Index)
				wantEqual(t, "batches", len(wholeMessages(t, answer)), 0)
			}
		})
	}
}
