package proxy_test

import (
	"fmt"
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

func TestWritesOfManyConnectionsBecomeOneBatch(t *testing.T) {
	for version := range int16(14) {
		t.Run(fmt.Sprint("v", version), func(t *testing.T) {
			r := startMerging(t, merging(to(codec.Zstd), 0))
			magic, codecs := min(fetchMagic(version), 1), []codec.Codec{codec.None, codec.Gzip, codec.Snappy, codec.LZ4}
			if version >= 3 {
				magic = 2
			}
			var writes []*kmsg.ProduceRequest
			var want []batchtest.Record
			for i, c := range codecs {
				list := batchtest.InFormat(magic, batchtest.Text(0, 5+i))
				for j := range list {
					if magic > 0 {
						list[j].Timestamp -= int64(1000 * i) // so that deltas turn negative
					}
					want = append(want, list[j])
					want[len(want)-1].Offset = int64(len(want) - 1)
				}
				if magic == 2 {
					writes = append(writes, brokertest.Produce(version, batchtest.V2(c, list)))
				} else {
					writes = append(writes, brokertest.Produce(version, batchtest.Legacy(magic, c, list)))
				}
			}
			for i, c := range r.together(writes...) {
				acked(t, c, 0, []int64{0, 5, 11, 18}[i])
			}
			sent := r.sent(0)
			equal(t, "batches", len(sent), 1)
			holds(t, sent[0].Bytes, 2, codec.Zstd, want)
			equal(t, "latest timestamp", sent[0].Header.MaxTimestamp, slices.MaxFunc(want, func(a, b batchtest.Record) int { return int(a.Timestamp - b.Timestamp) }).Timestamp)
			equal(t, "producer id", sent[0].Header.ProducerID, -1)

			held := len(r.sent(holdPartition)[0].Bytes)
			r.await(held+len(sent[0].Bytes), "batch_bytes_total", "direction=produce", "peer=broker")
			r.await(held+len(sent[0].Bytes), "topic_bytes_total", "direction=produce", "peer=broker")
			r.await(1, "batches_total", "peer=broker", "codec=zstd")
			equal(t, "batches before, after, and records",
				[3]int{r.metric("merge_batches_total", "peer=client"), r.metric("merge_batches_total", "peer=broker"), r.metric("merge_records_total")}, [3]int{5, 2, 27})
			equal(t, "alone", r.notMerged("alone"), 1)
		})
	}
}

func TestTheCodecOfAMergedBatch(t *testing.T) {
	large := padded("a", 2000)
	for name, c := range map[string]struct {
		target      rewrite.Target
		value       string
		came, wants codec.Codec
	}{
		"tiny":                 {to(codec.Zstd), padded("a", 200), codec.None, codec.None},
		"tiny, but compressed": {to(codec.Zstd), padded("a", 200), codec.Gzip, codec.Zstd},
		"kept":                 {rewrite.Target{}, large, codec.LZ4, codec.LZ4},
		"kept as none":         {rewrite.Target{}, large, codec.None, codec.None},
		"named":                {to(codec.Gzip), large, codec.Snappy, codec.Gzip},
		"auto":                 {rewrite.Target{Recompress: true, Codec: codec.Zstd, Level: proxy.AutoLevel}, large, codec.None, codec.Zstd},
	} {
		r := startMerging(t, merging(c.target, 0))
		w := writeOf(0, batchtest.V2(c.came, records(c.value)))
		acked(t, r.together(w, w)[1], 0, 1)
		equal(t, name, r.sent(0)[0].Codec, c.wants)
	}
}

func TestWhatIsNotMergedGoesOnAsItCame(t *testing.T) {
	edited := func(edit func(*kmsg.ProduceRequest)) *kmsg.ProduceRequest {
		req := write(0, "a")
		edit(req)
		return req
	}
	batch := func(edit func(*kmsg.RecordBatch)) *kmsg.ProduceRequest {
		return writeOf(0, batchtest.V2(codec.None, records("a", "b"), edit))
	}
	farApart := records("a", "b")
	farApart[1].Timestamp += 1 << 33
	earlyZstd := writeOf(0, batchtest.V2(codec.Zstd, records("a")))
	earlyZstd.Version = 6
	for reason, requests := range map[string][]*kmsg.ProduceRequest{
		"idempotent":    {batch(idempotent), writeOf(0, batchtest.V2(codec.None, records(padded("a", 100<<10)), idempotent))},
		"transactional": {batch(func(b *kmsg.RecordBatch) { b.Attributes |= batchtest.Transactional }), edited(func(r *kmsg.ProduceRequest) { r.TransactionID = new("t") })},
		"large": {
			write(0, padded("a", 17<<10)), write(0, padded("a", 100<<10)),
			writeOf(0, batchtest.V2(codec.Gzip, records(padded("a", 17<<10)))), writeOf(0, batchtest.V2(codec.Zstd, records(padded("a", 1<<20)))),
		},
		"acks_0": {edited(func(r *kmsg.ProduceRequest) { r.Acks = 0 }), write(0, "after that")},
		"mixed_rules": {edited(func(r *kmsg.ProduceRequest) {
			r.Topics = append(r.Topics, kmsg.ProduceRequestTopic{Topic: "other", Partitions: r.Topics[0].Partitions})
		})},
		"irregular": {
			batch(func(b *kmsg.RecordBatch) { b.FirstOffset = 5 }),
			batch(func(b *kmsg.RecordBatch) { b.LastOffsetDelta = 5 }),
			batch(func(b *kmsg.RecordBatch) { b.Attributes |= batchtest.LogAppendTime }),
			batch(func(b *kmsg.RecordBatch) { b.Attributes |= batchtest.Control }),
			batch(func(b *kmsg.RecordBatch) { b.Attributes |= 0x100 }),
			writeOf(0, batchtest.Damaged(batchtest.V2(codec.None, records("a")))),
			writeOf(0, batchtest.Damaged(batchtest.V2(codec.Gzip, records("a")))),
			writeOf(0, slices.Concat(batchtest.V2(codec.None, records("a")), batchtest.V2(codec.None, records("b")))),
			writeOf(0, batchtest.V2(codec.None, farApart)),
			writeOf(0, batchtest.Legacy(1, codec.None, records("a"))),
			writeOf(0, nil), write(-1, "a"), earlyZstd,
			edited(func(r *kmsg.ProduceRequest) { r.Acks = 2 }),
			edited(func(r *kmsg.ProduceRequest) { r.UnknownTags.Set(9, []byte("?")) }),
			edited(func(r *kmsg.ProduceRequest) { r.Topics[0].Topic += "\xff" }),
			edited(func(r *kmsg.ProduceRequest) { r.Topics = append(r.Topics, r.Topics[0]) }),
		},
	} {
		t.Run(reason, func(t *testing.T) {
			o := merging(rewrite.Target{}, 0)
			o.Rules[0].Topics = []string{brokertest.Topic + "*"}
			r := start(t, o)
			c := r.dial()
			for i, req := range requests {
				c.Send(req)
				r.awaitRequests(i+1, kmsg.Produce)
				sameBytes(t, fmt.Sprint("request ", i), r.broker.Last(t, kmsg.Produce).Frame, c.Sent)
				equal(t, fmt.Sprint("request ", i, " counted"), r.metric("merge_skipped_total", "reason="+reason), i+1)
			}
		})
	}
}

func TestOnlyWritesThatABrokerTakesAlikeShareABatch(t *testing.T) {
	r := startMerging(t, merging(rewrite.Target{}, 0))
	r.hold(r.dial(), 9) // were any of these in that group, it would never be answered
	for i, edit := range []func(*brokertest.Client, *kmsg.ProduceRequest){
		func(c *brokertest.Client, _ *kmsg.ProduceRequest) { c.ID = new("another") },
		func(_ *brokertest.Client, req *kmsg.ProduceRequest) { req.Acks = -1 },
		func(c *brokertest.Client, _ *kmsg.ProduceRequest) { logIn(c) },
	} {
		c, req := r.dial(), write(0, "a")
		edit(c, req)
		c.Send(req)
		acked(t, c, 0, int64(i))
		last := r.broker.Last(t, kmsg.Produce)
		equal(t, "client id", last.ClientID, *c.ID)
		equal(t, "acks", last.Body.(*kmsg.ProduceRequest).Acks, req.Acks)
	}
}

func TestAShortTimeoutIsNotOthers(t *testing.T) {
	r := startMerging(t, merging(rewrite.Target{}, 0))
	withTimeout := func(millis int32, partition int32, value string) (*brokertest.Client, *kmsg.ProduceRequest) {
		req := write(partition, value)
		req.Acks, req.TimeoutMillis = -1, millis
		return r.dial(), req
	}
	r.gate, r.held = make(chan struct{}), make(chan struct{})
	c, req := withTimeout(30_000, holdPartition, "hold")
	r.queue(c, req)
	<-r.held
	var patient *brokertest.Client
	for _, millis := range []int32{30_000, 29_000, 1} {
		c, req = withTimeout(millis, 0, fmt.Sprint(millis))
		if r.queue(c, req); millis == 30_000 {
			patient = c
		}
	}
	acked(t, c, 0, 0)
	close(r.gate)
	acked(t, patient, 0, 1)
	equal(t, "timeout of the other two", r.broker.Last(t, kmsg.Produce).Body.(*kmsg.ProduceRequest).TimeoutMillis, 29_000)
}

func TestAClientWithItsOwnLoginMergesOnItsOwnConnection(t *testing.T) {
	r := startMerging(t, merging(rewrite.Target{}, 0))
	r.judge = refuseBad(87, true)
	c := r.dial()
	logIn(c)
	release := r.hold(c, 9)
	r.queue(c, write(0, "a"), write(0, "b"), write(0, "bad"), write(0, "c"))
	c.Send(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
	var early int
	r.locked(func() {
		r.after = func(*brokertest.Request, *kmsg.ProduceResponse) bool {
			early += len(r.broker.Requests(kmsg.SASLHandshake)) - 1
			return true
		}
	})
	release()
	for _, want := range [][2]int64{{0, 0}, {0, 0}, {0, 1}, {87, -1}, {0, 2}} {
		acked(t, c, int16(want[0]), want[1])
	}
	c.Receive()
	equal(t, "records of the first batch", len(r.sent(0)[0].Records), 4)
	r.locked(func() { equal(t, "writes that the second login overtook", early, 0) })
	for _, req := range r.broker.Requests(kmsg.Produce) {
		equal(t, "connection", req.Conn, r.broker.Last(t, kmsg.SASLHandshake).Conn)
	}
	equal(t, "own_login", r.notMerged("own_login"), 3)
}

func TestOrderIsKeptByPartition(t *testing.T) {
	r := startMerging(t, merging(rewrite.Target{}, 0))
	c := r.dial()
	release := r.hold(c, 9)
	r.queue(c, write(0, "merged"), write(1, padded("elsewhere", 50<<10)))
	brokertest.Eventually(t, "another partition does not wait", func() bool { return r.values(1) == "elsewhere" })
	c.Send(write(0, padded("large", 50<<10)), write(0, "small"), ping())
	r.await(2, "merge_skipped_total", "reason=large")
	release()
	for _, offset := range []int64{0, 0, 0, 1, 2} {
		acked(t, c, 0, offset)
	}
	c.Receive()
	equal(t, "log", r.values(0), "merged large small")
}

func TestAMergedWriteWaitsForEarlierRequests(t *testing.T) {
	r := startMerging(t, proxy.Options{})
	c := r.dial()
	release := r.hold(c, 9)
	if err := r.proxy.Reload(merging(rewrite.Target{}, 0)); err != nil {
		t.Fatal(err)
	}
	c.Send(write(holdPartition, "second"))
	other := r.dial() // its write is queued after the one above would have been
	other.Send(write(0, "a"))
	acked(t, other, 0, 0)
	release()
	acked(t, c, 0, 0)
	acked(t, c, 0, 1)
}

func TestBatchesStayWithinTheLimitAndTheirTimestamps(t *testing.T) {
	o := merging(rewrite.Target{}, 0)
	o.Limits.MaxBatchBytes = 2500
	r := startMerging(t, o)
	w := write(0, padded("a", 1000))
	untimed := records("b")
	untimed[0].Timestamp = -1
	clients := r.together(w, w, w, writeOf(0, batchtest.V2(codec.None, untimed)))
	acked(t, clients[3], 0, 3)
	var counts []int
	for _, b := range r.sent(0) {
		counts = append(counts, len(b.Records))
	}
	equal(t, "records by batch", fmt.Sprint(counts), "[2 1 1]")
	equal(t, "timestamp", r.sent(0)[2].Records[0].Timestamp, -1)
	clients[3].Do(w)
	equal(t, "left out", r.notMerged("timestamps"), 1)

	clients = r.together(writeOf(0, batchtest.V2(codec.None, untimed)), w)
	acked(t, clients[1], 0, 6)
	clients[1].Do(w)
	equal(t, "left out, after the odd one came first", r.notMerged("timestamps"), 1)
}

func TestAWaitGathersWrites(t *testing.T) {
	r := startMerging(t, merging(rewrite.Target{}, 100*time.Millisecond))
	// A machine that stalls for a whole wait cuts a burst in two, so only one of many need be whole.
	brokertest.Eventually(t, "a burst is one batch", func() bool {
		c, before := r.dial(), len(r.sent(0))
		c.ID = new(fmt.Sprint(before))
		r.queue(c, write(0, "first"))
		for range 9 {
			time.Sleep(2 * time.Millisecond) // with no wait, each would go by itself
			c.Send(write(0, "next"))
		}
		for range 10 {
			c.Receive()
		}
		return len(r.sent(0)) == before+1
	})
}
