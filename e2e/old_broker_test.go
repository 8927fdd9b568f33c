//go:build e2e

package e2e

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/client"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/suite"
)

var (
	kafka0102 = suite.Shared(func(t testing.TB) *kafka.OldBroker { return kafka.StartOld(t, "0.10.2.2") })
	// kafka0100 stops at Fetch v2, ListOffsets v0 and JoinGroup v0.
	kafka0100 = suite.Shared(func(t testing.TB) *kafka.OldBroker { return kafka.StartOld(t, "0.10.0.1") })
)

// onOldBrokers runs a parallel subtest for each 0.10 release.
func onOldBrokers(t *testing.T, test func(*testing.T, *kafka.OldBroker)) {
	t.Helper()
	for release, broker := range map[string]func(testing.TB) *kafka.OldBroker{"0.10.2.2": kafka0102, "0.10.0.1": kafka0100} {
		t.Run(release, func(t *testing.T) {
			t.Parallel()
			test(t, broker(t))
		})
	}
}

func TestJava4CannotUseABareOldBroker(t *testing.T) {
	t.Parallel()
	onOldBrokers(t, func(t *testing.T, broker *kafka.OldBroker) {
		p, records := broker.NewPartition(t), batch.V1.Keep(batch.Sample(5))
		p.Append(t, batch.None, records)
		config := client.Config{Bootstrap: broker.Addr, Topic: p.Topic()}

		wantErrorAbout(t, "producing", client.Java.TryProduce(t, config, records), "UnsupportedVersionException")
		wantRecords(t, "stored", batch.Records(p.Stored(t)), records)
		wantJavaFindsNoCommonVersion(t, client.Java.Disposable(t), config)
	})
}

func TestCurrentClientsProduceEveryCodecToAnOldBroker(t *testing.T) {
	t.Parallel()
	onOldBrokers(t, func(t *testing.T, broker *kafka.OldBroker) {
		forEach(t, mainClients, func(t *testing.T, c client.Client) {
			proxy := kproxy.Start(t, broker.Addr, "")
			for _, codec := range batch.Codecs {
				p, records := broker.NewPartition(t), batch.V1.Keep(batch.Sample(100))
				c.Produce(t, client.Config{Bootstrap: proxy.Addr, Topic: p.Topic(), Codec: codec}, records)
				stored := codec
				if codec == batch.Zstd {
					stored = batch.Gzip
					if c.Name == client.Librdkafka.Name { // It uses zstd only where Fetch v10 is listed too.
						stored = batch.None
					}
				}
				wantBatches(t, codec.String(), p.Stored(t), batch.V1, stored, records)
			}
		})
	})
}

func TestCurrentClientsConsumeInAGroupFromAnOldBroker(t *testing.T) {
	t.Parallel()
	onOldBrokers(t, func(t *testing.T, broker *kafka.OldBroker) {
		forEach(t, mainClients, func(t *testing.T, c client.Client) {
			p := broker.NewPartition(t)
			config := client.Config{Bootstrap: kproxy.Start(t, broker.Addr, "").Addr, Topic: p.Topic(), Group: p.Topic()}
			read := 0
			for _, member := range []string{"first member", "next member"} {
				records := fillOld(t, p)[read:]
				consumer := c.Consumer(t, config)
				wantRecords(t, member, consumer.Read(len(records)), records)
				consumer.Commit()
				consumer.Close()
				read += len(records)
			}
		})
	})
}

// fillOld writes records in each codec straight to the broker, and returns all that the partition then holds.
func fillOld(t *testing.T, p kafka.OldPartition) []batch.Record {
	t.Helper()
	for _, codec := range batch.LegacyCodecs {
		p.Append(t, codec, batch.Sample(10))
	}
	return batch.Records(p.Stored(t))
}

func TestWhatAnOldBrokerCannotStoreIsRefused(t *testing.T) {
	t.Parallel()
	broker := kafka0102(t)
	p, proxy := broker.NewPartition(t), kproxy.Start(t, broker.Addr, "")
	config := client.Config{Bootstrap: proxy.Addr, Topic: p.Topic()}
	withHeaders, plain := batch.Sample(1), batch.V1.Keep(batch.Sample(1))

	for c, refusal := range map[*client.Client]string{
		&client.Java:       "UnsupportedForMessageFormatException",
		&client.Franz:      "UNSUPPORTED_FOR_MESSAGE_FORMAT",
		&client.Librdkafka: "UNSUPPORTED_FOR_MESSAGE_FORMAT",
	} {
		wantErrorAbout(t, "headers from "+c.Name, c.TryProduce(t, config, withHeaders), refusal)
	}

	// Java cannot get a producer id there, so the batch that has one is made by hand.
	config.Idempotent = true
	wantErrorAbout(t, "idempotent Java", client.Java.TryProduce(t, config, plain), "INIT_PRODUCER_ID")
	idempotent := batch.New(batch.V2, batch.Gzip, plain)
	idempotent.Producer = batch.Producer{ID: 7}
	answer := kafka.Dial(t, proxy.Addr).Produce(7, p.Partition, idempotent.Encode())
	wantEqual(t, "error for an idempotent batch", answer.ErrorCode, kerr.UnsupportedForMessageFormat.Code)

	wantRecords(t, "stored", batch.Records(p.Stored(t)), nil)
}

