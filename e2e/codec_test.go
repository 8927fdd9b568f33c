//go:build e2e

package e2e

import (
	"bytes"
	"fmt"
	"testing"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/client"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
)

func TestProducedCodecIsStoredAsAnyOther(t *testing.T) {
	t.Parallel()
	forEach(t, mainClients, func(t *testing.T, c client.Client) {
		cluster := oneBroker(t)
		for _, to := range batch.Codecs {
			proxy := kproxy.Start(t, cluster.Addr(), fmt.Sprintf(`rules: [{produce: {codec: %v}}]`, to))
			p := cluster.NewPartition(t)
			var sent []batch.Record
			for _, from := range batch.Codecs {
				records := batch.Sample(100)
				c.Produce(t, client.Config{Bootstrap: proxy.Addr, Topic: p.Topic, Codec: from}, records)
				sent = append(sent, records...)
				// Clients fall back to no compression in silence.
				proxy.AwaitAtLeast(t, "kproxy_batches_total direction=produce peer=client codec="+from.String(), 1)
				wantBatches(t, fmt.Sprintf("%v stored as %v", from, to), p.Stored(t), batch.V2, to, batch.At(0, sent))
			}
		}
	})
}

func TestStoredCodecIsConsumedAsAnyOther(t *testing.T) {
	t.Parallel()
	forEach(t, mainClients, func(t *testing.T, c client.Client) {
		cluster := oneBroker(t)
		p := cluster.NewPartition(t)
		var sent []batch.Record
		for _, from := range batch.Codecs {
			records := batch.Sample(100)
			c.Produce(t, client.Config{Bootstrap: cluster.Addr(), Topic: p.Topic, Codec: from}, records)
			sent = batch.At(0, append(sent, records...))
		}
		for _, to := range batch.Codecs {
			proxy := kproxy.Start(t, cluster.Addr(), fmt.Sprintf(`rules: [{fetch: {codec: %v}}]`, to))
			got := c.Consume(t, client.Config{Bootstrap: proxy.Addr, Topic: p.Topic}, len(sent))
			wantRecords(t, "consumed as "+to.String(), got, sent)

			proxy.AwaitAtLeast(t, "kproxy_batches_total direction=fetch peer=client codec="+to.String(), len(p.Stored(t)))
			for _, from := range batch.Codecs {
				proxy.AwaitAtLeast(t, "kproxy_batches_total direction=fetch peer=broker codec="+from.String(), 1)
			}
			wantBatches(t, "fetched", kafka.Dial(t, proxy.Addr).ReadLog(12, p), batch.V2, to, sent)
		}
	})
}

func TestBatchesPassUntouchedWithoutARewrite(t *testing.T) {
	t.Parallel()
	for name, yaml := range map[string]string{
		"no rules":         "",
		"rewrite disabled": "rewrite: {enabled: false}\n" + recompressing,
		"other topics":     `rules: [{topics: ["other-*"], produce: {codec: zstd}, fetch: {codec: lz4}}]`,
		"other clients":    `rules: [{client_ids: ["other-*"], produce: {codec: zstd}, fetch: {codec: lz4}}]`,
	} {
		t.Run(name, func(t *testing.T) {
			cluster := oneBroker(t)
			p := cluster.NewPartition(t)
			conn := kafka.Dial(t, kproxy.Start(t, cluster.Addr(), yaml).Addr)
			for i, codec := range batch.Codecs {
				sent := batch.New(batch.V2, codec, batch.Sample(10)).Encode()
				conn.MustProduce(13, p, sent)
				if !bytes.Equal(p.Stored(t)[i].Payload, sent[batch.V2HeaderSize:]) {
					t.Fatalf("the %v batch was not stored as it was sent", codec)
				}
			}
			wantUntouched(t, "fetched", conn.ReadLog(17, p), p.Stored(t))
		})
	}
}

func TestZstdIsKeptFromFetchVersionsThatPredateIt(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	p := cluster.CreateTopic(t, kafka.TopicSpec{Settings: map[string]string{"compression.type": "zstd"}})[0]
	records := fill(t, p, batch.None, batch.Zstd)
	conn := kafka.Dial(t, kproxy.Start(t, cluster.Addr(), "").Addr)

	for _, want := range []struct {
		version int16
		format  batch.Format
		codec   batch.Codec
	}{
		{0, batch.V0, batch.Gzip},
		{3, batch.V1, batch.Gzip},
		{4, batch.V2, batch.Gzip},
		{9, batch.V2, batch.Gzip},
		{10, batch.V2, batch.Zstd},
	} {
		got := conn.ReadLog(want.version, p)
		wantBatches(t, fmt.Sprint("Fetch v", want.version), got, want.format, want.codec, want.format.Keep(records))
	}
}

func TestZstdRuleAppliesToProduceVersionsThatPredateIt(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	p := cluster.NewPartition(t)
	conn := kafka.Dial(t, kproxy.Start(t, cluster.Addr(), recompressing).Addr)
	for version := int16(3); version < 7; version++ {
		records := batch.Sample(10)
		offset := conn.MustProduce(version, p, batch.New(batch.V2, batch.Gzip, records).Encode())
		wantBatches(t, fmt.Sprint("Produce v", version), p.Stored(t)[version-3:], batch.V2, batch.Zstd, batch.At(offset, records))
	}
}

func TestConsumerWithOnlyGzipReadsEveryCodec(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	p := cluster.NewPartition(t)
	records := fill(t, p, batch.Codecs...)
	proxy := kproxy.Start(t, cluster.Addr(), `rules: [{client_ids: ["web-*"], fetch: {codec: gzip, accept: [none, gzip]}}]`)

	unmatched := client.KafkaJS.Consumer(t, client.Config{Bootstrap: proxy.Addr, Topic: p.Topic, Group: cluster.NewGroup(t)})
	wantErrorAbout(t, "KafkaJS without the rule", unmatched.AwaitError(), "Snappy compression not implemented")

	matched := client.Config{Bootstrap: proxy.Addr, Topic: p.Topic, Group: cluster.NewGroup(t), ClientID: "web-shop"}
	wantRecords(t, "KafkaJS with the rule", client.KafkaJS.Consume(t, matched, len(records)), records)
	wantUntouched(t, "another client", kafka.Dial(t, proxy.Addr).ReadLog(11, p), p.Stored(t))
}

func TestBatchThatWouldOutgrowTheLimitIsStoredAsItCame(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	p := cluster.NewPartition(t)
	proxy := kproxy.Start(t, cluster.Addr(), `rules: [{produce: {codec: none}}]`)
	conn := kafka.Dial(t, proxy.Addr)

	// Some 200 KiB as gzip, but 5 MiB uncompressed, where the topic takes 1 MiB.
	large, next := batch.New(batch.V2, batch.Gzip, batch.Sample(13_000)), batch.New(batch.V2, batch.Gzip, batch.Sample(10))
	large.Producer = cluster.NewProducer(t)
	next.Producer = large.Producer
	next.Producer.Sequence = int32(len(large.Records))
	conn.MustProduce(9, p, large.Encode())
	conn.MustProduce(9, p, next.Encode())

	stored := p.Stored(t)
	wantBatches(t, "the large batch", stored[:1], batch.V2, batch.Gzip, large.Records)
	wantBatches(t, "the next in sequence", stored[1:], batch.V2, batch.None, batch.At(large.LastOffset+1, next.Records))
	proxy.AwaitMetric(t, "kproxy_rewrite_skipped_total direction=produce", 1)
}
