//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/suite"
)

// refusal is what a producer learns of a failed write, but for messages, which quote the broker's clock.
func refusal(answer kmsg.ProduceResponseTopicPartition) string {
	var blamed []int32
	for _, r := range answer.ErrorRecords {
		blamed = append(blamed, r.RelativeOffset)
	}
	return fmt.Sprintf("error %d, offset %d, bad records %v", answer.ErrorCode, answer.BaseOffset, blamed)
}

// refusedRequests counts those that the broker got from a kproxy that writes one partition, and did not store.
func refusedRequests(proxy *kproxy.Proxy, l *ledger) int {
	l.t.Helper()
	return int(proxy.Metric(l.t, "kproxy_upstream_duration_seconds api=Produce")) - len(l.check())
}

func TestOneBadRecordFailsOnlyItsOwnWriteInAMergedBatch(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		setting, value string
		spoil          func(*batch.Record)
		want           *kerr.Error
	}{
		"null key":  {"cleanup.policy", "compact", func(r *batch.Record) { r.Key = nil }, kerr.InvalidRecord},
		"timestamp": {"message.timestamp.before.max.ms", "7200000", func(r *batch.Record) { r.Timestamp -= (3 * time.Hour).Milliseconds() }, kerr.InvalidTimestamp},
		"too large": {"max.message.bytes", "8000", func(r *batch.Record) { r.Value = noise(9000) }, kerr.MessageTooLarge},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := oneBroker(t)
			proxy := kproxy.Start(t, cluster.Addr(), mergingWrites)
			l := newLedger(t, cluster.CreateTopic(t, kafka.TopicSpec{Settings: map[string]string{test.setting: test.value}})[0])
			bad := keyedSample(3)
			test.spoil(&bad[1])
			direct := dialWriters(t, cluster.Addr(), "direct", 1)[0]
			direct.send(l, bad)
			want, _ := direct.receive()
			wantEqual(t, "the broker's own error", want.ErrorCode, test.want.Code)

			others, tries := dialWriters(t, proxy.Addr, "other", 4), 0
			l.writeUntil(round(l, others), acrossWriters)
			suite.WaitFor(t, func() error {
				tries++
				culprit := dialWriters(t, proxy.Addr, fmt.Sprint("culprit", tries), 1)[0]
				defer culprit.Close()
				round(l, append(others[:4:4], culprit))()

				sendEach(l, others[:2])
				for _, records := range [][]batch.Record{keyedSample(2), bad, keyedSample(2)} {
					culprit.send(l, records)
				}
				sendEach(l, others)
				for i, isBad := range []bool{false, true, false} {
					if got, _ := culprit.receive(); isBad {
						wantEqual(t, "the answer to the bad write", refusal(got), refusal(want))
					} else {
						kafka.MustSucceed(t, fmt.Sprint("the culprit's good write ", i), got.ErrorCode)
					}
				}
				wantAcknowledged(t, others...)

				if refusedRequests(proxy, l) <= tries { // Each bad write is refused once by itself.
					return errors.New("the bad write has never shared a batch")
				}
				return nil
			})
			l.writeUntil(round(l, others), acrossWriters)
		})
	}
}

func TestTopicLimitBelowTheMergedSizeFailsNobody(t *testing.T) {
	t.Parallel()
	const limit, size, each = 4000, 500, 4
	cluster := oneBroker(t)
	proxy := kproxy.Start(t, cluster.Addr(), mergingWrites)
	l := newLedger(t, cluster.CreateTopic(t, kafka.TopicSpec{Settings: map[string]string{"max.message.bytes": fmt.Sprint(limit)}})[0])
	writers := dialWriters(t, proxy.Addr, "writer", 4*limit/size/each) // A round is four times the limit.
	write := func() {
		for range each {
			for _, w := range writers {
				records := batch.Sample(1)
				records[0].Value = noise(size)
				w.send(l, records)
			}
		}
		wantAcknowledged(t, writers...)
	}
	suite.WaitFor(t, func() error {
		if write(); refusedRequests(proxy, l) <= 0 {
			return errors.New("no merged batch has been over the limit")
		}
		return nil
	})
	l.writeUntil(write, acrossWriters)
}
