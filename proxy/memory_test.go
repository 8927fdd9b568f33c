package proxy_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/batchtest"
	"kproxy/internal/brokertest"
	"kproxy/proxy"
)

// shortStall is for tests whose healthy clients send frames of one packet, and
// so cannot stall however slow the machine is.
const shortStall = 100 * time.Millisecond

// overSocketBuffers is more than the kernel holds for a peer that does not read.
const overSocketBuffers = 8 << 20

// holding has rules under which frames are held, and uncompressed batches left as they are.
func holding(limits proxy.Limits) proxy.Options {
	return proxy.Options{Limits: limits, Rules: []proxy.Rule{{Produce: new(to(codec.None)), Fetch: &proxy.FetchRule{Target: to(codec.None)}}}}
}

// dialFast returns a consumer that has earned replies of that size. It replaces the log of partition 0.
func (r *rig) dialFast(bytes int32) *brokertest.Client {
	r.Helper()
	var log [][]byte
	for offset := range int64(160) {
		log = append(log, batchtest.V2(codec.None, []batchtest.Record{{Offset: offset, Value: make([]byte, 100<<10)}}))
	}
	r.broker.SetLog(0, log...)
	c, req := r.dial(), brokertest.Fetch(12, 0)
	req.Topics[0].Partitions[0].PartitionMaxBytes = req.MaxBytes
	brokertest.Eventually(r.T, "replies have grown", func() bool {
		c.Do(req)
		return r.upstreamFetch().MaxBytes >= bytes
	})
	return c
}

func (r *rig) awaitMemory(atLeast int) {
	r.Helper()
	brokertest.Eventually(r.T, "memory is in use", func() bool { return r.metric("memory_used_bytes") >= atLeast })
}

func TestAHalfSentRequestIsClosedAndALongPollIsNot(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{Limits: proxy.Limits{StallTimeout: shortStall}})
	resumeFetch, resumeJoin := r.broker.Hold(kmsg.Fetch), r.broker.Hold(kmsg.JoinGroup)
	idle := r.dial()
	idle.Do(ping())
	var polling []*brokertest.Client
	for _, req := range []kmsg.Request{brokertest.Fetch(0, 0), brokertest.Fetch(12, 0), brokertest.Empty(kmsg.JoinGroup, 5)} {
		c := r.dial()
		c.Send(req)
		polling = append(polling, c)
	}
	halfClosed := r.dial()
	halfClosed.Send(brokertest.Empty(kmsg.JoinGroup, 0))
	halfClosed.CloseWrite()
	r.awaitRequests(2, kmsg.Fetch)
	r.awaitRequests(2, kmsg.JoinGroup)

	// The polls began before these, and so outlast the timeout too.
	decoded := brokertest.RequestFrame(1, nil, brokertest.Produce(9, make([]byte, 1<<20)))
	streamed := brokertest.Frame(brokertest.RequestHeader(9999, 0, 1, nil), make([]byte, 1<<20))
	for _, part := range [][]byte{decoded[:2], decoded[:20], decoded[:40<<10], streamed[:40<<10]} {
		c := r.dial()
		c.SendRaw(part)
		c.ExpectClosed()
	}
	r.awaitClosed(4, "stalled")
	r.awaitLog("level=WARN", "half sent")

	resumeFetch()
	resumeJoin()
	for _, c := range append(polling, halfClosed) {
		c.Receive()
	}
	idle.Do(ping())
}

func TestAClaimedSizeTakesLittleMemory(t *testing.T) {
	t.Parallel()
	r := start(t, producing(to(codec.Zstd)))
	c := r.dial()
	c.SendRaw(c.Encode(brokertest.Produce(9, make([]byte, 8<<20)))[:40<<10])
	r.awaitMemory(40 << 10)
	if used := r.metric("memory_used_bytes"); used > 4*40<<10 {
		t.Errorf("40 KiB of a frame took %d bytes", used)
	}
}

func TestAnUnreadReplyIsClosedOnlyOnceOthersWaitForMemory(t *testing.T) {
	t.Parallel()
	for _, version := range []int16{3, 12} { // exclusive and pipelined
		r := start(t, holding(proxy.Limits{Memory: 64 << 10, StallTimeout: shortStall}))
		r.broker.SetLog(0, batchtest.Message(1, codec.None, batchtest.Record{Value: make([]byte, overSocketBuffers)}))
		r.dial().Send(brokertest.Fetch(version, 0))
		r.await(1, "rewrite_duration_seconds")

		clock := r.dial() // it is closed once the timeout has passed
		clock.SendRaw([]byte{0})
		r.awaitClosed(1, "stalled")
		r.dial().Do(brokertest.Empty(kmsg.Metadata, 9)) // small frames do not wait
		equal(t, "readers closed", r.log.count("unread"), 0)

		r.broker.SetLog(0, text(codec.None, 0, 500))
		holds(t, fetch(r.dial(), brokertest.Fetch(12, 0))[0].RecordBatches, 2, codec.None, batchtest.Text(0, 500))
		r.awaitLog("level=WARN", "reason=stalled", "unread")
	}
}

