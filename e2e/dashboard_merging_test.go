//go:build e2e

package e2e

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
)

const (
	burstClient                  = "burst"
	burstRule                    = `{client_ids: [` + burstClient + `], produce: {codec: zstd, merge: non_idempotent, max_wait: 100ms}}`
	burstWrites, recordsPerWrite = 12, 2
	burstRecords                 = burstWrites * recordsPerWrite
)

// writeBurst sends small writes without waiting for their answers. It returns their bytes, and what the broker stored.
// Unless the broker stalls, some must be merged.
func writeBurst(t *testing.T, proxy *kproxy.Proxy, conn *kafka.Conn, p *kafka.Partition) (sent int, stored []batch.Batch) {
	t.Helper()
	before, stalled := len(p.Stored(t)), stalledWrites(t, proxy)
	write := batch.New(batch.V2, batch.None, batch.Sample(recordsPerWrite)).Encode()
	for range burstWrites {
		conn.Send(kafka.ProduceRequest(9, p, write))
	}
	for range burstWrites {
		kafka.MustSucceed(t, "a small write", kafka.Receive[*kmsg.ProduceResponse](conn).Topics[0].Partitions[0].ErrorCode)
	}
	if stored = p.Stored(t)[before:]; len(stored) >= burstWrites && stallSince(t, proxy, stalled) == nil {
		t.Fatalf("%d writes are stored as %d batches", burstWrites, len(stored))
	}
	return burstWrites * len(write), stored
}

// writeIdempotently sends one write that no rule merges. It returns its bytes, and what the broker stored.
func writeIdempotently(t *testing.T, conn *kafka.Conn, cluster *kafka.Cluster, p *kafka.Partition) (sent int, stored []batch.Batch) {
	t.Helper()
	before := len(p.Stored(t))
	write := batch.New(batch.V2, batch.None, batch.Sample(recordsPerWrite))
	write.Producer = cluster.NewProducer(t)
	encoded := write.Encode()
	conn.MustProduce(9, p, encoded)
	return len(encoded), p.Stored(t)[before:]
}

// produceUnderMergeRule returns the number of batches that its burst became.
func (s *scrapedProxy) produceUnderMergeRule(t *testing.T) int {
	t.Helper()
	conn := s.dial(t, clientKind{id: burstClient})
	defer conn.Close()
	sent, merged := writeBurst(t, s.proxy, conn, s.partition)
	s.produced.add(sent, batch.Size(merged))
	sent, alone := writeIdempotently(t, conn, s.cluster, s.partition)
	s.produced.add(sent, batch.Size(alone))
	return len(merged)
}

// wantMergedWrites holds the merging panels to the batches in the broker's log.
func wantMergedWrites(t *testing.T, s *scrapedProxy) {
	t.Helper()
	withoutStall(t, s.proxy, func() { s.produceUnderMergeRule(t) })
	var stored float64
	var view *grafanaView
	withoutStall(t, s.proxy, func() { view = s.watch(t, func() { stored = float64(s.produceUnderMergeRule(t)) }) })
	screen, seconds := wantSavings(t, s, view), view.end.Sub(view.start).Seconds()
	screen.want(t, "Records per batch", "before", recordsPerWrite)
	screen.want(t, "Records per batch", "after", burstRecords/stored)
	screen.want(t, "Merged batches in and out", "from producers", burstWrites/seconds)
	screen.want(t, "Merged batches in and out", "to brokers", stored/seconds)
	screen.want(t, "Writes not merged", "idempotent", 1/seconds)
	if _, shown := screen[[2]string{"Writes not merged", "transactional"}]; shown {
		t.Error("a reason that never occurred is in the legend")
	}
}
