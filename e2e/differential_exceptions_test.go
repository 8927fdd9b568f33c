//go:build e2e

package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/suite"
)

// This file lists where kproxy is known to differ from Kafka. Both sides
// are pinned, so an entry that stops being true fails.

type outcomes struct{ on39, proxied string }

var badSetDifferences = map[string]outcomes{
	// Kafka 3.9 acknowledges these, and drops the cut message in silence.
	"cut tail":              {"error 0, 2 records stored", "error 87, 0 records stored"},
	"cut tail in a wrapper": {"error 0, 2 records stored", "error 87, 0 records stored"},
	"cut wrapper":           {"error 0, 0 records stored", "error 87, 0 records stored"},
	// There, the decompressor's exception escapes.
	"wrapper that is not gzip": {"error -1, 0 records stored", "error 87, 0 records stored"},
}

// noteMessages notes the offsets that a Fetch delivers, and any bytes after them.
func (x *play) noteMessages(p *kafka.Partition, version int16, offset int64, limit int32) {
	x.t.Helper()
	req := fetchEach(version, []*kafka.Partition{p}, []int64{offset}, limit)
	req.MaxWaitMillis = 0
	answer := kafka.Do[*kmsg.FetchResponse](x.conn, req).Topics[0].Partitions[0]
	batches, err := batch.Parse(answer.RecordBatches)
	if err != nil {
		x.t.Fatal(err)
	}
	var offsets []int64
	for _, r := range batch.Records(batches) {
		offsets = append(offsets, r.Offset)
	}
	x.note("error %d, offsets %v, padded %t", answer.ErrorCode, offsets, len(answer.RecordBatches) > batch.Size(batches))
}

var knownDifferences = map[string]struct {
	script script
	outcomes
}{
	// Faults of Kafka's own conversion.
	"padding for a lone marker tells old consumers that their limit is too small": {func(t *testing.T, x *play) {
		p := x.partition()
		p.Commit(t)
		x.noteMessages(p, 3, 0, 1<<20)
	}, outcomes{"error 0, offsets [], padded true", "error 0, offsets [], padded false"}},

	"a compacted tail gives only stale messages": {func(t *testing.T, x *play) {
		p := x.topic(compactingTopic)[0]
		compact(t, x.cluster, p, batch.Gzip, x.start, []int{1, 0}, []int{0})
		x.noteMessages(p, 3, 1, 1)
	}, outcomes{"error 0, offsets [0], padded true", "error 0, offsets [2], padded false"}},

	"a batch above the limit stalls the consumer with no error": {func(t *testing.T, x *play) {
		p := x.partition()
		p.Append(t, batch.New(batch.V2, batch.None, []batch.Record{{Timestamp: x.start.UnixMilli(), Value: make([]byte, 2000)}}))
		x.noteMessages(p, 2, 0, 1000)
	}, outcomes{"error 0, offsets [], padded false", "error 0, offsets [0], padded false"}},

	"conversion passes the hard limit": {func(t *testing.T, x *play) {
		const limit = 1500
		p := x.partition()
		p.Append(t, batch.New(batch.V2, batch.None, tinyRecords(100)))
		x.note("within the limit: %t", len(fetchOne(x.conn, 2, p, 0, limit).RecordBatches) <= limit)
	}, outcomes{"within the limit: false", "within the limit: true"}},

	"a batch after markers is sent twice": {func(t *testing.T, x *play) {
		p := x.partition()
		p.Commit(t)
		p.Commit(t)
		p.Append(t, batch.New(batch.V2, batch.None, tinyRecords(1)))
		x.noteMessages(p, 3, 0, 1<<20)
	}, outcomes{"error 0, offsets [2 2], padded true", "error 0, offsets [2], padded false"}},

	"zstd is refused": {func(t *testing.T, x *play) {
		p := x.topic(kafka.TopicSpec{Settings: map[string]string{"compression.type": "zstd"}})[0]
		p.Append(t, batch.New(batch.V2, batch.Zstd, x.records(2)))
		x.noteMessages(p, 0, 0, 1<<20)
	}, outcomes{"error 76, offsets [], padded false", "error 0, offsets [0 1], padded false"}},

	"a wrapper holds records from before the fetch offset": {func(t *testing.T, x *play) {
		p := x.partition()
		p.Append(t, batch.New(batch.V2, batch.Gzip, x.records(3)))
		x.note("from %d", x.conn.Fetch(kafka.FetchRequest(3, p, 1))[0].Records[0].Offset)
	}, outcomes{"from 0", "from 1"}},

	"no lz4 frame in format v0 suits every client": {func(t *testing.T, x *play) {
		p := x.partition()
		fill(t, p, batch.LZ4)
		x.note("%v", x.conn.Fetch(kafka.FetchRequest(0, p, 0))[0].Codec)
	}, outcomes{"lz4", "gzip"}},

	// What KRaft broke, and kproxy mends.
	"offsets in v0 need ZooKeeper": {func(t *testing.T, x *play) {
		p, group := x.partition(), x.cluster.NewGroup(t)
		x.note("commit %d", commitOffset(x.conn, 0, group, p, storedOffset{offset: 7}))
		x.note("fetch %d", kafka.Do[*kmsg.OffsetFetchResponse](x.conn, kafka.OffsetFetchRequest(0, group, p)).Topics[0].Partitions[0].ErrorCode)
	}, outcomes{"commit 35; fetch 35", "commit 0; fetch 0"}},

	"DescribeConfigs v0 marks no default": {func(_ *testing.T, x *play) {
		resp := kafka.Do[*kmsg.DescribeConfigsResponse](x.conn, describeConfigsRequest(0, x.partition().Topic, "cleanup.policy"))
		x.note("default %t", resp.Resources[0].Configs[0].IsDefault)
	}, outcomes{"default false", "default true"}},

	// What Kafka 4 cannot be asked.
	"ListOffsets v0 lists the starts of segments": {func(t *testing.T, x *play) {
		p := x.partition()
		p.Append(t, batch.New(batch.V2, batch.None, x.records(10)))
		several := kafka.ListOffsetsRequest(0, p, kafka.LatestOffset)
		several.Topics[0].Partitions[0].MaxNumOffsets = 5
		x.note("several %v", listOffsets(x.conn, several).OldStyleOffsets)
		x.note("before the first %v", listOffsets(x.conn, kafka.ListOffsetsRequest(0, p, 1)).OldStyleOffsets)
		x.note("after the last %v", listOffsets(x.conn, kafka.ListOffsetsRequest(0, p, 1<<60)).OldStyleOffsets)
		several.Topics[0].Partitions = append(several.Topics[0].Partitions, several.Topics[0].Partitions...)
		x.note("named twice, error %d", listOffsets(x.conn, several).ErrorCode)
	}, outcomes{
		"several [10 0]; before the first []; after the last [10]; named twice, error 0",
		"several [10]; before the first [0]; after the last []; named twice, error 42",
	}},

	"only a broker may claim an append time": {func(_ *testing.T, x *play) {
		b := batch.New(batch.V1, batch.Gzip, x.records(2))
		b.Flags = batch.LogAppendTime
		x.note("error %d", x.conn.Produce(2, x.topic(appendTimeTopic)[0], b.Encode()).ErrorCode)
	}, outcomes{"error 32", "error 0"}},

	"Kafka 4 refuses a tiny segment.bytes": {func(_ *testing.T, x *play) {
		for _, size := range []string{"1048575", "1048576"} {
			topic := kmsg.CreateTopicsRequestTopic{Topic: x.name(), NumPartitions: 1, ReplicationFactor: 1}
			topic.Configs = []kmsg.CreateTopicsRequestTopicConfig{{Name: "segment.bytes", Value: &size}}
			req := &kmsg.CreateTopicsRequest{TimeoutMillis: int32(suite.Patience.Milliseconds()), Topics: []kmsg.CreateTopicsRequestTopic{topic}}
			x.note("error %d", kafka.Do[*kmsg.CreateTopicsResponse](x.conn, req).Topics[0].ErrorCode)
		}
	}, outcomes{"error 0; error 0", "error 40; error 0"}},

	"Kafka 4 by default refuses a clock that runs ahead": {func(_ *testing.T, x *play) {
		records := batch.Random(x.rng, 1, x.start.AddDate(0, 0, 1))
		x.note("error %d", x.conn.Produce(2, x.partition(), batch.New(batch.V1, batch.None, records).Encode()).ErrorCode)
	}, outcomes{"error 0", "error 32"}},
}

