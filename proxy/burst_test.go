package proxy_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/batchtest"
	"kproxy/internal/brokertest"
	"kproxy/proxy"
)

func TestPipelinedWritesArriveAsSentAndAreAllCounted(t *testing.T) {
	t.Parallel()
	plainAndTLS(t, proxy.Options{}, func(t *testing.T, r *rig) {
		rng, c := rand.New(rand.NewPCG(4, 4)), r.dial()
		c.Do(brokertest.Produce(13, text(codec.None, 0, 1)))
		sent, bytes := [][]byte{c.Sent}, map[codec.Codec]int{codec.None: len(text(codec.None, 0, 1))}
		for range 40 {
			var frames []byte
			version, due := []int16{5, 7, 9, 13}[rng.IntN(4)], 0
			for range rng.IntN(100) { // at times more than the queue holds
				which := batchtest.Codecs[rng.IntN(4)]
				batch := text(which, 0, 1+rng.IntN(1<<rng.IntN(9)))
				req := brokertest.Produce(version, batch, batch)
				if req.Acks = int16(rng.IntN(2)); req.Acks != 0 {
					due++
				}
				frames = append(frames, c.Encode(req)...)
				sent, bytes[which] = append(sent, c.Sent), bytes[which]+2*len(batch)
				if rng.IntN(10) == 0 {
					frames, due = append(frames, c.Encode(ping())...), due+1
				}
			}
			c.SendRaw(frames)
			for range due {
				c.Receive()
			}
		}
		c.Do(ping())
		got := r.broker.Requests(kmsg.Produce)
		equal(t, "writes forwarded", len(got), len(sent))
		for i, req := range got {
			sameBytes(t, "request", req.Frame, sent[i])
		}
		total := 0
		for which, n := range bytes {
			total += n
			r.await(n, "batch_bytes_total", "codec="+which.String(), "peer=client")
			r.await(n, "batch_bytes_total", "codec="+which.String(), "peer=broker")
		}
		r.await(2*total, "topic_bytes_total", "topic=orders")
		r.await(2*total, "zone_bytes_total")
		r.await(2*(2*len(sent)-1), "batches_total")
		r.await(len(sent), "requests_total", "api=Produce")
		r.await(len(sent), "rewrite_duration_seconds")
	})
}

// steady returns a client whose writes kproxy has come to pass on in place.
func (r *rig) steady(req *kmsg.ProduceRequest) *brokertest.Client {
	c := r.dial()
	for range 3 {
		c.Do(req)
	}
	return c
}

func TestASteadyProducerStillGetsItsLeaderHintsRerouted(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{})
	req := brokertest.Produce(13, text(codec.None, 0, 1))
	c := r.steady(req)
	moved := brokertest.Acknowledge(req)
	moved.Brokers = []kmsg.ProduceResponseBroker{{Host: "127.0.0.1", Port: r.broker.Port()}}
	r.broker.Answer(moved)
	if port := c.Do(req).(*kmsg.ProduceResponse).Brokers[0].Port; port == r.broker.Port() {
		t.Error("the hint leads round kproxy")
	}
}

func TestASteadyProducerMeetsANewRuleAtOnce(t *testing.T) {
	t.Parallel()
	gzipped := producing(to(codec.Gzip))
	special := proxy.Options{Rules: slices.Clone(gzipped.Rules)}
	special.Rules[0].ClientIDs = []string{"special"}
	r := start(t, special)
	req := brokertest.Produce(9, text(codec.None, 0, 50))
	for _, change := range []func(*brokertest.Client){
		func(c *brokertest.Client) { c.ID = new("special") },
		func(*brokertest.Client) { equal(t, "Reload", r.proxy.Reload(gzipped), nil) },
	} {
		c := r.steady(req)
		change(c)
		for range 3 {
			c.Do(req)
			_, stored := r.stored()
			holds(t, stored[0].Records, 2, codec.Gzip, batchtest.Text(0, 50))
		}
	}
}

func TestASteadyProducerThatHalfClosesGetsEveryReply(t *testing.T) {
	t.Parallel()
	plainAndTLS(t, proxy.Options{}, func(t *testing.T, r *rig) {
		const writes = 200 // more than the queue holds
		req := brokertest.Produce(9, text(codec.None, 0, 1))
		c := r.steady(req)
		before := len(r.broker.Requests(kmsg.Produce))
		c.Send(slices.Repeat([]kmsg.Request{req}, writes)...)
		c.CloseWrite()
		for range writes {
			c.Receive()
		}
		c.ExpectClosed()
		equal(t, "writes forwarded", len(r.broker.Requests(kmsg.Produce))-before, writes)
	})
}

func TestASteadyProducersWritesAreNotForwardedOnceNoReplyCanCome(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{})
	req := brokertest.Produce(9, text(codec.None, 0, 1))
	c := r.steady(req)
	before := len(r.broker.Requests(kmsg.Produce))
	done := r.shutDown(t.Context())
	c.ExpectClosed()
	c.Send(req, brokertest.OneWay(9, text(codec.None, 0, 1)), req)
	c.Close()
	equal(t, "Shutdown", <-done, nil)
	equal(t, "writes forwarded", len(r.broker.Requests(kmsg.Produce))-before, 1)
	equal(t, "its acks", r.broker.Last(t, kmsg.Produce).Body.(*kmsg.ProduceRequest).Acks, 0)
}
