//go:build e2e

package e2e

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/suite"
)

// fetchEach asks for partitions of one topic, and waits until there is something.
func fetchEach(version int16, partitions []*kafka.Partition, offsets []int64, limit int32) *kmsg.FetchRequest {
	req := kafka.FetchRequest(version, partitions[0], 0)
	req.MinBytes, req.MaxWaitMillis = 1, int32(suite.Patience.Milliseconds()/2)
	req.Topics[0].Partitions = nil
	for i, p := range partitions {
		asked := kmsg.NewFetchRequestTopicPartition()
		asked.Partition, asked.FetchOffset, asked.PartitionMaxBytes = p.Index, offsets[i], limit
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, asked)
	}
	return req
}

func fetchOne(conn *kafka.Conn, version int16, p *kafka.Partition, offset int64, limit int32) kmsg.FetchResponseTopicPartition {
	req := fetchEach(version, []*kafka.Partition{p}, []int64{offset}, limit)
	return kafka.Do[*kmsg.FetchResponse](conn, req).Topics[0].Partitions[0]
}

// wholeMessages decodes a partition that may hold no null, padding or fragment.
func wholeMessages(t *testing.T, answer kmsg.FetchResponseTopicPartition) []batch.Batch {
	t.Helper()
	batches := kafka.Batches(t, answer)
	wantEqual(t, "records are null", answer.RecordBatches == nil, false)
	wantEqual(t, "bytes after the last whole message", len(answer.RecordBatches)-batch.Size(batches), 0)
	return batches
}

func recordsFrom(offset int64, records []batch.Record) []batch.Record {
	return slices.DeleteFunc(slices.Clone(records), func(r batch.Record) bool { return r.Offset < offset })
}

// wantOldConsumerGets reads as a consumer that only a message can move on. Each
// reply must do that, and no message may be stale. It returns the largest reply's size.
func wantOldConsumerGets(t *testing.T, conn *kafka.Conn, version int16, p *kafka.Partition, offset int64, limit int32, stored []batch.Record) (largest int) {
	t.Helper()
	what, format := fmt.Sprintf("Fetch v%d from %d with a limit of %d", version, offset, limit), formatFor(kmsg.Fetch, version)
	want := format.Keep(recordsFrom(offset, stored))
	var got []batch.Record
	for len(got) < len(want) {
		batches := wholeMessages(t, fetchOne(conn, version, p, offset, limit))
		if len(batches) == 0 || batches[0].LastOffset < offset {
			t.Fatalf("%s: the reply at offset %d is empty or begins with a stale message", what, offset)
		}
		for _, b := range batches {
			wantEqual(t, what+": format", b.Format, format)
		}
		got, largest = append(got, recordsFrom(offset, batch.Records(batches))...), max(largest, batch.Size(batches))
		offset = batches[len(batches)-1].LastOffset + 1
	}
	wantRecords(t, what, got, want)
	return largest
}

// transactionalLog has runs of markers at its start, in its middle and at its end.
func transactionalLog(t *testing.T, cluster *kafka.Cluster) *kafka.Partition {
	t.Helper()
	p := cluster.NewPartition(t)
	for i, codec := range []batch.Codec{batch.None, batch.Gzip} {
		for range 3 + i {
			p.Commit(t)
		}
		p.Commit(t, batch.New(batch.V2, codec, batch.Sample(3)))
		p.Abort(t, batch.New(batch.V2, codec, batch.Sample(2)))
	}
	return p
}

func TestOldConsumerGetsPastTransactionMarkers(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	p := transactionalLog(t, cluster)
	stored := batch.Records(p.Stored(t)) // Aborted ones too, as from Kafka 3.9.
	conn := kafka.Dial(t, kproxy.Start(t, cluster.Addr(), "").Addr)
	for version := range int16(4) {
		for offset := range stored[len(stored)-1].Offset + 1 {
			for _, limit := range []int32{100, 1 << 20} { // one marker at a time, and all at once
				wantOldConsumerGets(t, conn, version, p, offset, limit, stored)
			}
		}
	}
}

