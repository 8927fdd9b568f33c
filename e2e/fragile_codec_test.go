//go:build e2e

package e2e

import (
	"testing"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/client"
	"kproxy/e2e/internal/kproxy"
)

func TestFragileConsumersReadEveryCodecAsAnyOther(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	p := cluster.NewPartition(t)
	for _, codec := range batch.Codecs {
		p.Append(t, sketch{codec, "rrrrr"}.batch(), sketch{codec, "rrrrr"}.batch())
	}
	records := batch.Records(p.Stored(t))
	forEachFetchRule(t, cluster, append([]string{"codec: none"}, compressingRules...), func(t *testing.T, proxy *kproxy.Proxy) {
		for _, c := range []client.Client{client.KafkaGo, client.Librdkafka150, client.PykafkaAs010} {
			wantConsumed(t, c.Name, c, client.Config{Bootstrap: proxy.Addr, Topic: p.Topic}, records)
		}
		wantRuleAtWork(t, proxy)
	})
}

func TestKafkaGoProducesWithEveryCodec(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	proxy := kproxy.Start(t, cluster.Addr(), recompressing)
	for _, codec := range batch.Codecs {
		p, records := cluster.NewPartition(t), batch.Sample(100)
		client.KafkaGo.Produce(t, client.Config{Bootstrap: proxy.Addr, Topic: p.Topic, Codec: codec}, records)
		proxy.AwaitAtLeast(t, "kproxy_batches_total direction=produce peer=client codec="+codec.String(), 1)
		wantBatches(t, "stored", p.Stored(t), batch.V2, batch.Zstd, records)
	}
}
