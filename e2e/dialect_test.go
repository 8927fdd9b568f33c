//go:build e2e

package e2e

import (
	"fmt"
	"testing"

	"github.com/klauspost/compress/snappy"
	"github.com/pierrec/lz4/v4"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/client"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
)

func TestEveryDialectOfSnappyAndLZ4IsRead(t *testing.T) {
	t.Parallel()
	rawSnappy := func(raw []byte) []byte { return snappy.Encode(nil, raw) }
	lz4With := func(options ...lz4.Option) func([]byte) []byte {
		return func(raw []byte) []byte {
			return batch.LZ4Frame(raw, append(options, lz4.SizeOption(uint64(len(raw))))...)
		}
	}
	tiny, small, large := batch.Sample(2)[1:], batch.Sample(10), batch.Sample(500)
	tiny[0].Value = []byte("x")

	cluster := oneBroker(t)
	proxy := kproxy.Start(t, cluster.Addr(), `rules: [{produce: {codec: none}}]`)
	for _, dialect := range []struct {
		name     string
		codec    batch.Codec
		compress func([]byte) []byte
		records  []batch.Record
	}{
		{"raw snappy shorter than a xerial header", batch.Snappy, rawSnappy, tiny},
		{"raw snappy", batch.Snappy, rawSnappy, large},
		{"xerial in one chunk", batch.Snappy, batch.Snappy.Compress, small},
		{"xerial in many chunks", batch.Snappy, batch.Snappy.Compress, large},
		{"lz4 with size and content checksum", batch.LZ4, lz4With(lz4.ChecksumOption(true)), large},
		{"lz4 with size and block checksums", batch.LZ4, lz4With(lz4.BlockChecksumOption(true), lz4.BlockSizeOption(lz4.Block64Kb)), large},
	} {
		t.Run(dialect.name, func(t *testing.T) {
			p := cluster.NewPartition(t)
			sent := batch.New(batch.V2, dialect.codec, dialect.records)
			kafka.Dial(t, proxy.Addr).MustProduce(9, p, sent.EncodeWith(dialect.compress))
			wantBatches(t, "stored", p.Stored(t), batch.V2, batch.None, sent.Records)
		})
	}
}

func TestEveryClientReadsWhatKproxyCompressed(t *testing.T) {
	t.Parallel()
	clients := append([]client.Client{client.Sarama, client.KafkaPython}, mainClients...)
	forEach(t, clients, func(t *testing.T, c client.Client) {
		cluster := oneBroker(t)
		p := cluster.NewPartition(t)
		var sent []batch.Record
		for _, codec := range []batch.Codec{batch.Gzip, batch.Snappy, batch.LZ4, batch.Zstd} {
			conn := kafka.Dial(t, kproxy.Start(t, cluster.Addr(), fmt.Sprintf(`rules: [{produce: {codec: %v}}]`, codec)).Addr)
			for _, count := range []int{1, 400} { // one block, and several
				records := batch.Sample(count)
				offset := conn.MustProduce(9, p, batch.New(batch.V2, batch.None, records).Encode())
				sent = append(sent, batch.At(offset, records)...)
				stored := p.Stored(t)
				wantEqual(t, "stored codec", stored[len(stored)-1].Codec, codec)
			}
		}
		wantRecords(t, "consumed", c.Consume(t, client.Config{Bootstrap: cluster.Addr(), Topic: p.Topic}, len(sent)), sent)
	})
}

func TestWhatSaramaAndKafkaPythonCompressedIsRead(t *testing.T) {
	t.Parallel()
	forEach(t, []client.Client{client.Sarama, client.KafkaPython}, func(t *testing.T, c client.Client) {
		cluster := oneBroker(t)
		proxy := kproxy.Start(t, cluster.Addr(), `rules: [{produce: {codec: none}}]`)
		for _, codec := range batch.Codecs {
			p, records := cluster.NewPartition(t), batch.Sample(100)
			c.Produce(t, client.Config{Bootstrap: proxy.Addr, Topic: p.Topic, Codec: codec}, records)
			proxy.AwaitAtLeast(t, "kproxy_batches_total direction=produce peer=client codec="+codec.String(), 1)
			wantBatches(t, codec.String(), p.Stored(t), batch.V2, batch.None, records)
		}
	})
}

func TestLargeBatchBecomesIndependentLZ4Blocks(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	p := cluster.NewPartition(t)
	proxy := kproxy.Start(t, cluster.Addr(), `rules: [{produce: {codec: lz4}}]`)

	records := batch.Sample(2600) // 1 MiB
	kafka.Dial(t, proxy.Addr).MustProduce(9, p, batch.New(batch.V2, batch.None, records).Encode())

	stored := p.Stored(t)
	wantBatches(t, "stored", stored, batch.V2, batch.LZ4, records)
	independent64KiBBlocksAndNoChecksum := [2]byte{0x60, 0x40}
	wantEqual(t, "frame descriptor", [2]byte(stored[0].Payload[4:]), independent64KiBBlocksAndNoChecksum)
}
