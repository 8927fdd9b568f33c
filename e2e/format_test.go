//go:build e2e

package e2e

import (
	"fmt"
	"testing"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/client"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
)

func TestFormatRuleDowngradesAFetch(t *testing.T) {
	t.Parallel()
	for _, format := range []batch.Format{batch.V0, batch.V1} {
		t.Run(format.String(), func(t *testing.T) {
			cluster := oneBroker(t)
			p := cluster.NewPartition(t)
			records := fill(t, p, batch.Codecs...)
			want := format.Keep(records)
			proxy := kproxy.Start(t, cluster.Addr(), fmt.Sprintf(`rules: [{fetch: {format: %v, codec: snappy}}]`, format))

			wantBatches(t, "Fetch v11", kafka.Dial(t, proxy.Addr).ReadLog(11, p), format, batch.Snappy, want)
			proxy.AwaitMetric(t, "kproxy_conversion_losses_total direction=fetch what=headers", countWithHeaders(records))

			// Both fetch below v12.
			forEach(t, []client.Client{client.Librdkafka, client.KafkaPython}, func(t *testing.T, c client.Client) {
				wantRecords(t, "consumed", c.Consume(t, client.Config{Bootstrap: proxy.Addr, Topic: p.Topic}, len(want)), want)
			})
		})
	}
}

func countWithHeaders(records []batch.Record) int {
	count := 0
	for _, r := range records {
		if len(r.Headers) > 0 {
			count++
		}
	}
	return count
}

// An old format cannot mark a record as aborted, and Fetch v12 postdates it.
func TestFormatRuleSparesReadCommittedAndNewFetches(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	p := cluster.NewPartition(t)
	records := fill(t, p, batch.Gzip)
	conn := kafka.Dial(t, kproxy.Start(t, cluster.Addr(), `rules: [{fetch: {format: v1}}]`).Addr)

	req := kafka.FetchRequest(11, p, 0)
	wantBatches(t, "read_uncommitted", conn.Fetch(req), batch.V1, batch.Gzip, batch.V1.Keep(records))
	req.IsolationLevel = 1
	wantUntouched(t, "read_committed", conn.Fetch(req), p.Stored(t))
	wantUntouched(t, "Fetch v12", conn.ReadLog(12, p), p.Stored(t))
}

func TestFormatRuleNeverGivesAPeerWhatItCannotRead(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	p, records := cluster.NewPartition(t), batch.Sample(10)
	conn := kafka.Dial(t, kproxy.Start(t, cluster.Addr(), `rules: [{produce: {format: v1}, fetch: {format: v2}}]`).Addr)

	conn.MustProduce(9, p, batch.New(batch.V2, batch.Gzip, records).Encode())
	wantBatches(t, "stored on Kafka 4", p.Stored(t), batch.V2, batch.Gzip, records)
	wantBatches(t, "Fetch v3", conn.ReadLog(3, p), batch.V1, batch.Gzip, batch.V1.Keep(records))
}

func TestOldMessagesAreStoredAsZstdAndComeBackOld(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	p, records := cluster.NewPartition(t), batch.V0.Keep(batch.Sample(100))
	conn := kafka.Dial(t, kproxy.Start(t, cluster.Addr(), `rules: [{produce: {format: v2, codec: zstd}}]`).Addr)

	conn.MustProduce(0, p, batch.New(batch.V0, batch.Gzip, records).Encode())
	wantBatches(t, "stored", p.Stored(t), batch.V2, batch.Zstd, records)
	wantBatches(t, "Fetch v0", conn.ReadLog(0, p), batch.V0, batch.Gzip, records)
}