func TestFetchV4AndLaterKeepMarkersAndTheAbortedList(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	p := transactionalLog(t, cluster)
	direct, conn := kafka.Dial(t, cluster.Addr()), kafka.Dial(t, kproxy.Start(t, cluster.Addr(), recompressing).Addr)
	for _, version := range []int16{4, 9, 12} {
		req := kafka.FetchRequest(version, p, 0)
		req.IsolationLevel = 1
		want, got := kafka.Do[*kmsg.FetchResponse](direct, req).Topics[0].Partitions[0], kafka.Do[*kmsg.FetchResponse](conn, req).Topics[0].Partitions[0]
		wantEqual(t, "aborted transactions", len(got.AbortedTransactions), 2)
		wantEqual(t, "aborted list", fmt.Sprint(got.AbortedTransactions), fmt.Sprint(want.AbortedTransactions))
		wantEqual(t, "last stable offset", got.LastStableOffset, want.LastStableOffset)
		wantUntouched(t, "markers", markers(kafka.Batches(t, got)), markers(kafka.Batches(t, want)))
		aborted := abortedIn(kafka.Batches(t, want), want.AbortedTransactions)
		only := func(answer kmsg.FetchResponseTopicPartition, isAborted bool) []batch.Batch {
			return slices.DeleteFunc(kafka.Batches(t, answer), func(b batch.Batch) bool { return aborted[b.LastOffset] != isAborted })
		}
		wantBatches(t, "records", only(got, false), batch.V2, batch.LZ4, batch.Records(only(want, false)))
		wantUntouched(t, "aborted batches", only(got, true), only(want, true))
	}
}

func TestOldConsumerAtATrailingMarkerWaitsAndDoesNotSpin(t *testing.T) {
	t.Parallel()
	const wait, marker = 300 * time.Millisecond, 1
	cluster := oneBroker(t)
	proxy := kproxy.Start(t, cluster.Addr(), "")
	for version := range int16(4) {
		conn, p := kafka.Dial(t, proxy.Addr), cluster.NewPartition(t)
		p.Commit(t, batch.New(batch.V2, batch.None, batch.Sample(1)))
		const sent = "kproxy_network_bytes_total peer=broker flow=sent"
		before, start := proxy.Metric(t, sent), time.Now()

		req := fetchEach(version, []*kafka.Partition{p}, []int64{marker}, 1<<20)
		req.MaxWaitMillis = int32(wait.Milliseconds())
		wantEqual(t, "messages", len(wholeMessages(t, kafka.Do[*kmsg.FetchResponse](conn, req).Topics[0].Partitions[0])), 0)
		if took := time.Since(start); took < wait-timerSlack {
			t.Errorf("Fetch v%d came back empty after %v, want it to wait for %v", version, took, wait)
		}
		if n := proxy.Metric(t, sent) - before; n > 1000 {
			t.Errorf("kproxy sent the broker %v bytes for one Fetch v%d, where a request takes about 100", n, version)
		}

		conn.Send(fetchEach(version, []*kafka.Partition{p}, []int64{marker}, 1<<20))
		records := recordsFrom(marker, fill(t, p, batch.None))
		woken := wholeMessages(t, kafka.Receive[*kmsg.FetchResponse](conn).Topics[0].Partitions[0])
		wantRecords(t, "after a write", batch.Records(woken), formatFor(kmsg.Fetch, version).Keep(records))
	}
}

// compactingTopic has a segment closed, and so compacted, by a record that is ten minutes later.
var compactingTopic = kafka.TopicSpec{Settings: map[string]string{
	"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0", "segment.ms": "60000",
}}