func TestFormatRuleStripsHeadersForAnOldBroker(t *testing.T) {
	t.Parallel()
	broker := kafka0102(t)
	p, records := broker.NewPartition(t), batch.Sample(20)
	proxy := kproxy.Start(t, broker.Addr, `rules: [{produce: {format: v1}}]`)

	client.Java.Produce(t, client.Config{Bootstrap: proxy.Addr, Topic: p.Topic(), Codec: batch.Gzip}, records)
	wantBatches(t, "stored", p.Stored(t), batch.V1, batch.Gzip, batch.V1.Keep(records))
	proxy.AwaitMetric(t, "kproxy_conversion_losses_total direction=produce what=headers", countWithHeaders(records))
}

func TestLogOfMixedFormatsIsReadAsItIsOrUpgraded(t *testing.T) {
	t.Parallel()
	broker := kafka0102(t)
	p := broker.NewPartition(t)
	for _, format := range []batch.Format{batch.V0, batch.V1} {
		p.SetFormat(t, format)
		fillOld(t, p)
	}
	records := batch.Records(p.Stored(t))
	asItIs, upgrading := kproxy.Start(t, broker.Addr, ""), kproxy.Start(t, broker.Addr, `rules: [{fetch: {format: v2}}]`)

	for proxy, want := range map[*kproxy.Proxy][]batch.Format{asItIs: {batch.V0, batch.V1}, upgrading: {batch.V2}} {
		log := kafka.Dial(t, proxy.Addr).ReadLog(6, p.Partition)
		wantRecords(t, fmt.Sprint("fetched as ", want), batch.Records(log), records)
		var formats []batch.Format
		for _, b := range log {
			formats = append(formats, b.Format)
		}
		slices.Sort(formats)
		wantEqual(t, "formats", fmt.Sprint(slices.Compact(formats)), fmt.Sprint(want))
	}

	forEach(t, mainClients, func(t *testing.T, c client.Client) {
		for what, proxy := range map[string]*kproxy.Proxy{"with no rule": asItIs, "upgraded": upgrading} {
			wantRecords(t, what, c.Consume(t, client.Config{Bootstrap: proxy.Addr, Topic: p.Topic()}, len(records)), records)
		}
	})
}

// Fetch v2 cuts such a message short, where current clients count on getting it whole.
func TestMessageAboveThePartitionLimitComesWholeFromAnOldBroker(t *testing.T) {
	t.Parallel()
	onOldBrokers(t, func(t *testing.T, broker *kafka.OldBroker) {
		p, records := broker.NewPartition(t), batch.V1.Keep(batch.Sample(3))
		records[1].Value = bytes.Repeat([]byte("large "), 250_000)
		p.Append(t, batch.None, records)
		wantEqual(t, "whole messages in a bare Fetch v2", len(broker.Dial(t).Fetch(kafka.FetchRequest(2, p.Partition, 1))), 0)

		config := client.Config{Bootstrap: kproxy.Start(t, broker.Addr, "").Addr, Topic: p.Topic()}
		for _, c := range mainClients {
			wantRecords(t, c.Name, c.Consume(t, config, len(records)), records)
		}
	})
}

func TestListOffsetsFindsBothEndsButNoTimeOnKafka0100(t *testing.T) {
	t.Parallel()
	broker := kafka0100(t)
	p := broker.NewPartition(t)
	records := fillOld(t, p)
	conn := kafka.Dial(t, kproxy.Start(t, broker.Addr, "").Addr)

	for version := int16(1); version <= 2; version++ {
		list := func(timestamp int64) kmsg.ListOffsetsResponseTopicPartition {
			return kafka.Do[*kmsg.ListOffsetsResponse](conn, kafka.ListOffsetsRequest(version, p.Partition, timestamp)).Topics[0].Partitions[0]
		}
		for timestamp, want := range map[int64]int64{kafka.EarliestOffset: 0, kafka.LatestOffset: int64(len(records))} {
			got := list(timestamp)
			kafka.MustSucceed(t, "ListOffsets", got.ErrorCode)
			wantEqual(t, fmt.Sprint("offset at time ", timestamp), got.Offset, want)
		}
		wantEqual(t, "error for a time", list(records[0].Timestamp).ErrorCode, kerr.UnsupportedForMessageFormat.Code)
	}
}
