//go:build e2e

package e2e

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
)

const logsOnly = `rules: [{topics: ["logs-*"], produce: {codec: zstd}, fetch: {codec: snappy}}]`

func TestTopicRulesApplyToTopicIDsThatKproxyHasNotSeen(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	// A kproxy for each direction, so that neither learns an id from the other.
	producer := kafka.Dial(t, kproxy.Start(t, cluster.Addr(), logsOnly).Addr)
	consumer := kafka.Dial(t, kproxy.Start(t, cluster.Addr(), logsOnly).Addr)

	for _, want := range []struct {
		prefix          string
		stored, fetched batch.Codec
	}{
		{"logs", batch.Zstd, batch.Snappy},
		{"orders", batch.Gzip, batch.Gzip},
	} {
		p, records := cluster.CreateTopic(t, kafka.TopicSpec{Prefix: want.prefix})[0], batch.Sample(10)
		producer.MustProduce(13, p, batch.New(batch.V2, batch.Gzip, records).Encode())
		wantBatches(t, p.Topic+" stored", p.Stored(t), batch.V2, want.stored, records)
		wantBatches(t, p.Topic+" fetched", consumer.ReadLog(13, p), batch.V2, want.fetched, records)
	}
}

func TestTopicRulesApplyToPartitionsThatAnIncrementalFetchOmits(t *testing.T) {
	t.Parallel()
	for name, version := range map[string]int16{"by name": 12, "by id": 17} {
		t.Run(name, func(t *testing.T) {
			cluster := oneBroker(t)
			proxy := kproxy.Start(t, cluster.Addr(), logsOnly)
			logs, orders := cluster.CreateTopic(t, kafka.TopicSpec{Prefix: "logs"})[0], cluster.NewPartition(t)

			req := kafka.FetchRequest(version, logs, 0)
			req.Topics = append(req.Topics, kafka.FetchRequest(version, orders, 0).Topics...)
			req.SessionEpoch = 0
			req.SessionID = kafka.Do[*kmsg.FetchResponse](kafka.Dial(t, proxy.Addr), req).SessionID
			if req.SessionID == 0 {
				t.Fatal("no session was opened")
			}

			// A session belongs to the broker, so it goes on over another connection.
			conn := kafka.Dial(t, proxy.Addr)
			req.Topics, req.SessionEpoch = nil, 1
			records := fill(t, logs, batch.Gzip)
			wantBatches(t, "logs", conn.Fetch(req), batch.V2, batch.Snappy, records)

			req.Topics, req.SessionEpoch = kafka.FetchRequest(version, logs, int64(len(records))).Topics, 2
			records = fill(t, orders, batch.Gzip)
			wantBatches(t, "orders", conn.Fetch(req), batch.V2, batch.Gzip, records)
		})
	}
}
