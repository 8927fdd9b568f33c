package proxy_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/batchtest"
	"kproxy/internal/brokertest"
	"kproxy/proxy"
	"kproxy/rewrite"
)

var autoZstd = rewrite.Target{Recompress: true, Codec: codec.Zstd, Level: proxy.AutoLevel}

func singles(n int) (batches [][]byte) {
	for offset := range int64(n) {
		batches = append(batches, text(codec.None, offset, 1))
	}
	return batches
}

func TestEveryFetchVersionGetsMergedBatches(t *testing.T) {
	r := start(t, fetching(rewrite.Target{Recompress: true, Codec: codec.Gzip, Merge: rewrite.MergeAll}))
	r.broker.SetLog(0, singles(100)...)
	r.broker.Answer(brokertest.ShareFetched(slices.Concat(singles(100)...)))
	c := r.dial()
	for version := range int16(19) {
		got := fetch(c, brokertest.Fetch(version, 10))[0].RecordBatches
		holds(t, got, fetchMagic(version), codec.Gzip, batchtest.Text(10, 90))
		equal(t, "batches", len(batchtest.Batches(t, got)), 1)
	}
	shared := c.Do(brokertest.ShareFetch(1)).(*kmsg.ShareFetchResponse).Topics[0].Partitions[0]
	holds(t, shared.Records, 2, codec.Gzip, batchtest.Text(0, 100))
	equal(t, "batches and acquired ranges", [2]int{len(batchtest.Batches(t, shared.Records)), len(shared.AcquiredRecords)}, [2]int{1, 1})
}

func TestOldConsumersGainInFrontOfKafka3Too(t *testing.T) {
	r := startWith(t, brokertest.Kafka3(), fetching(rewrite.Target{Recompress: true, Codec: codec.Gzip, Merge: rewrite.MergeAll}))
	r.broker.SetLog(0, singles(100)...)
	equal(t, "batches", len(batchtest.Batches(t, fetch(r.dial(), brokertest.Fetch(2, 0))[0].RecordBatches)), 1)
	equal(t, "upstream version", r.upstreamFetch().Version, 10)
}

func gathering() proxy.Options {
	return proxy.Options{Rules: []proxy.Rule{
		{ClientIDs: []string{"urgent"}, Fetch: &proxy.FetchRule{}},
		{Fetch: &proxy.FetchRule{MinBytes: 64_000, MaxWait: time.Minute}},
	}}
}

func TestTheBrokerIsMadeToGather(t *testing.T) {
	type ask struct{ minBytes, maxWait int32 }
	const long = 600_000
	r := start(t, gathering())
	for name, c := range map[string]struct {
		client         string
		own            ask
		partitionLimit int32
		want           ask
	}{
		"raised":                     {"test", ask{1, long}, 1 << 20, ask{64_000, 60_000}},
		"never a longer wait":        {"test", ask{1, 20}, 1 << 20, ask{64_000, 20}},
		"half the smallest limit":    {"test", ask{1, long}, 10_000, ask{5000, 60_000}},
		"the client gathers more":    {"test", ask{100_000, long}, 1 << 20, ask{100_000, long}},
		"an earlier rule exempts it": {"urgent", ask{1, long}, 1 << 20, ask{1, long}},
	} {
		client, req := r.dial(), brokertest.Fetch(12, 0, 0)
		client.ID, req.MinBytes, req.MaxWaitMillis = &c.client, c.own.minBytes, c.own.maxWait
		req.Topics[0].Partitions[1].PartitionMaxBytes = c.partitionLimit
		client.Do(req)
		equal(t, name, ask{r.upstreamFetch().MinBytes, r.upstreamFetch().MaxWaitMillis}, c.want)
	}
	r.dial().Do(brokertest.Fetch(0, 0))
	equal(t, "an old consumer's minimum", r.upstreamFetch().MinBytes, 64_000)

	o := gathering()
	o.RequiredOnly = true
	r = start(t, o)
	r.dial().Do(brokertest.Fetch(12, 0))
	equal(t, "the minimum with rewriting off", r.upstreamFetch().MinBytes, 0)
}

