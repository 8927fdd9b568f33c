package proxy_test

import (
	"crypto/md5"
	"fmt"
	"runtime"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/batchtest"
	"kproxy/internal/brokertest"
	"kproxy/proxy"
	"kproxy/rewrite"
)

func TestMetricsCountTheBytesOnEachSide(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{Rules: []proxy.Rule{{Produce: new(to(codec.Zstd)), Fetch: &proxy.FetchRule{Target: to(codec.None)}}}})
	c := r.dial()
	sent := text(codec.Gzip, 0, 100)
	c.Do(brokertest.Produce(3, sent))
	r.await(len(c.Sent), "network_bytes_total", "peer=client", "flow=received")
	r.await(len(c.Received), "network_bytes_total", "peer=client", "flow=sent")
	write := r.broker.Last(t, kmsg.Produce)
	r.await(len(write.Frame), "network_bytes_total", "peer=broker", "flow=sent")
	r.await(len(write.Replied()), "network_bytes_total", "peer=broker", "flow=received")

	_, parts := r.stored()
	stored := parts[0].Records
	r.broker.SetLog(0, stored)
	fetched := fetch(c, brokertest.Fetch(12, 0))[0].RecordBatches
	for _, side := range []struct {
		direction, peer, codec string
		batch                  []byte
	}{{"produce", "client", "gzip", sent}, {"produce", "broker", "zstd", stored}, {"fetch", "broker", "zstd", stored}, {"fetch", "client", "none", fetched}} {
		direction, peer := "direction="+side.direction, "peer="+side.peer
		r.await(1, "batches_total", direction, peer, "codec="+side.codec, "format=v2")
		r.await(len(side.batch), "batch_bytes_total", direction, peer)
		r.await(len(side.batch), "zone_bytes_total", direction, peer, "zone=(other)")
		r.await(len(side.batch), "topic_bytes_total", direction, peer, "topic=orders")
	}
	const header = 61
	r.await(len(fetched)-header, "codec_raw_bytes_total", "codec=zstd", "level=3", "op=compress", "direction=produce")
	r.await(len(stored)-header, "codec_compressed_bytes_total", "codec=zstd", "op=decompress", "direction=fetch")
	r.await(len(sent)-header, "codec_compressed_bytes_total", "codec=gzip")
	r.await(1, "requests_total", "api=Produce", "version=3", "translated=true")
	r.await(1, "requests_total", "api=Fetch", "version=12", "translated=false")
	r.await(1, "upstream_duration_seconds", "api=Fetch")
	r.await(2, "rewrite_duration_seconds")
	r.await(1, "connections")
	r.await(256<<20, "memory_limit_bytes")
}

func TestErrorCountersStartAtZero(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{})
	for _, name := range []string{"rewrite_skipped_total", "rewrite_errors_total", "conversion_losses_total", "connections_closed_total", "upstream_errors_total"} {
		if len(r.series(name)) == 0 || r.metric(name) != 0 {
			t.Errorf("%s is %v", name, r.series(name))
		}
	}
}

