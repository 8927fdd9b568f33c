package proxy_test

import (
	"bytes"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/batchtest"
	"kproxy/internal/brokertest"
	"kproxy/proxy"
)

// untouched checks that the latest round trip was the same on both sides.
func (r *rig) untouched(c *brokertest.Client, key kmsg.Key) {
	r.Helper()
	got := r.broker.Last(r.T, key)
	sameBytes(r.T, key.Name()+" request", got.Frame, c.Sent)
	sameBytes(r.T, key.Name()+" reply", c.Received, got.Replied())
}

func TestOriginalBytesPassWhenNothingChanges(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{Rules: []proxy.Rule{{Produce: new(to(codec.LZ4)), Fetch: &proxy.FetchRule{Target: to(codec.LZ4)}}}})
	batch := text(codec.LZ4, 0, 10)
	r.broker.Answer(brokertest.Fetched(slices.Concat(batch, batch[:30]), nil))
	c := r.dial()
	c.ID = nil // encoding it anew would make it empty
	for version := int16(3); version <= 13; version++ {
		c.Do(brokertest.Produce(version, batch))
		r.untouched(c, kmsg.Produce)
	}
	for version := int16(4); version <= 18; version++ {
		req := brokertest.Fetch(version, 0, 0)
		req.MaxBytes = 1 << 16 // or kproxy would lower it
		c.Do(req)
		r.untouched(c, kmsg.Fetch)
	}
}

func TestTaggedFieldsSurviveARewrite(t *testing.T) {
	t.Parallel()
	r := start(t, producing(to(codec.Zstd)))
	req := brokertest.Produce(12, text(codec.None, 0, 10))
	req.Topics[0].Partitions[0].UnknownTags.Set(77, []byte("in the body"))
	header := append(brokertest.RequestHeader(kmsg.Produce, 12, 1, new("test")), 1, 9, 2, 'h', 'i')
	c := r.dial()
	c.SendRaw(brokertest.Frame(header, req.AppendTo(nil)))
	c.ReceiveRaw()
	got := r.broker.Last(t, kmsg.Produce).Frame
	sameBytes(t, "header", got[4:4+len(header)], header)
	_, parts := r.stored()
	equal(t, "tags", parts[0].UnknownTags.Len(), 1)
	holds(t, parts[0].Records, 2, codec.Zstd, batchtest.Text(0, 10))
}

func TestUnknownAPIsAreStreamedWithoutMemory(t *testing.T) {
	t.Parallel()
	const key = kmsg.Key(9999)
	r := start(t, proxy.Options{Limits: proxy.Limits{Memory: 2}})
	noise := batchtest.Noise(rand.New(rand.NewPCG(1, 1)), 1<<20)
	reply := brokertest.Frame([]byte{0, 0, 0, 7}, noise)
	r.broker.Handle(key, func(req *brokertest.Request) { req.ReplyRaw(reply) })
	c := r.dial()
	for _, version := range []int16{-1, 0, 500} {
		request := brokertest.Frame(brokertest.RequestHeader(key, version, 7, nil), noise)
		c.SendRaw(request)
		sameBytes(t, "reply", c.ReceiveRaw(), reply)
		sameBytes(t, "request", r.broker.Last(t, key).Frame, request)
	}
	equal(t, "checks", r.checks(key), 1)
}

func TestOnlyConsumersGetRewrittenFetches(t *testing.T) {
	t.Parallel()
	r := start(t, fetching(to(codec.Gzip), codec.Gzip))
	r.broker.SetLog(0, text(codec.Zstd, 0, 10))
	c := r.dial()
	for _, version := range []int16{4, 12, 14, 15, 18} {
		for _, replica := range []int32{-3, -2, -1, 0, 5} {
			req := brokertest.Fetch(version, 0)
			if req.ReplicaID = replica; version >= 15 {
				req.ReplicaState.ID = replica
			}
			if parts := fetch(c, req); replica == -1 || replica == -2 {
				holds(t, parts[0].RecordBatches, 2, codec.Gzip, batchtest.Text(0, 10))
			} else {
				r.untouched(c, kmsg.Fetch)
			}
		}
	}
}