// A broker reads no further request until its reply is taken, so a client that
// does not read can leave its own next request holding the overdraft ticket.
func TestAnUnreadReplyCannotHoldUpOtherClientsRequests(t *testing.T) {
	t.Parallel()
	for name, key := range map[string]kmsg.Key{"streamed": kmsg.SyncGroup, "decoded": kmsg.FindCoordinator} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := producing(to(codec.None))
			o.Limits = proxy.Limits{Memory: 64 << 10, StallTimeout: shortStall, MaxBatchBytes: 2 * overSocketBuffers}
			r := start(t, o)
			r.broker.Handle(key, func(req *brokertest.Request) {
				reply := req.Encode(req.Body.ResponseKind())
				req.ReplyRaw(brokertest.Frame(reply[4:], make([]byte, overSocketBuffers)))
			})
			r.broker.Hold(kmsg.Heartbeat) // it stops reading whatever the sizes of the socket buffers
			grows := batchtest.V2(codec.Zstd, []batchtest.Record{{Value: make([]byte, overSocketBuffers)}})
			c := r.dial()
			c.Do(brokertest.Produce(9, text(codec.None, 0, 1))) // or kproxy would wait to see it admitted
			c.Send(brokertest.Empty(key, 0), ping(), brokertest.Produce(9, grows))
			r.await(2, "rewrite_duration_seconds")

			equal(t, "offset", produce(r.dial(), brokertest.Produce(9, text(codec.Zstd, 0, 1000)))[0].BaseOffset, brokertest.BaseOffset)
			r.awaitLog("level=WARN", "reason=stalled", "unread")
		})
	}
}

func TestTheOverdraftLetsOneFramePassTheBudgetAndSmallOnesGoOn(t *testing.T) {
	t.Parallel()
	r := start(t, holding(proxy.Limits{Memory: 64 << 10}))
	big := brokertest.Produce(9, batchtest.V2(codec.None, []batchtest.Record{{Value: make([]byte, 1<<20)}}))
	holder, waiter := r.dial(), r.dial()
	frame := holder.Encode(big)
	holder.SendRaw(frame[:len(frame)-1])
	r.awaitMemory(1 << 20)

	waiting, written := waiter.Encode(big), make(chan error, 1)
	go func() { written <- waiter.Write(waiting) }()
	small := r.dial()
	for range 20 {
		small.Do(brokertest.Produce(9, text(codec.None, 0, 100)))
	}
	equal(t, "writes forwarded", len(r.broker.Requests(kmsg.Produce)), 20)

	holder.SendRaw(frame[len(frame)-1:])
	holder.Receive()
	waiter.Receive()
	equal(t, "error in writing", <-written, nil)
	r.await(0, "memory_used_bytes")
}

// Each client has records of its own, so a buffer used after its release shows.
func TestManyConnectionsAllFinishOnATinyBudget(t *testing.T) {
	t.Parallel()
	const clients, rounds = 24, 3
	r := start(t, proxy.Options{
		Limits: proxy.Limits{Memory: 128 << 10, StallTimeout: brokertest.Patience},
		Rules:  []proxy.Rule{{Produce: new(to(codec.Snappy)), Fetch: &proxy.FetchRule{Target: to(codec.None)}}},
	})
	rng := rand.New(rand.NewPCG(3, 3))
	records, replies := make([][]batchtest.Record, clients), make([][]kmsg.Response, clients)
	var wg sync.WaitGroup
	for i := range int32(clients) {
		records[i] = batchtest.Text(0, 8)
		for j := range records[i] {
			records[i][j].Value = slices.Repeat(batchtest.Noise(rng, 4000), 1+rng.IntN(6))
		}
		r.broker.SetLog(i, batchtest.V2(codec.Snappy, records[i][:4]), batchtest.V2(codec.Snappy, records[i][4:]))
		read := brokertest.Fetch([]int16{3, 12}[i%2], 0)
		read.Topics[0].Partitions[0].Partition = i
		c := r.dial()
		c.ID = new(fmt.Sprint(i))
		frames := c.Encode(slices.Repeat([]kmsg.Request{brokertest.Produce(9, batchtest.V2(codec.None, records[i])), read}, rounds)...)
		wg.Go(func() { _ = c.Write(frames) }) // a failure shows in the replies
		wg.Go(func() {
			for range 2 * rounds {
				resp, err := c.Next()
				if err != nil {
					t.Errorf("client %d: %v", i, err)
					return
				}
				replies[i] = append(replies[i], resp)
			}
		})
	}
	wg.Wait()
	r.await(0, "memory_used_bytes")

	for i := range clients {
		for _, resp := range replies[i] {
			if fetched, ok := resp.(*kmsg.FetchResponse); ok {
				holds(t, fetched.Topics[0].Partitions[0].RecordBatches, fetchMagic(fetched.Version), codec.None, records[i])
			}
		}
		for _, req := range r.broker.Requests(kmsg.Produce) {
			if req.ClientID == fmt.Sprint(i) {
				holds(t, req.Body.(*kmsg.ProduceRequest).Topics[0].Partitions[0].Records, 2, codec.Snappy, records[i])
			}
		}
	}
	equal(t, "writes forwarded", len(r.broker.Requests(kmsg.Produce)), clients*rounds)
}

