//go:build e2e

package e2e

import (
	"testing"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/client"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
)

func TestIdempotentProducerKeepsItsSequence(t *testing.T) {
	t.Parallel()
	forEach(t, mainClients, func(t *testing.T, c client.Client) {
		cluster := oneBroker(t)
		p := cluster.NewPartition(t)
		proxy := kproxy.Start(t, cluster.Addr(), recompressing)

		producer := c.Producer(t, client.Config{Bootstrap: proxy.Addr, Topic: p.Topic, Codec: batch.Gzip, Idempotent: true})
		records := batch.Sample(300)
		for i := 0; i < len(records); i += 100 {
			producer.Send(records[i : i+100])
			producer.Flush()
		}

		stored := p.Stored(t)
		wantBatches(t, "stored", stored, batch.V2, batch.Zstd, records)
		if stored[0].Producer == batch.NoProducer {
			t.Fatal("the stored batches are not idempotent")
		}
		for _, b := range stored {
			wantEqual(t, "producer", b.Producer, batch.Producer{ID: stored[0].Producer.ID, Sequence: int32(b.BaseOffset)})
		}
	})
}

func TestRetriedBatchIsStoredOnce(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	p := cluster.NewPartition(t)
	sent := batch.New(batch.V2, batch.Gzip, batch.Sample(10))
	sent.Producer = cluster.NewProducer(t)

	// The retry takes another way, and so arrives in another codec.
	for _, yaml := range []string{recompressing, ""} {
		conn := kafka.Dial(t, kproxy.Start(t, cluster.Addr(), yaml).Addr)
		wantEqual(t, "base offset", conn.MustProduce(9, p, sent.Encode()), 0)
	}
	wantBatches(t, "stored", p.Stored(t), batch.V2, batch.Zstd, sent.Records)
}

func TestReadCommittedSeesOnlyCommittedTransactions(t *testing.T) {
	t.Parallel()
	forEach(t, mainClients, func(t *testing.T, c client.Client) {
		cluster := threeBrokers(t)
		p := cluster.CreateTopic(t, kafka.TopicSpec{Replicas: [][]int32{{2, 3}}})[0]
		proxy := kproxy.Start(t, cluster.Addr(), recompressing)
		config := client.Config{Bootstrap: proxy.Addr, Topic: p.Topic, Codec: batch.Gzip, Idempotent: true, TransactionalID: p.Topic}

		producer := c.Producer(t, config)
		var all, committed []batch.Record
		for i, commit := range []bool{false, true, false, false, true} {
			const size = 20
			records := batch.At(int64(i*(size+1)), batch.Sample(size)) // A marker follows each.
			producer.Begin()
			producer.Send(records)
			producer.Flush()
			all = append(all, records...)
			if commit {
				producer.Commit()
				committed = append(committed, records...)
			} else {
				producer.Abort()
			}
		}

		config = client.Config{Bootstrap: proxy.Addr, Topic: p.Topic}
		wantRecords(t, "read_uncommitted", c.Consume(t, config, len(all)), all)
		config.ReadCommitted = true
		wantRecords(t, "read_committed", c.Consume(t, config, len(committed)), committed)

		stored := p.Stored(t)
		wantBatches(t, "stored", stored, batch.V2, batch.Zstd, all)
		fetched := kafka.Dial(t, proxy.Broker(2)).ReadLog(12, p)
		wantBatches(t, "fetched", fetched, batch.V2, batch.LZ4, all)
		wantUntouched(t, "markers", markers(fetched), markers(stored))
	})
}

func markers(log []batch.Batch) []batch.Batch {
	var control []batch.Batch
	for _, b := range log {
		if b.Flags&batch.Control != 0 {
			control = append(control, b)
		}
	}
	return control
}