// mixedRequests take every path: streamed, edited, exclusive, and answered by kproxy.
func mixedRequests(n int) []kmsg.Request {
	kinds := []kmsg.Request{
		ping(), brokertest.Empty(kmsg.Metadata, 9), brokertest.Empty(kmsg.ApiVersions, 99), brokertest.Empty(kmsg.ListOffsets, 0),
		brokertest.Produce(9, text(codec.None, 0, 3)), brokertest.OneWay(9, text(codec.None, 0, 3)),
		brokertest.Produce(0, batchtest.Damaged(textFor(0, codec.None))), brokertest.Fetch(0, 0), brokertest.Fetch(12, 0),
	}
	rng := rand.New(rand.NewPCG(2, 2))
	requests := make([]kmsg.Request, n)
	for i := range requests {
		requests[i] = kinds[rng.IntN(len(kinds))]
	}
	requests[n-1] = ping() // whose reply shows that all were handled
	return requests
}

// pipeline writes requests in the background, as their replies may fill the socket.
func pipeline(t *testing.T, c *brokertest.Client, requests []kmsg.Request) {
	t.Helper()
	frames, written := c.Encode(requests...), make(chan error, 1)
	go func() { written <- c.Write(frames) }()
	for _, req := range requests {
		if produce, ok := req.(*kmsg.ProduceRequest); !ok || produce.Acks != 0 {
			c.Receive() // checks the order
		}
	}
	equal(t, "error in writing", <-written, nil)
}

func TestRepliesKeepTheOrderOfPipelinedRequests(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{})
	r.broker.SetLog(0, text(codec.Snappy, 0, 3))
	pipeline(t, r.dial(), mixedRequests(300))
}

func TestAFullQueueSlowsTheClientAndKeepsItConnected(t *testing.T) {
	t.Parallel()
	const queue, sent = 64, 500
	r := start(t, proxy.Options{})
	resume := r.broker.Hold(kmsg.Heartbeat)
	c := r.dial()
	c.Send(slices.Repeat([]kmsg.Request{ping()}, sent)...)
	r.await(queue, "requests_total")
	r.dial().Do(brokertest.Empty(kmsg.ListGroups, 0))
	equal(t, "requests forwarded", r.metric("requests_total", "api=Heartbeat"), queue)
	resume()
	for range sent {
		c.Receive()
	}
}

func liveHeap() int {
	runtime.GC()
	runtime.GC() // pools take two
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// This one is not parallel, since it measures the heap.
func TestUnacknowledgedWritesAreAllStoredInFlatMemory(t *testing.T) {
	const rounds, perRound = 20, 1000
	r := start(t, proxy.Options{})
	r.broker.Forget()
	var stored atomic.Int64
	r.broker.Handle(kmsg.Produce, func(req *brokertest.Request) {
		if bytes.Contains(req.Frame, []byte("key-0")) {
			stored.Add(1)
		}
		r.broker.Default(req)
	})
	var round []kmsg.Request
	for i := range perRound {
		version := int16(i % 14)
		records := text(codec.None, 0, 1)
		if version < 3 {
			records = batchtest.Legacy(int8(version/2), codec.None, batchtest.Text(0, 1))
		}
		if i%99 == 0 {
			round = append(round, brokertest.Produce(version, records), brokertest.Empty(kmsg.Metadata, version))
		} else {
			round = append(round, brokertest.OneWay(version, records))
		}
	}
	round = append(round, ping())

	c := r.dial()
	c.ID = nil
	pipeline(t, c, round)
	before := liveHeap()
	for range rounds - 1 {
		pipeline(t, c, round)
	}
	equal(t, "writes stored", stored.Load(), rounds*perRound)
	r.await(0, "memory_used_bytes")
	if grown := liveHeap() - before; grown > 32*rounds*perRound {
		t.Errorf("the heap grew by %d bytes", grown)
	}
}

func TestAHalfClosedClientGetsItsReplies(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{})
	resume := r.broker.Hold(kmsg.Heartbeat)
	c := r.dial()
	c.Send(brokertest.Fetch(0, 0), ping(), brokertest.Empty(kmsg.Metadata, 1), brokertest.OneWay(3, text(codec.None, 0, 1)))
	c.CloseWrite()
	r.await(4, "requests_total")
	resume()
	for range 3 {
		c.Receive()
	}
	c.ExpectClosed()
	equal(t, "writes stored", len(r.broker.Requests(kmsg.Produce)), 1)
	r.awaitClosed(1, "client")
}

func TestWritesSentJustBeforeHangingUpAreStored(t *testing.T) {
	t.Parallel()
	r := start(t, producing(to(codec.Snappy)))
	c := r.dial()
	c.Send(slices.Repeat([]kmsg.Request{brokertest.OneWay(7, text(codec.None, 0, 20))}, 300)...)
	c.Close()
	r.awaitRequests(300, kmsg.Produce)
}
