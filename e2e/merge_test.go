//go:build e2e

package e2e

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/client"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
)

const mergingAll = `rules: [{fetch: {codec: zstd, merge: all}}]`

// interleave writes one-record batches from a plain producer and from two whose
// transactions overlap. It returns how many records there are, and how many of
// them are committed.
func interleave(t *testing.T, cluster *kafka.Cluster, p *kafka.Partition) (all, committed int) {
	t.Helper()
	const run = 8
	var producers [2]client.Producer
	for i := range producers {
		producers[i] = client.Franz.Producer(t, client.Config{
			Bootstrap: cluster.Addr(), Topic: p.Topic, Codec: batch.Codec(i), Idempotent: true, TransactionalID: fmt.Sprint(p.Topic, i),
		})
	}
	plain := func() {
		for range run {
			p.Append(t, batch.New(batch.V2, batch.None, batch.Sample(1)))
		}
		all, committed = all+run, committed+run
	}
	for _, commits := range [][2]bool{{true, false}, {false, false}, {false, true}, {true, true}} {
		for _, producer := range producers {
			producer.Begin()
		}
		for _, producer := range append(producers[:], producers[:]...) {
			for _, r := range batch.Sample(run) {
				producer.Send([]batch.Record{r})
				producer.Flush()
			}
		}
		plain()
		for i, producer := range producers {
			if all += 2 * run; commits[i] {
				committed += 2 * run
				producer.Commit()
			} else {
				producer.Abort()
			}
		}
	}
	plain()
	return all, committed
}

func TestClientsSeeTheSameRecordsMergedAsDirect(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	p := cluster.NewPartition(t)
	all, committed := interleave(t, cluster, p)
	wantMerged := func(t *testing.T, proxy *kproxy.Proxy) {
		const batches = "kproxy_batches_total direction=fetch peer="
		proxy.AwaitAtLeast(t, batches+"broker", all)
		if in, out := proxy.Metric(t, batches+"broker"), proxy.Metric(t, batches+"client"); out > in/3 {
			t.Errorf("%v batches became %v", in, out)
		}
	}

	forEach(t, append([]client.Client{client.Sarama}, mainClients...), func(t *testing.T, c client.Client) {
		for readCommitted, n := range map[bool]int{false: all, true: committed} {
			config := client.Config{Bootstrap: cluster.Addr(), Topic: p.Topic, ReadCommitted: readCommitted}
			direct := c.Consume(t, config, n)
			wantEqual(t, "records read directly", len(direct), n)
			proxy := kproxy.Start(t, cluster.Addr(), mergingAll)
			config.Bootstrap = proxy.Addr
			wantRecords(t, fmt.Sprint("read_committed: ", readCommitted), c.Consume(t, config, n), direct)
			wantMerged(t, proxy)
		}
	})
	t.Run("share", func(t *testing.T) {
		t.Parallel()
		forEach(t, []client.Client{client.Franz, client.Java}, func(t *testing.T, c client.Client) {
			proxy := kproxy.Start(t, cluster.Addr(), mergingAll)
			config := client.Config{Bootstrap: proxy.Addr, Topic: p.Topic, Group: cluster.NewShareGroup(t), GroupProtocol: client.Share}
			wantRecords(t, "shared", c.Consume(t, config, all), batch.Records(p.Stored(t)))
			wantMerged(t, proxy)
		})
	})
	t.Run("old formats", func(t *testing.T) {
		t.Parallel()
		conn := kafka.Dial(t, kproxy.Start(t, cluster.Addr(), mergingAll).Addr)
		for version, format := range map[int16]batch.Format{0: batch.V0, 3: batch.V1} {
			got := conn.Fetch(kafka.FetchRequest(version, p, 3))
			if wantBatches(t, "fetched", got, format, batch.Gzip, format.Keep(batch.Records(p.Stored(t))[3:])); len(got) > all/3 {
				t.Errorf("%d records came in %d batches", all, len(got))
			}
		}
	})
}

func TestACaughtUpConsumerGetsWhatTheBrokerHasGathered(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	p := cluster.NewPartition(t)
	var batches []batch.Batch
	for range 20 {
		batches = append(batches, batch.New(batch.V2, batch.None, batch.Sample(1)))
	}
	size := 0
	for _, b := range batches {
		size += len(b.Encode())
	}
	proxy := kproxy.Start(t, cluster.Addr(), fmt.Sprintf(`rules: [{fetch: {codec: zstd, merge: all, min_bytes: %d, max_wait: 1m}}]`, size))

	// Left to itself this request would return with the first batch.
	conn, req := kafka.Dial(t, proxy.Addr), kafka.FetchRequest(12, p, 0)
	req.MinBytes, req.MaxWaitMillis = 1, 60_000
	conn.Send(req)
	proxy.AwaitMetric(t, "kproxy_requests_total api=Fetch", 1)
	p.Append(t, batches...)
	got := kafka.Batches(t, kafka.Receive[*kmsg.FetchResponse](conn).Topics[0].Partitions[0])
	wantBatches(t, "fetched", got, batch.V2, batch.Zstd, batch.Records(p.Stored(t)))
	wantEqual(t, "batches", len(got), 1)
}
