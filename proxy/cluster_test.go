package proxy_test

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"kproxy/codec"
	"kproxy/internal/brokertest"
	"kproxy/proxy"
)

func TestAGroupConsumesWhatWasProducedWithoutGoingRoundTheProxy(t *testing.T) {
	t.Parallel()
	cluster, err := kfake.NewCluster(kfake.NumBrokers(3), kfake.SeedTopics(6, brokertest.Topic))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cluster.Close)
	r := startProxy(t, proxy.Options{Bootstrap: cluster.ListenAddrs(), Rules: []proxy.Rule{{
		Topics: []string{"ord*"}, Produce: new(to(codec.Zstd)), Fetch: &proxy.FetchRule{Target: to(codec.Gzip)},
	}}})
	client, err := kgo.NewClient(
		kgo.SeedBrokers(r.proxy.Addr().String()), kgo.DefaultProduceTopic(brokertest.Topic),
		kgo.ConsumeTopics(brokertest.Topic), kgo.ConsumerGroup("group"), kgo.FetchMaxWait(100*time.Millisecond),
		kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
			if slices.Contains(cluster.ListenAddrs(), address) {
				t.Errorf("the client dialled a broker, %s", address)
			}
			return new(net.Dialer).DialContext(ctx, network, address)
		}))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), brokertest.Patience)
	defer cancel()

	var records []*kgo.Record
	unseen := map[string]string{}
	for i := range 500 {
		key := fmt.Sprint("key-", i)
		unseen[key] = strings.Repeat(key, 50)
		records = append(records, kgo.KeyStringRecord(key, unseen[key]))
	}
	if err := client.ProduceSync(ctx, records...).FirstErr(); err != nil {
		t.Fatal(err)
	}
	for len(unseen) > 0 {
		fetches := client.PollFetches(ctx)
		equal(t, "error", fetches.Err(), nil)
		for _, record := range fetches.Records() {
			equal(t, "value", string(record.Value), unseen[string(record.Key)])
			equal(t, "codec", codec.Codec(record.Attrs.CompressionType()), codec.Gzip)
			delete(unseen, string(record.Key))
		}
	}
	equal(t, "series of codecs stored", len(r.series("batches_total", "direction=fetch", "peer=broker")), 1)
	equal(t, "of which zstd", len(r.series("batches_total", "direction=fetch", "peer=broker", "codec=zstd")), 1)
}
