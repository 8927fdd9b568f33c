//go:build e2e

package e2e

import (
	"testing"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/client"
	"kproxy/e2e/internal/kproxy"
)

// The write earns a throttle of some 35 s, and after 30 s the library would send it again.
func TestThrottledKafkaPythonWritesOneCopy(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	p, records := cluster.NewPartition(t), batch.V1.Keep(batch.Sample(1))
	records[0].Value = noise(900_000)
	proxy := kproxy.Start(t, cluster.Addr(), "")

	config := client.Config{Bootstrap: proxy.Addr, Topic: p.Topic, ClientID: cluster.NewThrottledClient(t, 20_000), Retries: 3}
	client.KafkaPythonAs010.Disposable(t).Produce(t, config, records)
	wantRecords(t, "stored", batch.Records(p.Stored(t)), records)
	proxy.AwaitMetric(t, "kproxy_requests_total api=Produce", 1)
}
