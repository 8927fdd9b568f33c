package proxy_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/batchtest"
	"kproxy/internal/brokertest"
	"kproxy/proxy"
	"kproxy/rewrite"
)

func TestABadRecordFailsItsWriteAlone(t *testing.T) {
	for _, code := range []int16{2, 10, 18, 32, 87} {
		for _, named := range []bool{false, true} {
			r := startMerging(t, merging(rewrite.Target{}, 0))
			r.judge = refuseBad(code, named)
			clients := r.together(write(0, "a"), write(0, "b", "c"), write(0, "d", "bad"), write(0, "e"), write(0, "f"), write(1, "g"))
			refused := ack(clients[2])
			equal(t, "error", refused.ErrorCode, code)
			for i, offset := range map[int]int64{0: 0, 1: 1, 3: 3, 4: 4, 5: 0} {
				acked(t, clients[i], 0, offset)
			}
			equal(t, "log", r.values(0), "a b c e f")
			if equal(t, "sends of the other partition", len(r.sent(1)), 1); named {
				equal(t, "the record, in its own batch", refused.ErrorRecords[0].RelativeOffset, 1)
			}
			if named && code == 87 {
				equal(t, "sends", len(r.sent(0)), 3)
			}
			clients[2].Do(write(0, "h"))
			equal(t, "left out", r.notMerged("refused"), 1)
		}
	}
}

func TestATopicsLimitIsLearnt(t *testing.T) {
	r := startMerging(t, merging(rewrite.Target{}, 0))
	refusals := 0
	r.judge = func(b batchtest.Batch, reply *kmsg.ProduceResponseTopicPartition) bool {
		if len(b.Bytes) > 3000 {
			refusals, reply.ErrorCode = refusals+1, kerr.MessageTooLarge.Code
		}
		return reply.ErrorCode == 0
	}
	w := write(0, padded("a", 1000))
	for round := range int64(2) {
		r.locked(func() { refusals = 0 })
		for i, c := range r.together(w, w, w, w, w, w, w, w) {
			acked(t, c, 0, 8*round+int64(i))
		}
		r.locked(func() { equal(t, "any refusal", refusals > 0, round == 0) })
	}
}

func TestOtherErrorsReachEveryWriterAndNothingIsResent(t *testing.T) {
	for _, code := range []int16{-1, 3, 6, 7, 19, 20, 29, 56} {
		r := startMerging(t, merging(rewrite.Target{}, 0))
		r.judge = func(_ batchtest.Batch, reply *kmsg.ProduceResponseTopicPartition) bool {
			reply.ErrorCode, reply.LogStartOffset, reply.CurrentLeader.LeaderID = code, 3, 0
			return true
		}
		r.after = func(_ *brokertest.Request, resp *kmsg.ProduceResponse) bool {
			resp.ThrottleMillis, resp.Brokers = 1, []kmsg.ProduceResponseBroker{{Host: "127.0.0.1", Port: r.broker.Port()}}
			return true
		}
		w := write(0, "a")
		w.Version = 11
		for _, c := range r.together(w, w) {
			resp := c.Receive().(*kmsg.ProduceResponse)
			p := resp.Topics[0].Partitions[0]
			equal(t, "reply", fmt.Sprint(p.ErrorCode, p.BaseOffset, p.LogStartOffset, p.CurrentLeader.LeaderID, resp.ThrottleMillis), fmt.Sprint(code, " -1 3 0 1"))
			equal(t, "the leader's address is the broker's own", resp.Brokers[0].Port == r.broker.Port(), false)
		}
		equal(t, "sends", len(r.sent(0)), 1)
	}
}

func TestABrokenConnectionEndsOnlyThoseInFlight(t *testing.T) {
	r := startMerging(t, merging(rewrite.Target{}, 0))
	inFlight, queued := r.dial(), r.dial()
	release := r.hold(inFlight, 9)
	r.queue(inFlight, write(0, "after a gap"))
	r.queue(queued, write(0, "a"))
	r.locked(func() {
		r.after = func(req *brokertest.Request, _ *kmsg.ProduceResponse) bool {
			r.after = nil
			req.Conn.Close()
			return false
		}
	})
	release()
	inFlight.ExpectClosed()
	acked(t, queued, 0, 0)
	equal(t, "logs", r.values(0)+","+r.values(holdPartition), "a,hold")
	r.awaitClosed(1, "broker")
}