func TestASessionKeepsItsSmallestPartitionLimit(t *testing.T) {
	r := start(t, gathering())
	full, incremental := brokertest.Fetch(12, 0), brokertest.Fetch(12)
	full.SessionEpoch, full.Topics[0].Partitions[0].PartitionMaxBytes = 0, 10_000
	incremental.SessionID, incremental.SessionEpoch = 1, 1
	r.broker.Answer(brokertest.Fetched(text(codec.None, 0, 1)))
	c := r.dial()
	c.Do(incremental)
	equal(t, "the minimum before any limit is seen", r.upstreamFetch().MinBytes, 0)
	c.Do(full)
	c.Do(incremental)
	equal(t, "the minimum in the session", r.upstreamFetch().MinBytes, 5000)
}

func TestAutoCompressesUntilItsCoresRunOut(t *testing.T) {
	for cores, want := range map[float64]codec.Codec{1000: codec.Zstd, 1e-9: codec.Snappy} {
		o := producing(autoZstd)
		o.Limits.CodecCores = cores
		r := start(t, o)
		c := r.dial()
		brokertest.Eventually(t, "the codec is "+want.String(), func() bool {
			produce(c, brokertest.Produce(3, text(codec.Snappy, 0, 200)))
			_, stored := r.stored()
			batchtest.Equal(t, batchtest.Records(t, stored[0].Records), batchtest.Text(0, 200))
			return batchtest.Batches(t, stored[0].Records)[0].Codec == want
		})
		equal(t, "level", r.metric("auto_level"), map[codec.Codec]int{codec.Zstd: 7}[want])
		equal(t, "level 7 was used", r.metric("codec_raw_bytes_total", "codec=zstd", "level=7") > 0, true)
	}
}

func TestAutoLeavesAloneATopicThatDoesNotShrink(t *testing.T) {
	o := producing(autoZstd)
	o.Limits.CodecCores = 1000
	r := start(t, o)
	sealed := batchtest.V2(codec.None, []batchtest.Record{{Value: batchtest.Noise(rand.New(rand.NewPCG(1, 1)), 100_000)}})
	c := r.dial()
	for range 10 {
		produce(c, brokertest.Produce(9, sealed))
	}
	equal(t, "resting topics", r.metric("auto_resting_topics"), 1)
	equal(t, "bytes tried", r.metric("codec_raw_bytes_total"), 3*(len(sealed)-61))
}

func TestEstimatesNeedNoRuleAndChangeNothing(t *testing.T) {
	records := batchtest.Text(0, 100)
	in := batchtest.V2(codec.Snappy, records)
	r := start(t, proxy.Options{Estimate: true})
	r.broker.SetLog(0, in)
	produce(r.dial(), brokertest.Produce(9, in))
	sameBytes(t, "fetched", fetch(r.dial(), brokertest.Fetch(12, 0))[0].RecordBatches, in)
	for _, direction := range []string{"direction=produce", "direction=fetch"} {
		r.await(len(batchtest.V2(codec.Zstd, records)), "estimate_bytes_total", direction, "codec=zstd", "level=3")
		r.await(len(in), "estimate_bytes_total", direction, "codec=current")
		for _, c := range batchtest.Codecs[:4] {
			r.await(len(batchtest.V2(c, records)), "estimate_bytes_total", direction, "codec="+c.String())
		}
	}
	equal(t, "codec work on the request path", len(r.series("codec_raw_bytes_total")), 0)
	if cpu := r.series("estimate_cpu_seconds_total", "direction=produce", "codec=gzip")[0].GetCounter().GetValue(); cpu <= 0 {
		t.Errorf("gzip took %v s", cpu)
	}
}