func TestKnownDifferencesFromKafka39(t *testing.T) {
	t.Parallel()
	for name, d := range knownDifferences {
		t.Run(name, func(t *testing.T) {
			on39, proxied := playTwice(t, d.script)
			wantEqual(t, "outcomes", outcomes{strings.Join(on39, "; "), strings.Join(proxied, "; ")}, d.outcomes)
		})
	}
}

// oddityDifferences has the error codes of the oddities that differ in Produce v0-2.
var oddityDifferences = map[string]struct{ on39, proxied int16 }{
	// Kafka refuses that only in a batch that it has to build.
	"a time before 1970": {-1, 0},
}

// These are all the ways in which a produce rule may change a broker's answer.
func TestKnownDifferencesThatAProduceRuleMakes(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	direct, proxied := kafka.Dial(t, cluster.Addr()), kafka.Dial(t, kproxy.Start(t, cluster.Addr(), `rules: [{produce: {codec: zstd}}]`).Addr)
	set := batch.New(batch.V2, batch.None, []batch.Record{{Timestamp: time.Now().UnixMilli(), Value: make([]byte, 5000)}}).Encode()
	for setting, want := range map[string][2]int16{
		"max.message.bytes":              {kerr.MessageTooLarge.Code, 0},
		"max.decompressed.message.bytes": {0, kerr.InvalidRecord.Code},
	} {
		p := cluster.CreateTopic(t, kafka.TopicSpec{Settings: map[string]string{setting: "2000"}})[0]
		wantEqual(t, "errors over "+setting+", directly and under a rule", [2]int16{direct.Produce(9, p, set).ErrorCode, proxied.Produce(9, p, set).ErrorCode}, want)
	}
}