func TestABadProducersQueuedWritesCostOthersOneRoundTrip(t *testing.T) {
	r := startMerging(t, merging(rewrite.Target{}, 0))
	r.judge = refuseBad(87, true)
	bad, good := r.dial(), r.dial()
	release := r.hold(r.dial(), 9)
	r.queue(bad, append(slices.Repeat([]kmsg.Request{write(0, "bad")}, 60), write(0, "b"))...)
	r.queue(good, write(0, "a"))
	release()
	acked(t, good, 0, 0)
	for range 60 {
		acked(t, bad, 87, -1)
	}
	acked(t, bad, 0, 1)
	if at := slices.IndexFunc(r.sent(0), func(b batchtest.Batch) bool { return string(b.Records[0].Value) == "a" }); at > 2 {
		t.Errorf("the good write went in request %d", at)
	}
}

func TestAnIdleHangUpEndsNoBusyClient(t *testing.T) {
	r := startMerging(t, merging(rewrite.Target{}, 0))
	c, offset := r.dial(), int64(0)
	writeSome := func() {
		for range 10 {
			c.Send(write(0, "a"))
			acked(t, c, 0, offset)
			offset++
		}
	}
	for _, refused := range []bool{false, false, true} {
		c.Do(ping())
		writeSome()
		r.broker.Refuse(func(int, int) bool { return refused })
		r.broker.Last(t, kmsg.Heartbeat).Conn.Close()
		writeSome()
	}
	c.Send(ping())
	c.ExpectClosed()
}

func TestAnIdleHangUpReachesAClientThatIsIdleToo(t *testing.T) {
	o := merging(rewrite.Target{}, 0)
	o.Limits.StallTimeout = 100 * time.Millisecond
	r := startMerging(t, o)
	c := r.dial()
	c.Do(write(0, "a"))
	r.broker.HangUp()
	c.ExpectClosed()
}

func TestAWriteThatCouldNotBeSentIsToBeRetried(t *testing.T) {
	r := startMerging(t, merging(rewrite.Target{}, 0))
	c := r.dial()
	c.Do(write(0, "a"))
	r.broker.Refuse(func(int, int) bool { return true })
	r.broker.Last(t, kmsg.Produce).Conn.Close()
	c.Send(write(0, "b"))
	acked(t, c, kerr.NotLeaderForPartition.Code, -1)
	c.Send(write(0, "b"))
	acked(t, c, 0, 1)
}

func TestAMergedWriteIsAnsweredBeforeALaterHangUp(t *testing.T) {
	r := startMerging(t, merging(rewrite.Target{}, 0))
	c := r.dial()
	release := r.hold(c, 9)
	hungUp := make(chan struct{})
	r.broker.Handle(kmsg.Produce, func(req *brokertest.Request) {
		req.Conn.Close()
		close(hungUp)
	})
	c.Send(write(1, padded("large", 20<<10)))
	<-hungUp
	release()
	acked(t, c, 0, 0)
	c.ExpectClosed()
}

func TestAClientThatLeavesBehindAnotherRequestFreesItsGroup(t *testing.T) {
	var r *mergeRig
	o := merging(rewrite.Target{}, 0)
	o.Limits.StallTimeout = 100 * time.Millisecond
	proxy.WithMergeTimes(time.Millisecond, 300*time.Millisecond, func() { r = startMerging(t, o) })
	c := r.dial()
	r.hold(c, 9)
	c.Send(ping())
	c.Close()
	r.await(0, "memory_used_bytes")
}

func TestASlowGroupHoldsUpNoNewWriter(t *testing.T) {
	var r *mergeRig
	proxy.WithMergeTimes(time.Nanosecond, time.Minute, func() { r = startMerging(t, merging(rewrite.Target{}, 0)) })
	slow := r.dial()
	release := r.hold(slow, 9)
	var c *brokertest.Client
	brokertest.Eventually(t, "the group is overdue", func() bool {
		c = r.dial()
		r.queue(c, write(0, "a"))
		return r.notMerged("busy") > 0
	})
	acked(t, c, 0, 0)
	release()
	acked(t, slow, 0, 0) // the broker was only slow
}

func TestOneConnectionStartsFewGroupsAndARareWriterNone(t *testing.T) {
	r := startMerging(t, merging(rewrite.Target{}, 0))
	c := r.dial()
	for i := range 20 {
		c.ID = new(fmt.Sprint(i))
		c.Do(write(int32(i), "a"))
	}
	equal(t, "no_connection", r.notMerged("no_connection"), 12)

	proxy.WithMergeTimes(time.Minute, 300*time.Millisecond, func() { r = startMerging(t, merging(rewrite.Target{}, 0)) })
	c = r.dial()
	c.Do(write(0, "a"))
	r.await(0, "memory_used_bytes")
	c.Do(write(0, "b"))
	c.Do(ping())
	equal(t, "connection", r.broker.Last(t, kmsg.Produce).Conn, r.broker.Last(t, kmsg.Heartbeat).Conn)
}