// compact writes a batch for each list of keys and then one more, and waits
// until the broker's cleaner has left only the last record of each key. Its
// records depend on start alone.
func compact(t *testing.T, cluster *kafka.Cluster, p *kafka.Partition, codec batch.Codec, start time.Time, keys ...[]int) []batch.Record {
	t.Helper()
	const closingKey = -1
	distinct := map[int]bool{}
	for i, list := range append(keys, []int{closingKey}) {
		var records []batch.Record
		for j, key := range list {
			if distinct[key] = true; key == closingKey {
				start = start.Add(10 * time.Minute)
			}
			value := bytes.Repeat(fmt.Appendf(nil, "%d.%d ", i, j), 20)
			records = append(records, batch.Record{Timestamp: start.UnixMilli() + int64(j), Key: fmt.Append(nil, key), Value: value})
		}
		b := batch.New(batch.V2, codec, records)
		b.Producer = cluster.NewProducer(t) // The cleaner keeps a producer's last batch, even empty.
		p.Append(t, b)
	}
	var left []batch.Record
	suite.WaitFor(t, func() error {
		if left = batch.Records(p.Stored(t)); len(left) != len(distinct) {
			return fmt.Errorf("%s has %d records, want %d", p.Topic, len(left), len(distinct))
		}
		return nil
	})
	return left
}

func TestOldConsumerGetsPastACompactedTailAndEmptyBatches(t *testing.T) {
	t.Parallel()
	const emptyBatches = 20
	cluster := oneBroker(t)
	conn := kafka.Dial(t, kproxy.Start(t, cluster.Addr(), "").Addr)
	for _, codec := range []batch.Codec{batch.None, batch.Gzip} {
		p := cluster.CreateTopic(t, compactingTopic)[0]
		keys := slices.Concat([][]int{{1, 2, 0, 0, 0}}, slices.Repeat([][]int{{0}}, emptyBatches+1))
		stored := compact(t, cluster, p, codec, time.Now().Add(-time.Hour), keys...)
		wantEqual(t, "batches, with the empty ones", len(p.Stored(t)), len(keys)+1)
		for version := range int16(4) {
			for _, offset := range []int64{0, 1, 2, 4, 5, 15} {
				for _, limit := range []int32{3 * batch.V2HeaderSize, 1 << 20} {
					wantOldConsumerGets(t, conn, version, p, offset, limit, stored)
				}
			}
		}
	}
}

func TestOldFormatsKeepTheGapsInACompactedBatch(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	conn := kafka.Dial(t, kproxy.Start(t, cluster.Addr(), "").Addr)
	gapped := func(codec batch.Codec) *kafka.Partition {
		p := cluster.CreateTopic(t, compactingTopic)[0]
		compact(t, cluster, p, codec, time.Now().Add(-time.Hour), make([]int, 100), []int{1, 0, 0, 2, 0, 0, 0, 0, 0, 3}, []int{0})
		return p
	}
	wrapped, plain := gapped(batch.Gzip), gapped(batch.None)
	for version, inner := range []string{"[100 103 109]", "[100 103 109]", "[0 3 9]", "[0 3 9]"} {
		wrapper := wholeMessages(t, fetchOne(conn, int16(version), wrapped, 100, 1<<20))[0]
		wantEqual(t, "the wrapper's offset", wrapper.LastOffset, 109)
		wantEqual(t, fmt.Sprint("inner offsets in Fetch v", version), fmt.Sprint(wrapper.InnerOffsets), inner)
		wantEqual(t, "first plain message from 103", wholeMessages(t, fetchOne(conn, int16(version), plain, 103, 1<<20))[0].LastOffset, 103)
	}
}

// tinyRecords take three times the room in an old format.
func tinyRecords(n int) []batch.Record {
	records, start := make([]batch.Record, n), time.Now().UnixMilli()
	for i := range records {
		records[i] = batch.Record{Timestamp: start, Value: []byte{byte(i)}}
	}
	return records
}

func TestConversionIsExactWhetherItGrowsOrShrinks(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	conn := kafka.Dial(t, kproxy.Start(t, cluster.Addr(), "").Addr)
	mostlyHeaders := batch.Sample(1)
	mostlyHeaders[0].Headers = []batch.Header{{Key: "large", Value: make([]byte, 5000)}}
	for grows, records := range map[bool][]batch.Record{true: tinyRecords(100), false: mostlyHeaders} {
		p := cluster.NewPartition(t)
		p.Append(t, batch.New(batch.V2, batch.None, records), batch.New(batch.V2, batch.None, records))
		stored := p.Stored(t)
		for version := range int16(4) {
			got := wholeMessages(t, fetchOne(conn, version, p, 0, 1<<20))
			wantRecords(t, "one reply", batch.Records(got), formatFor(kmsg.Fetch, version).Keep(batch.Records(stored)))
			wantEqual(t, "grows", batch.Size(got) > batch.Size(stored), grows)
		}
	}
}

