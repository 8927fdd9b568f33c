//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/crowd"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
)

// The tests with crowds of consumers are not parallel: they would starve the other tests' clients.

const expanding = "rules: [{fetch: {codec: none}}]\n"

func TestConsumersCatchUpOnAnExpandedBacklogWithinTheBudget(t *testing.T) {
	for _, c := range []struct{ consumers, partitions, bytesInEach, peak int }{
		{100, 6, 4 * megabyte, rssCeiling},
		// Each consumer's connections have buffers and stacks beside the budget.
		{1000, 4, megabyte / 2, 2 * rssCeiling},
	} {
		t.Run(fmt.Sprint(c.consumers), func(t *testing.T) {
			b := newBacklog(t, c.partitions, c.bytesInEach)
			proxy := startOnCores(t, mostCores, smallBudget+expanding)

			b.catchUp(t, proxy, c.consumers)
			wantPeakRSS(t, proxy, min(c.peak, crowd.RSSBound(t, proxy)))
			proxy.AwaitAtLeast(t, "kproxy_batch_bytes_total direction=fetch peer=client codec=none", c.consumers*b.size())
			proxy.AwaitMetric(t, "kproxy_memory_used_bytes", 0)
		})
	}
}

func TestMemoryIsBoundedAndGivenBackWhenOldConsumersCatchUpOnZstd(t *testing.T) {
	const consumers = 200
	cluster, b := oneBroker(t), newBacklog(t, 4, megabyte)
	odd, records := cluster.NewPartition(t), batch.Sample(5)
	kafka.Dial(t, cluster.Addr()).MustProduce(9, odd, batch.New(batch.V2, batch.Zstd, records).EncodeWith(zstdWithHugeWindow))
	proxy := startOnCores(t, mostCores, smallBudget+`rules: [{fetch: {codec: snappy}}]`)
	idle := proxy.RSS(t)

	var oddReaders []*kafka.Conn
	for range 20 {
		conn := kafka.Dial(t, proxy.Addr)
		conn.Send(kafka.FetchRequest(3, odd, 0))
		oddReaders = append(oddReaders, conn)
	}
	b.catchUp(t, proxy, consumers, kgo.MaxVersions(kversion.V0_10_2()))
	for _, conn := range oddReaders {
		got := kafka.Batches(t, kafka.Receive[*kmsg.FetchResponse](conn).Topics[0].Partitions[0])
		wantBatches(t, "with a huge window", got, batch.V1, batch.Snappy, batch.V1.Keep(records))
	}
	wantPeakRSS(t, proxy, min(rssCeiling, crowd.RSSBound(t, proxy)))
	proxy.AwaitAtLeast(t, "kproxy_batches_total direction=fetch peer=client format=v1", consumers*len(b.partitions))

	t.Parallel() // What is left is a wait.
	awaitRSSNear(t, proxy, idle)
}

func TestDecompressionBombsAreRefusedWithinTheBudget(t *testing.T) {
	t.Parallel()
	onAnyCores(t, smallBudget, func(t *testing.T, proxy *kproxy.Proxy) {
		bombs := crowd.NewBombs(t, oneBroker(t))
		producer := bombs.Drop(t, via(proxy))
		proxy.AwaitLog(t, bombs.Empty.Topic, "over the size limit")
		proxy.AwaitLog(t, bombs.Stored.Topic, "over the size limit")
		// One batch at a time may expand to limits.max_decompressed_bytes, with its
		// scratch space. All sixteen at once would be over a gigabyte.
		wantPeakRSS(t, proxy, crowd.RSSBound(t, proxy)+3*crowd.MaxDecompressed)

		records := batch.Sample(5)
		producer.MustProduce(2, bombs.Empty, batch.New(batch.V1, batch.Gzip, records).Encode())
		wantRecords(t, "stored after the bombs", batch.Records(bombs.Empty.Stored(t)), batch.V1.Keep(records))
	})
}

// zstdWithHugeWindow stores raw in a frame that declares no size and a window
// of 128 MiB, the most that a broker accepts.
func zstdWithHugeWindow(raw []byte) []byte {
	const windowLog, lastRawBlock = 27, 1
	block := len(raw)<<3 | lastRawBlock
	return slices.Concat([]byte{0x28, 0xb5, 0x2f, 0xfd, 0, (windowLog - 10) << 3, byte(block), byte(block >> 8), byte(block >> 16)}, raw)
}

// awaitRSSNear waits until kproxy has given back what it took since its RSS was idle.
func awaitRSSNear(t *testing.T, proxy *kproxy.Proxy, idle int) {
	t.Helper()
	// Code is paged in as it first runs, and the runtime keeps its records of a larger heap.
	const kept = 25 * megabyte
	proxy.WaitFor(t, func() error {
		if rss := proxy.RSS(t); rss > idle+kept {
			return fmt.Errorf("RSS is %d MB, and was %d MB when idle", rss/megabyte, idle/megabyte)
		}
		return nil
	})
	t.Logf("RSS fell to %d MB, and was %d MB when idle", proxy.RSS(t)/megabyte, idle/megabyte)
}