func TestAConnectionThatKeepsChangingGroupsStaysOut(t *testing.T) {
	r := startMerging(t, merging(rewrite.Target{}, 0))
	c, all := logIn(r.dial()), write(1, "a")
	all.Acks = -1
	brokertest.Eventually(t, "it stays out", func() bool {
		c.Send(slices.Repeat([]kmsg.Request{write(0, "a"), all}, 10)...)
		for range 20 {
			c.Receive()
		}
		return r.notMerged("order") > 0
	})
}

func TestAClientLeavesFewRepliesWithTheProxy(t *testing.T) {
	r := startMerging(t, merging(rewrite.Target{}, 0))
	c, wide := r.dial(), brokertest.Produce(9, slices.Repeat([][]byte{batchtest.V2(codec.None, records("a"))}, 60)...)
	release := r.hold(c, 9)
	r.queue(c, wide, wide)
	c.Send(wide)
	r.queue(r.dial(), write(0, "b"))
	release()
	for _, offset := range []int64{0, 0, 1, 3} {
		acked(t, c, 0, offset)
	}
}

func TestAGroupEndsWhenIdleOrWhenNobodyAwaitsItsReply(t *testing.T) {
	var r *mergeRig
	o := merging(rewrite.Target{}, 0)
	o.Limits.StallTimeout = 100 * time.Millisecond
	proxy.WithMergeTimes(time.Millisecond, 300*time.Millisecond, func() { r = startMerging(t, o) })
	c := r.dial()
	r.hold(c, 9)
	c.Close()
	r.await(0, "memory_used_bytes")
}

func TestMemoryAndGroupsAreBoundedAndNobodyWaitsForThem(t *testing.T) {
	o := merging(rewrite.Target{}, 0)
	o.Limits.Memory = 16 << 20
	r := startMerging(t, o)
	release := r.hold(r.dial(), 9)
	var clients []*brokertest.Client
	for r.notMerged("busy") == 0 {
		clients = append(clients, r.dial())
		r.queue(clients[len(clients)-1], write(0, padded("a", 10<<10)))
	}
	acked(t, clients[len(clients)-1], 0, 0)
	for i := 0; r.notMerged("no_connection") == 0; i++ {
		c := r.dial()
		c.ID = new(fmt.Sprint(i))
		c.Send(write(1, "a"))
		acked(t, c, 0, int64(i))
	}
	if used := r.metric("memory_used_bytes"); used > 2<<20 {
		t.Errorf("merging takes %d bytes", used)
	}
	before := r.metric("memory_used_bytes")
	release() // none of them reads its reply
	brokertest.Eventually(t, "the writes are let go", func() bool { return r.metric("memory_used_bytes") <= before-(len(clients)-1)*(10<<10) })
}

func TestWritesGoOnWhereTheBrokerTakesNoMoreConnections(t *testing.T) {
	var r *mergeRig
	proxy.WithMergeConnectWait(100*time.Millisecond, func() { r = startMerging(t, merging(rewrite.Target{}, 0)) })
	c := r.dial()
	c.Do(ping())
	r.broker.Refuse(func(int, int) bool { return true })
	c.Send(write(0, "a"))
	acked(t, c, 0, 0)
	equal(t, "no_connection", r.notMerged("no_connection"), 1)
}

func TestADrainAnswersQueuedWrites(t *testing.T) {
	r := startMerging(t, merging(rewrite.Target{}, 100*time.Millisecond))
	c := r.dial()
	release := r.hold(c, 9)
	r.queue(c, write(0, "a"), write(0, "b"))
	done := make(chan error)
	go func() { done <- r.proxy.Shutdown(context.Background()) }()
	brokertest.Eventually(t, "the drain has begun", r.proxy.Stopping)
	release()
	for _, offset := range []int64{0, 0, 1} {
		acked(t, c, 0, offset)
	}
	c.ExpectClosed()
	c.Close()
	equal(t, "error", <-done, nil)
}