func TestAFrozenBrokerCannotHoldUpOtherWrites(t *testing.T) {
	t.Parallel()
	r := start(t, holding(proxy.Limits{Memory: 1 << 20, StallTimeout: 5 * time.Second}))
	r.broker.Hold(kmsg.Heartbeat)
	large := brokertest.Produce(7, batchtest.V2(codec.None, []batchtest.Record{{Value: make([]byte, 16<<20)}}))
	stuck := r.dial()
	produce(stuck, brokertest.Produce(7, text(codec.None, 0, 20000))) // or kproxy would wait to see it admitted
	before := r.metric("network_bytes_total", "peer=client", "flow=received")
	stuck.Send(ping(), large) // more than the sockets hold, so it stays with the ticket
	brokertest.Eventually(t, "the request is read", func() bool { return r.metric("network_bytes_total", "peer=client", "flow=received") > before+16<<20 })
	equal(t, "error", produce(r.dial(), large)[0].ErrorCode, 0)
	r.awaitClosed(1, "broker_stalled")
}

func TestABrokerThatFreezesInsideAReplyCannotHoldUpOtherReads(t *testing.T) {
	t.Parallel()
	r := start(t, holding(proxy.Limits{Memory: 1 << 20, StallTimeout: time.Second}))
	large := batchtest.V2(codec.None, []batchtest.Record{{Value: make([]byte, 2<<20)}})
	r.broker.Handle(kmsg.Fetch, func(req *brokertest.Request) {
		frame := req.Encode(brokertest.Fetched(large))
		if req.Version == 11 {
			frame = frame[:len(frame)/2]
		}
		req.ReplyRaw(frame)
	})
	stuck := r.dial()
	stuck.Send(brokertest.Fetch(11, 0))
	r.awaitMemory(len(large)) // so it has the ticket
	sameBytes(t, "another consumer's records", fetch(r.dial(), brokertest.Fetch(12, 0))[0].RecordBatches, large)
	stuck.ExpectClosed()
	r.awaitClosed(1, "broker_stalled")
	r.awaitLog("level=WARN", "inside a reply")
}

func TestAnUnreadRewrittenReplyHoldsLittleMoreThanItsSize(t *testing.T) {
	t.Parallel()
	const partitions = 12 // which makes each reply more than the sockets hold
	for name, c := range map[string]struct {
		version int16
		stored  func(batch int) codec.Codec
	}{
		"converted":       {3, func(int) codec.Codec { return codec.None }},
		"trimmed":         {2, func(int) codec.Codec { return codec.Zstd }},
		"partly as it is": {12, func(batch int) codec.Codec { return []codec.Codec{codec.Snappy, codec.None}[min(batch/20, 1)] }},
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, fetching(to(codec.None)))
			client := r.dialFast(16 << 20)
			var log [][]byte
			for i := range 200 {
				log = append(log, text(c.stored(i), int64(i*100), 100))
			}
			req := brokertest.Fetch(c.version, make([]int64, partitions)...)
			for i := range req.Topics[0].Partitions {
				r.broker.SetLog(int32(i), log...)
				req.Topics[0].Partitions[i].PartitionMaxBytes = 1 << 20
			}
			before := r.metric("rewrite_duration_seconds")
			client.Send(req)
			r.await(before+1, "rewrite_duration_seconds")
			held := r.metric("memory_used_bytes")
			if size := len(client.ReceiveRaw()); held < size || held > size+size/2 {
				t.Errorf("%d bytes were held for a reply of %d", held, size)
			}
		})
	}
}

func TestARewrittenReplyKeepsToASixteenthOfTheMemory(t *testing.T) {
	t.Parallel()
	var log [][]byte
	for offset := range int64(20) {
		log = append(log, batchtest.V2(codec.Zstd, []batchtest.Record{{Offset: offset, Value: make([]byte, 1000<<10)}}))
	}
	req := brokertest.Fetch(12, 0)
	req.MaxBytes, req.Topics[0].Partitions[0].PartitionMaxBytes = 50<<20, 50<<20
	o := fetching(to(codec.None))
	o.Limits.Memory = 64 << 20
	r := start(t, o)
	r.broker.SetLog(0, log...)
	equal(t, "batches for a new consumer", len(batchtest.Batches(t, fetch(r.dial(), req)[0].RecordBatches)), 1)
	equal(t, "its upstream limit", r.upstreamFetch().MaxBytes, 256<<10)

	c := r.dialFast(4 << 20)
	r.broker.SetLog(0, log...)
	if n := len(batchtest.Batches(t, fetch(c, req)[0].RecordBatches)); n != 4 {
		t.Errorf("a fast consumer got %d batches", n)
	}

	equal(t, "Reload", r.proxy.Reload(proxy.Options{}), nil)
	fetch(c, req)
	equal(t, "upstream limit with no rule", r.upstreamFetch().MaxBytes, 50<<20)
}