func TestNoClientCanMakeUpSeries(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{})
	c := r.dial()
	write := func(topic string, acks int16, records []byte) {
		req := brokertest.Produce(9, records)
		req.Topics[0].Topic, req.Acks = topic, acks
		pipeline(t, c, []kmsg.Request{req, ping()})
	}
	batch := text(codec.None, 0, 1)
	topics := func() int { return len(r.series("topic_bytes_total", "peer=client")) }

	r.broker.Handle(kmsg.Produce, func(req *brokertest.Request) {
		if body := req.Body.(*kmsg.ProduceRequest); body.Acks != 0 {
			resp := brokertest.Acknowledge(body)
			resp.Topics[0].Partitions[0].ErrorCode = kerr.UnknownTopicOrPartition.Code
			req.Reply(resp)
		}
	})
	for i := range 6 {
		write(fmt.Sprint("refused-", i), int16(i%2), batch)
	}
	equal(t, "series for refused topics", topics(), 1)
	r.broker.Handle(kmsg.Produce, nil)
	write("not utf-8 \xff", 1, batch)
	for i := range 2 * maxTopics {
		write(fmt.Sprint("accepted-", i), 1, batch)
	}
	equal(t, "series for topics", topics(), maxTopics+1)

	for id := byte(5); id <= 7; id++ {
		odd := text(codec.None, 0, 1)
		odd[22] = id
		write(brokertest.Topic, 1, batchtest.Reseal(odd))
	}
	r.await(3, "batches_total", "peer=client", "codec=unknown")

	for key := kmsg.Key(5000); key < 5005; key++ {
		r.broker.Handle(key, func(req *brokertest.Request) { req.ReplyRaw(brokertest.Frame([]byte{0, 0, 0, 0})) })
		c.SendRaw(brokertest.Frame(brokertest.RequestHeader(key, int16(key), 0, nil)))
		c.ReceiveRaw()
		c.Do(brokertest.Empty(kmsg.ApiVersions, int16(key)))
	}
	r.await(5, "requests_total", "api=unknown", "version=unknown")
	r.await(5, "requests_total", "api=ApiVersions", "version=unknown")
	r.await(5, "upstream_duration_seconds", "api=unknown")
}

func TestTopicsNamedByIDGetTheirLabelsWithoutARule(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{})
	batch := text(codec.None, 0, 1)
	c := r.dial()
	c.Send(brokertest.OneWay(13, batch))
	c.Do(brokertest.Produce(13, batch))
	r.await(2*len(batch), "topic_bytes_total", "topic=orders", "peer=client")
	equal(t, "look-ups", len(r.broker.Requests(kmsg.Metadata)), 1)
}

// It is not parallel, since it weighs the whole heap.
func TestManyTopicsAndClientsGrowNeitherSeriesNorMemory(t *testing.T) {
	r := start(t, producing(rewrite.Target{Recompress: true, Codec: codec.Zstd, Level: proxy.AutoLevel}))
	r.broker.Forget()
	r.broker.Handle(kmsg.Metadata, func(req *brokertest.Request) {
		resp := kmsg.NewPtrMetadataResponse()
		for _, asked := range req.Body.(*kmsg.MetadataRequest).Topics {
			resp.Topics = append(resp.Topics, kmsg.MetadataResponseTopic{Topic: asked.Topic, TopicID: md5.Sum([]byte(*asked.Topic))})
		}
		req.Reply(resp)
	})
	const atOnce = 50
	batch, next := text(codec.Zstd, 0, 1), 0 // compressing 12,000 would take most of a minute under -race
	use := func(n int) (series, heap int) {
		c := r.dial()
		for range n / atOnce {
			asking := &kmsg.MetadataRequest{Version: 12}
			for range atOnce {
				next++
				asking.Topics = append(asking.Topics, kmsg.MetadataRequestTopic{Topic: new(fmt.Sprintf("%0100d", next))})
			}
			c.Do(asking)
			var frames []byte
			for _, topic := range asking.Topics {
				write := brokertest.Produce(13, batch)
				c.ID, write.Topics[0].TopicID = topic.Topic, md5.Sum([]byte(*topic.Topic))
				frames = append(frames, c.Encode(write)...)
			}
			c.SendRaw(frames)
			for range atOnce {
				c.Receive()
			}
		}
		series, _ = testutil.GatherAndCount(r.registry)
		runtime.GC()
		runtime.GC() // empties the pools
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return series, int(stats.HeapAlloc)
	}
	seriesBefore, heapBefore := use(2000) // fills every bounded table
	series, heap := use(10_000)
	equal(t, "series", series, seriesBefore)
	if grown := heap - heapBefore; grown > 1<<20 { // less than the names alone
		t.Errorf("the heap grew by %d bytes", grown)
	}
}
