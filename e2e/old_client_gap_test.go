//go:build e2e

package e2e

import (
	"fmt"
	"testing"
	"time"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/client"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/suite"
)

// A gap of gapBatches markers or emptied batches, each 61 bytes or more, is longer than one fetch.
const (
	gapBatches    = 20
	gapFetchBytes = 1024
)

func TestOldConsumersGetPastTransactionMarkers(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	p := cluster.NewPartition(t)
	var open []client.Producer
	for i := range gapBatches {
		producer := client.Franz.Producer(t, client.Config{
			Bootstrap: cluster.Addr(), Topic: p.Topic, Codec: batch.Codecs[i%len(batch.Codecs)],
			Idempotent: true, TransactionalID: fmt.Sprint(p.Topic, "-", i),
		})
		producer.Begin()
		producer.Send(batch.Sample(1))
		producer.Flush()
		open = append(open, producer)
	}
	for i, producer := range open {
		if i%2 == 0 {
			producer.Commit()
		} else {
			producer.Abort() // An old format cannot say so, and its records are delivered.
		}
	}
	suite.WaitFor(t, func() error {
		if n := len(markers(p.Stored(t))); n < gapBatches {
			return fmt.Errorf("the log has %d markers of %d", n, gapBatches)
		}
		return nil
	})

	before := batch.Records(p.Stored(t))
	var waiting []client.Consumer
	for _, c := range oldClients {
		proxy := kproxy.Start(t, cluster.Addr(), "")
		consumer := c.Consumer(t, client.Config{Bootstrap: proxy.Addr, Topic: p.Topic, FetchBytes: gapFetchBytes})
		wantRecords(t, c.Name+" before the markers", consumer.Read(len(before)), c.format.Keep(before))
		wantPatientFetches(t, proxy, consumer)
		waiting = append(waiting, consumer)
	}
	after := fill(t, p, batch.Gzip)[len(before):]
	for i, c := range oldClients {
		wantRecords(t, c.Name+" after the markers", waiting[i].Read(len(after)), c.format.Keep(after))
	}
}

// wantPatientFetches checks that a consumer with nothing to read gets nothing, and does not spin.
func wantPatientFetches(t *testing.T, proxy *kproxy.Proxy, consumer client.Consumer) {
	t.Helper()
	const fetches, longPoll = "kproxy_requests_total api=Fetch", 100 * time.Millisecond
	start, first := time.Now(), proxy.Metric(t, fetches)
	var count int
	suite.WaitFor(t, func() error {
		wantRecords(t, "polled at the end of the log", consumer.Poll(), nil)
		if count = int(proxy.Metric(t, fetches) - first); count < 4 {
			return fmt.Errorf("only %d more fetches", count)
		}
		return nil
	})
	// A slow machine only makes this easier to meet.
	if took := time.Since(start); took < time.Duration(count-2)*longPoll/2 {
		t.Fatalf("%d fetches took %v, though each may wait %v", count, took, longPoll)
	}
}

func TestOldConsumersGetPastACompactedTail(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	for _, codec := range []batch.Codec{batch.None, batch.Gzip} {
		t.Run(codec.String(), func(t *testing.T) {
			t.Parallel()
			p := partitionWithCompactedTail(t, cluster, codec)
			records := batch.Records(p.Stored(t))
			config := client.Config{Bootstrap: kproxy.Start(t, cluster.Addr(), "").Addr, Topic: p.Topic, FetchBytes: gapFetchBytes}
			for _, c := range oldClients {
				wantRecords(t, c.Name, c.Consume(t, config, len(records)), c.format.Keep(records))
			}
		})
	}
}

// partitionWithCompactedTail has the broker's cleaner take the middle and the
// end of one batch, and then every record of a long run of batches.
func partitionWithCompactedTail(t *testing.T, cluster *kafka.Cluster, codec batch.Codec) *kafka.Partition {
	t.Helper()
	const segmentAge = time.Minute
	p := cluster.CreateTopic(t, kafka.TopicSpec{Settings: map[string]string{
		"cleanup.policy":            "compact",
		"min.cleanable.dirty.ratio": "0",
		"segment.ms":                fmt.Sprint(segmentAge.Milliseconds()),
	}})[0]
	start := time.Now().Add(-time.Hour)
	add := func(keys string, at time.Time) {
		var records []batch.Record
		for _, key := range []byte(keys) {
			records = append(records, batch.Record{Timestamp: at.UnixMilli(), Key: []byte{key}, Value: batch.Sample(1)[0].Key})
		}
		b := batch.New(batch.V2, codec, records)
		b.Producer = cluster.NewProducer(t) // The cleaner keeps a producer's last batch, even empty.
		p.Append(t, b)
	}
	add("axbyz", start)
	for range gapBatches {
		add("x", start)
	}
	add("xyz", start)
	add("c", start.Add(10*segmentAge)) // Only a closed segment is compacted.

	suite.WaitFor(t, func() error {
		var keys []byte
		for _, r := range batch.Records(p.Stored(t)) {
			keys = append(keys, r.Key...)
		}
		if string(keys) != "abxyzc" {
			return fmt.Errorf("the log still has the keys %s", keys)
		}
		return nil
	})
	wantEqual(t, "batches, with the emptied ones", len(p.Stored(t)), gapBatches+3)
	return p
}
