//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/client"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
)

// formatFor returns the newest format that a Produce or Fetch version can carry.
func formatFor(api kmsg.Key, version int16) batch.Format {
	switch {
	case version < 2:
		return batch.V0
	case version == 2, version == 3 && api == kmsg.Fetch:
		return batch.V1
	default:
		return batch.V2
	}
}

func TestKcatPinnedToKafka09WorksOnlyThroughKproxy(t *testing.T) {
	t.Parallel()
	const release = "0.9.0.1"
	cluster := oneBroker(t)
	proxy := kproxy.Start(t, cluster.Addr(), "")
	p := cluster.NewPartition(t)
	produce := []string{"-P", "-t", p.Topic, "-p", "0", "-K", "="}
	consume := []string{"-C", "-t", p.Topic, "-p", "0", "-o", "beginning", "-e", "-X", "check.crcs=true", "-f", `%o %k=%s\n`}

	_, err := client.OldKcat(t, release, cluster.Addr(), "key=value\n", append(produce, "-X", "retries=0")...)
	wantErrorAbout(t, "producing to the bare broker", err, "Disconnected")
	wantRecords(t, "stored by the bare broker", batch.Records(p.Stored(t)), nil)

	var output strings.Builder
	for _, codec := range batch.LegacyCodecs {
		before := p.Stored(t)
		var input strings.Builder
		var records []batch.Record
		for i := range 50 {
			offset := len(batch.Records(before)) + i
			key, value := fmt.Sprint("key", offset), strings.Repeat(codec.String()+" ", 100)
			fmt.Fprintf(&input, "%s=%s\n", key, value)
			fmt.Fprintf(&output, "%d %s=%s\n", offset, key, value)
			records = append(records, batch.Record{Offset: int64(offset), Timestamp: batch.NoTimestamp, Key: []byte(key), Value: []byte(value)})
		}
		if _, err := client.OldKcat(t, release, proxy.Addr, input.String(), append(produce, "-z", codec.String())...); err != nil {
			t.Fatal(err)
		}
		wantBatches(t, "stored", p.Stored(t)[len(before):], batch.V2, codec, records)
	}

	got, err := client.OldKcat(t, release, proxy.Addr, "", consume...)
	if err != nil {
		t.Fatal(err)
	}
	wantEqual(t, "consumed", got, output.String())
}

func TestOldProduceIsStoredAsOneV2Batch(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	proxy := kproxy.Start(t, cluster.Addr(), "")
	for version := range int16(3) {
		format := formatFor(kmsg.Produce, version)
		for _, codec := range batch.LegacyCodecs {
			t.Run(fmt.Sprintf("Produce v%d %v", version, codec), func(t *testing.T) {
				p := cluster.NewPartition(t)
				end := int64(len(fill(t, p, batch.None)))
				records := batch.Sample(100)

				// A new connection: such clients send no ApiVersions first.
				offset := kafka.Dial(t, proxy.Addr).MustProduce(version, p, batch.New(format, codec, records).Encode())
				wantEqual(t, "base offset", offset, end)
				stored := p.Stored(t)[1:]
				wantEqual(t, "batches", len(stored), 1)
				wantBatches(t, "stored", stored, batch.V2, codec, format.Keep(batch.At(end, records)))
			})
		}
	}
}

func TestOldFetchGetsTheFormatOfItsVersion(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	conn := kafka.Dial(t, kproxy.Start(t, cluster.Addr(), "").Addr)
	for _, stored := range batch.LegacyCodecs {
		p := cluster.NewPartition(t)
		records := fill(t, p, stored, stored)
		for version := range int16(4) {
			format, codec := formatFor(kmsg.Fetch, version), stored
			if format == batch.V0 && codec == batch.LZ4 {
				codec = batch.Gzip // Clients disagree on lz4's checksum in this format.
			}
			wantBatches(t, fmt.Sprintf("Fetch v%d of %v", version, stored), conn.ReadLog(version, p), format, codec, format.Keep(records))
		}
	}
}

func TestOldListOffsetsFindsBothEndsOfTheLog(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	p := cluster.NewPartition(t)
	end := int64(len(fill(t, p, batch.None)))
	conn := kafka.Dial(t, kproxy.Start(t, cluster.Addr(), "").Addr)

	for timestamp, want := range map[int64]int64{kafka.EarliestOffset: 0, kafka.LatestOffset: end} {
		got := kafka.Do[*kmsg.ListOffsetsResponse](conn, kafka.ListOffsetsRequest(0, p, timestamp)).Topics[0].Partitions[0]
		if got.ErrorCode != 0 || !slices.Equal(got.OldStyleOffsets, []int64{want}) {
			t.Errorf("offsets at time %d: got %+v, want [%d]", timestamp, got, want)
		}
	}
}

func TestVersionsThatKafkaRefusesAreAdvertisedAndWork(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	p := cluster.NewPartition(t)
	proxy := kproxy.Start(t, cluster.Addr(), "")
	oldProduce := batch.New(batch.V0, batch.None, batch.Sample(1)).Encode()

	// Kafka 4 advertises Produce v0 for librdkafka's sake, yet hangs up on it.
	direct := kafka.Dial(t, cluster.Addr())
	wantEqual(t, "the broker's lowest Produce", minVersions(direct)[kmsg.Produce], 0)
	direct.Send(kafka.ProduceRequest(0, p, oldProduce))
	direct.AwaitClose()

	conn := kafka.Dial(t, proxy.Addr)
	lowest := minVersions(conn)
	for _, api := range []kmsg.Key{kmsg.Produce, kmsg.Fetch, kmsg.ListOffsets, kmsg.JoinGroup} {
		if version, ok := lowest[api]; !ok || version != 0 {
			t.Errorf("%s is not advertised from v0: %v", api.Name(), lowest)
		}
	}
	conn.MustProduce(0, p, oldProduce)
	for version := range int16(2) {
		joined := kafka.Do[*kmsg.JoinGroupResponse](conn, joinGroupRequest(version, cluster.NewGroup(t)))
		kafka.MustSucceed(t, fmt.Sprint("JoinGroup v", version), joined.ErrorCode)
	}
}

func TestLibrdkafkaStillCompresses(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	proxy := kproxy.Start(t, cluster.Addr(), "")
	for _, codec := range batch.Codecs {
		p, records := cluster.NewPartition(t), batch.Sample(20)
		client.Librdkafka.Produce(t, client.Config{Bootstrap: proxy.Addr, Topic: p.Topic, Codec: codec}, records)
		wantBatches(t, "stored", p.Stored(t), batch.V2, codec, records)
	}
}

func minVersions(conn *kafka.Conn) map[kmsg.Key]int16 {
	lowest := map[kmsg.Key]int16{}
	for _, api := range kafka.Do[*kmsg.ApiVersionsResponse](conn, kmsg.NewPtrApiVersionsRequest()).ApiKeys {
		lowest[kmsg.Key(api.ApiKey)] = api.MinVersion
	}
	return lowest
}

func joinGroupRequest(version int16, group string) *kmsg.JoinGroupRequest {
	req := kmsg.NewPtrJoinGroupRequest()
	req.Version, req.Group, req.ProtocolType = version, group, "test"
	req.SessionTimeoutMillis, req.RebalanceTimeoutMillis = 30_000, 30_000
	req.Protocols = []kmsg.JoinGroupRequestProtocol{{Name: "any", Metadata: []byte{}}}
	return req
}