func TestConversionKeepsToTheHardLimitOfOldFetches(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	conn := kafka.Dial(t, kproxy.Start(t, cluster.Addr(), "").Addr)
	for _, codec := range []batch.Codec{batch.None, batch.Gzip, batch.Snappy, batch.Zstd} {
		p := cluster.NewPartition(t)
		p.Append(t, batch.New(batch.V2, codec, tinyRecords(500)))
		stored := p.Stored(t)
		limit := batch.Size(stored)
		for version := range int16(3) {
			what := fmt.Sprintf("Fetch v%d of %v", version, codec)
			wantEqual(t, what+" outgrows the limit", len(fetchOne(conn, version, p, 0, 1<<20).RecordBatches) > limit, true)
			if got := wantOldConsumerGets(t, conn, version, p, 0, int32(limit), batch.Records(stored)); got > limit {
				t.Errorf("%s: a reply of %d bytes, where the limit is %d", what, got, limit)
			}
		}
	}
}

func TestBatchAboveTheLimitNeitherStallsNorStarves(t *testing.T) {
	t.Parallel()
	const limit, backlog = 1000, 20
	cluster := oneBroker(t)
	proxy := kproxy.Start(t, cluster.Addr(), "")
	partitions := cluster.CreateTopic(t, kafka.TopicSpec{Replicas: [][]int32{{1}, {1}, {1}}})
	large := batch.Sample(1)
	large[0].Value = make([]byte, 5*limit)
	for _, p := range partitions {
		p.Append(t, slices.Repeat([]batch.Batch{batch.New(batch.V2, batch.None, large)}, backlog)...)
	}
	for version := range int16(3) { // From v3 it is for the client to take turns.
		conn, offsets := kafka.Dial(t, proxy.Addr), make([]int64, len(partitions))
		for range 2 * len(partitions) {
			for i, answer := range kafka.Do[*kmsg.FetchResponse](conn, fetchEach(version, partitions, offsets, limit)).Topics[0].Partitions {
				for _, r := range batch.Records(wholeMessages(t, answer)) {
					wantRecords(t, "fetched", []batch.Record{r}, formatFor(kmsg.Fetch, version).Keep(batch.At(offsets[i], large)))
					offsets[i]++
				}
			}
		}
		if slices.Min(offsets) < 2 {
			t.Errorf("Fetch v%d: after two rounds the partitions are at %v", version, offsets)
		}
	}
}

func TestZstdIsReadableFromEveryOldFetch(t *testing.T) {
	t.Parallel()
	for release, start := range map[kafka.Version]func(testing.TB) *kafka.Cluster{kafka.Last3: kafka391, kafka.Latest: oneBroker} {
		// Kafka 3.9 refuses the first by its setting, and the second when it meets the batch.
		for _, setting := range []string{"zstd", "producer"} {
			t.Run(fmt.Sprintf("%s with compression.type %s", release, setting), func(t *testing.T) {
				cluster := start(t)
				proxy := kproxy.Start(t, cluster.Addr(), "")
				p := cluster.CreateTopic(t, kafka.TopicSpec{Settings: map[string]string{"compression.type": setting}})[0]
				records := fill(t, p, batch.Gzip, batch.Zstd, batch.Gzip)
				wantEqual(t, "stored codec", p.Stored(t)[1].Codec, batch.Zstd)
				for version := range int16(10) {
					format := formatFor(kmsg.Fetch, version)
					wantBatches(t, fmt.Sprint("Fetch v", version), kafka.Dial(t, proxy.Addr).ReadLog(version, p), format, batch.Gzip, format.Keep(records))
				}
			})
		}
	}
}
