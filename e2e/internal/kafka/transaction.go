package kafka

import (
	"crypto/rand"
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/suite"
)

// Commit writes batches in one transaction of a new producer, and waits for its
// marker. With no batch, the marker is all that is written.
func (p *Partition) Commit(t testing.TB, batches ...batch.Batch) {
	t.Helper()
	p.transact(t, true, batches)
}

// Abort is Commit with the other outcome.
func (p *Partition) Abort(t testing.TB, batches ...batch.Batch) {
	t.Helper()
	p.transact(t, false, batches)
}

func (p *Partition) transact(t testing.TB, commit bool, batches []batch.Batch) {
	t.Helper()
	p.InTransaction(t, commit, func(id string, producer batch.Producer) {
		for _, b := range batches {
			b.Flags, b.Producer = batch.Transactional, producer
			producer.Sequence += int32(len(b.Records))
			req := ProduceRequest(9, p, b.Encode())
			req.TransactionID = &id
			MustSucceed(t, "produce", ask[*kmsg.ProduceResponse](t, p.Leader(), req).Topics[0].Partitions[0].ErrorCode)
		}
	})
}

// InTransaction calls write while a new producer has a transaction open on the
// partition. Then it ends that, and waits for its marker.
func (p *Partition) InTransaction(t testing.TB, commit bool, write func(id string, producer batch.Producer)) {
	t.Helper()
	id := "transaction-" + rand.Text()
	coordinator, producer := p.cluster.newTransactionalProducer(t, id)
	add := &kmsg.AddPartitionsToTxnRequest{
		Version: 3, TransactionalID: id, ProducerID: producer.ID, ProducerEpoch: producer.Epoch,
		Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: p.Topic, Partitions: []int32{p.Index}}},
	}
	MustSucceed(t, "begin", ask[*kmsg.AddPartitionsToTxnResponse](t, coordinator, add).Topics[0].Partitions[0].ErrorCode)
	write(id, producer)

	marker := p.end(t)
	end := &kmsg.EndTxnRequest{Version: 3, TransactionalID: id, ProducerID: producer.ID, ProducerEpoch: producer.Epoch, Commit: commit}
	MustSucceed(t, "end", ask[*kmsg.EndTxnResponse](t, coordinator, end).ErrorCode)
	suite.WaitFor(t, func() error {
		if p.end(t) == marker {
			return fmt.Errorf("%s has no marker at offset %d", p.Topic, marker)
		}
		return nil
	})
}

func (p *Partition) end(t testing.TB) int64 {
	t.Helper()
	return ask[*kmsg.ListOffsetsResponse](t, p.Leader(), ListOffsetsRequest(5, p, LatestOffset)).Topics[0].Partitions[0].Offset
}

func (c *Cluster) newTransactionalProducer(t testing.TB, id string) (coordinator *Broker, producer batch.Producer) {
	t.Helper()
	const transaction = 1
	find := &kmsg.FindCoordinatorRequest{Version: 2, CoordinatorKey: id, CoordinatorType: transaction}
	init := kmsg.NewPtrInitProducerIDRequest()
	init.TransactionalID, init.TransactionTimeoutMillis = &id, int32(suite.Patience.Milliseconds())
	suite.WaitFor(t, func() error { // The first request creates the coordinator.
		found := ask[*kmsg.FindCoordinatorResponse](t, c.Broker(1), find)
		if err := kerr.ErrorForCode(found.ErrorCode); err != nil {
			return err
		}
		coordinator = c.Broker(found.NodeID)
		resp := ask[*kmsg.InitProducerIDResponse](t, coordinator, init)
		producer = batch.Producer{ID: resp.ProducerID, Epoch: resp.ProducerEpoch}
		return kerr.ErrorForCode(resp.ErrorCode)
	})
	return coordinator, producer
}