// Each value is "connection-number", with "bad" before it if the broker refuses it.
func TestMergedWritesAreStoredOnceAndInOrder(t *testing.T) {
	for seed := range uint64(4) {
		o := func(rng *rand.Rand) proxy.Options {
			return merging(to(codec.All()[rng.IntN(5)]), time.Duration(rng.IntN(3))*time.Millisecond)
		}
		faults := rand.New(rand.NewPCG(seed, 0))
		r := startMerging(t, o(faults))
		refuse := refuseBad(87, seed%2 == 0)
		r.judge = func(b batchtest.Batch, reply *kmsg.ProduceResponseTopicPartition) bool {
			if faults.IntN(40) > 0 {
				return refuse(b, reply)
			}
			reply.ErrorCode = kerr.RequestTimedOut.Code
			return faults.IntN(2) == 0
		}
		r.after = func(req *brokertest.Request, _ *kmsg.ProduceResponse) bool {
			if faults.IntN(100) == 0 {
				req.Conn.Close()
			}
			return true
		}
		var wg sync.WaitGroup
		acks := make([]map[string][2]int64, 8)
		for i := range acks {
			acks[i] = map[string][2]int64{}
			wg.Go(func() {
				rng := rand.New(rand.NewPCG(seed, uint64(i+1)))
				for conn := range 10 {
					if r.writeAnyhow(rng, fmt.Sprint(i, "/", conn), acks[i]); i == 0 {
						_ = r.proxy.Reload(o(rng))
					}
				}
			})
		}
		wg.Wait()

		stored, latest := map[string][2]int64{}, map[string]int{}
		r.mu.Lock()
		for partition, log := range r.logs {
			for offset, record := range log {
				value := strings.TrimRight(string(record.Value), ".")
				conn, number, _ := strings.Cut(value, "-")
				var n int
				_, _ = fmt.Sscan(number, &n)
				if key := fmt.Sprint(conn, " ", partition); n <= latest[key] {
					t.Fatalf("seed %d: %s comes after number %d", seed, value, latest[key])
				} else {
					latest[key], stored[value] = n, [2]int64{int64(partition), int64(offset)}
				}
			}
		}
		r.mu.Unlock()
		for _, some := range acks {
			for value, want := range some {
				if got, ok := stored[value]; !ok || got != want {
					t.Fatalf("seed %d: %s was acknowledged at %v, and is at %v (%v)", seed, value, want, got, ok)
				}
			}
		}
		if before, after := r.metric("merge_batches_total", "peer=client"), r.metric("merge_batches_total", "peer=broker"); before <= after {
			t.Errorf("seed %d: %d batches became %d", seed, before, after)
		}
	}
}

// writeAnyhow uses one connection until it breaks, and notes where records were acknowledged.
func (r *mergeRig) writeAnyhow(rng *rand.Rand, conn string, acks map[string][2]int64) {
	c, n := r.dial(), 0
	if rng.IntN(4) == 0 {
		logIn(c)
	}
	for range 4 {
		var requests []kmsg.Request
		var values []map[int32][]string
		for range 1 + rng.IntN(20) {
			req, sent := brokertest.Produce([]int16{9, 9, 9, 9, 9, 9, 9, 13}[rng.IntN(8)]), map[int32][]string{}
			for _, p := range rng.Perm(3)[:1+rng.IntN(2)] {
				size, edit, mark := 20, func(*kmsg.RecordBatch) {}, ""
				switch rng.IntN(100) {
				case 0:
					size = 40 << 10
				case 1:
					edit = idempotent
				case 2:
					mark = "bad"
				}
				var list []string
				for range 1 + rng.IntN(3) {
					n++
					sent[int32(p)] = append(sent[int32(p)], fmt.Sprint(mark, conn, "-", n))
					list = append(list, padded(fmt.Sprint(mark, conn, "-", n), size))
				}
				req.Topics[0].Partitions = append(req.Topics[0].Partitions,
					kmsg.ProduceRequestTopicPartition{Partition: int32(p), Records: batchtest.V2(codec.Codec(rng.IntN(2)), records(list...), edit)})
			}
			if requests, values = append(requests, req), append(values, sent); rng.IntN(50) == 0 {
				requests, values = append(requests, ping()), append(values, nil)
			}
		}
		if c.Write(c.Encode(requests...)) != nil {
			return
		}
		for _, sent := range values {
			resp, err := c.Next()
			if err != nil {
				if strings.Contains(err.Error(), "timeout") || strings.Contains(err.Error(), "reply") {
					r.Error(err)
				}
				return
			}
			if sent == nil {
				continue
			}
			for _, p := range resp.(*kmsg.ProduceResponse).Topics[0].Partitions {
				for i, value := range sent[p.Partition] {
					if p.ErrorCode == 0 {
						acks[value] = [2]int64{int64(p.Partition), p.BaseOffset + int64(i)}
					} else if p.ErrorCode == 87 && !strings.HasPrefix(value, "bad") {
						r.Errorf("%s was refused for another's record", value)
					}
				}
			}
		}
	}
}
