package proxy_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/batchtest"
	"kproxy/internal/brokertest"
	"kproxy/proxy"
)

func TestClientsAndTopicsAreCountedOnEveryPath(t *testing.T) {
	t.Parallel()
	both := []proxy.Rule{{Produce: new(to(codec.Zstd)), Fetch: &proxy.FetchRule{Target: to(codec.LZ4)}}}
	for name, c := range map[string]struct {
		options        proxy.Options
		produce, fetch int16
		sent           []byte
		codec          string
	}{
		"streamed":  {proxy.Options{}, 9, 12, text(codec.Gzip, 0, 20), "gzip"},
		"by id":     {proxy.Options{}, 13, 16, text(codec.None, 0, 20), "none"},
		"rewritten": {proxy.Options{Rules: both}, 9, 12, text(codec.Gzip, 0, 20), "gzip"},
		"merged":    {merging(to(codec.Zstd), 0), 9, 12, text(codec.None, 0, 20), "none"},
		"converted": {proxy.Options{}, 2, 3, batchtest.Legacy(1, codec.Gzip, batchtest.Text(0, 20)), "gzip"},
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, c.options)
			var stored, fetched []byte
			for i := range 2 {
				client := r.dial()
				client.ID = new(fmt.Sprint("app-", i))
				client.Do(brokertest.Produce(c.produce, c.sent))
				_, parts := r.stored()
				stored = parts[0].Records
				r.broker.SetLog(0, stored)
				fetched = fetch(client, brokertest.Fetch(c.fetch, 0))[0].RecordBatches
			}
			for direction, client := range map[string][]byte{"direction=produce": c.sent, "direction=fetch": fetched} {
				r.await(2*len(client), "client_bytes_total", direction, "peer=client", "client_id=app-*")
				r.await(2*len(stored), "client_bytes_total", direction, "peer=broker", "client_id=app-*")
				r.await(2, "client_batches_total", direction, "client_id=app-*")
				r.await(40, "client_records_total", direction, "client_id=app-*")
				r.await(40, "topic_records_total", direction, "topic=orders")
			}
			r.await(1, "client_info", "direction=produce", "codec="+c.codec, "idempotent=false")
			r.await(2*len(c.sent), "topic_accepted_bytes_total", "peer=client", "topic=orders")
			r.await(2*len(stored), "accepted_bytes_total", "peer=broker")
			equal(t, "errors", r.metric("client_errors_total")+r.metric("broker_errors_total"), 0)
			equal(t, "records in /clients", r.proxy.Clients().Usage.Clients[0].Records, 40)
			equal(t, "the topic's CPU", r.spent("topic_cpu_seconds_total", "topic=orders"), r.spent("codec_cpu_seconds_total"))
		})
	}
}

func (r *rig) spent(name string, labels ...string) (sum time.Duration) {
	for _, m := range r.series(name, labels...) {
		sum += time.Duration(m.GetCounter().GetValue()*1e9 + 0.5)
	}
	return sum
}

func TestOnlyTheRefusedPartitionIsLeftOut(t *testing.T) {
	t.Parallel()
	for name, o := range map[string]proxy.Options{"streamed": {}, "rewritten": producing(to(codec.Zstd)), "merged": merging(to(codec.Zstd), 0)} {
		for _, version := range []int16{3, 9, 13} {
			t.Run(fmt.Sprint(name, " v", version), func(t *testing.T) {
				r := start(t, o)
				r.broker.Handle(kmsg.Produce, func(req *brokertest.Request) {
					resp := brokertest.Acknowledge(req.Body.(*kmsg.ProduceRequest))
					for i, p := range resp.Topics[0].Partitions {
						resp.Topics[0].Partitions[i].ErrorCode = [...]int16{kerr.MessageTooLarge.Code, 0, kerr.NotLeaderForPartition.Code}[p.Partition]
					}
					req.Reply(resp)
				})
				taken := text(codec.None, 0, 10)
				r.dial().Do(brokertest.Produce(version, text(codec.None, 0, 30), taken, text(codec.None, 0, 5)))
				r.await(len(taken), "accepted_bytes_total", "peer=client")
				r.await(1, "broker_errors_total", "api=Produce", "error=MESSAGE_TOO_LARGE")
				r.await(1, "broker_errors_total", "api=Produce", "error=NOT_LEADER_OR_FOLLOWER")
				r.await(2, "client_errors_total", "direction=produce", "client_id=test")
				r.await(45, "client_records_total")
				r.await(45, "topic_records_total", "topic=orders")
			})
		}
	}
}

func TestFetchErrorsAreCountedOnce(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{})
	for i, version := range []int16{0, 4, 12, 16} {
		r.dial().Do(brokertest.Fetch(version, 1000))
		r.await(i+1, "broker_errors_total", "api=Fetch", "error=OFFSET_OUT_OF_RANGE")
		r.await(i+1, "client_errors_total", "direction=fetch")
	}
}

func TestWritesAreNoSavingUntilTheTopicsCodecIsKnown(t *testing.T) {
	t.Parallel()
	for setting, overridden := range map[string]int{"producer": 0, "zstd": 0, "lz4": 1, "uncompressed": 1} {
		r := start(t, producing(to(codec.Zstd)))
		written := make(chan struct{})
		r.broker.Handle(kmsg.DescribeConfigs, func(req *brokertest.Request) {
			<-written
			req.Reply(&kmsg.DescribeConfigsResponse{Resources: []kmsg.DescribeConfigsResponseResource{{
				ResourceName: brokertest.Topic, Configs: []kmsg.DescribeConfigsResponseResourceConfig{{Name: "compression.type", Value: &setting}},
			}}})
		})
		c, sent := r.dial(), text(codec.None, 0, 100)
		c.Do(brokertest.Produce(9, sent))
		c.Do(brokertest.Produce(9, sent))
		equal(t, "bytes before the answer", r.metric("accepted_bytes_total"), 0)
		close(written)
		r.await(1, "topic_codec_info", "topic=orders")
		c.Do(brokertest.Produce(9, sent))
		stored := 3 * len(sent)
		if setting == "producer" {
			stored = r.metric("batch_bytes_total", "peer=broker")
		}
		r.await(3*len(sent), "accepted_bytes_total", "peer=client")
		r.await(stored, "accepted_bytes_total", "peer=broker")
		r.await(overridden, "topic_codec_overridden", "topic=orders")
		equal(t, "look-ups", len(r.broker.OwnRequests(kmsg.DescribeConfigs)), 1)
	}
}

func TestAnIdleConsumerKeepsItsLongPoll(t *testing.T) {
	t.Parallel()
	for _, version := range []int16{2, 12} {
		r := start(t, gathering())
		c, ownMinimum := r.dial(), int32(1)
		waits := func() int32 {
			req := brokertest.Fetch(version, 0)
			req.MinBytes, req.MaxWaitMillis = ownMinimum, 600_000
			c.Do(req)
			return (r.upstreamFetch().MaxWaitMillis + 30_000) / 60_000
		}
		equal(t, "minutes at first", waits(), 1)
		equal(t, "minutes after an empty reply", waits(), 10)
		r.broker.SetLog(0, text(codec.None, 0, 1))
		equal(t, "minutes for the first record", waits(), 10)
		equal(t, "minutes after one record, which may be a trickle", waits(), 10)
		equal(t, "minutes once records come", waits(), 1)
		equal(t, "minutes while they do", waits(), 1)
		ownMinimum = 10_000
		equal(t, "minutes with a minimum of its own", waits(), 1)
		equal(t, "minutes once gathering has brought less than that", waits(), 10)
	}
}

// The broker answers at once in both cases, so it cannot have taken as long as the client.
func TestASlowClientIsNotTheBrokersTime(t *testing.T) {
	t.Parallel()
	const slow = time.Second
	// A stall of the machine does count as the broker's, so one quick try is enough.
	wantQuick := func(api string, slowly func(*rig, *brokertest.Client)) {
		brokertest.Eventually(t, "the broker is quicker over "+api+" than the client", func() bool {
			r := start(t, proxy.Options{})
			slowly(r, r.dial())
			r.await(1, "upstream_duration_seconds", "api="+api)
			return r.series("upstream_duration_seconds", "api="+api)[0].GetHistogram().GetSampleSum() < slow.Seconds()
		})
	}
	wantQuick("Produce", func(r *rig, c *brokertest.Client) {
		frame := c.Encode(brokertest.Produce(9, text(codec.None, 0, 2000)))
		c.SendRaw(frame[:len(frame)-1])
		r.await(1, "requests_total", "api=Produce")
		time.Sleep(slow)
		c.SendRaw(frame[len(frame)-1:])
		c.Receive()
	})
	wantQuick("Heartbeat", func(r *rig, c *brokertest.Client) {
		r.broker.Answer(brokertest.Fetched(make([]byte, 32<<20)))
		c.Send(brokertest.Fetch(12, 0), ping())
		r.await(1, "requests_total", "api=Heartbeat")
		time.Sleep(slow)
		c.Receive()
		c.Receive()
	})
}

func TestABrokerThatLeavesARequestUnreadHasThatTime(t *testing.T) {
	t.Parallel()
	const slow = 300 * time.Millisecond
	r := start(t, proxy.Options{})
	c := r.dial()
	// An earlier request with a reply could hold up the reply loop, whose time is not the broker's.
	resume := r.broker.Hold(kmsg.Produce)
	c.Send(brokertest.OneWay(9, text(codec.None, 0, 1)))
	r.awaitRequests(1, kmsg.Produce)
	go func() {
		r.await(2, "requests_total", "api=Produce")
		time.Sleep(2 * slow)
		resume()
	}()
	c.Do(brokertest.Produce(9, make([]byte, 32<<20)))
	if took := r.series("upstream_duration_seconds", "api=Produce")[0].GetHistogram().GetSampleSum(); took < slow.Seconds() {
		t.Errorf("the broker is said to have taken %v s", took)
	}
}

func TestOneWayWritesToNoTopicAreNoSaving(t *testing.T) {
	t.Parallel()
	r := start(t, producing(to(codec.Zstd)))
	r.broker.Answer(&kmsg.DescribeConfigsResponse{Resources: []kmsg.DescribeConfigsResponseResource{
		{ResourceName: "missing", ErrorCode: kerr.UnknownTopicOrPartition.Code},
	}})
	c, sent := r.dial(), text(codec.None, 0, 100)
	for _, topic := range []string{strings.Repeat("x", 1000), "missing"} {
		req := brokertest.OneWay(9, sent)
		req.Topics[0].Topic = topic
		c.Send(req)
	}
	r.await(2*len(sent), "accepted_bytes_total", "peer=broker")
	equal(t, "topics with a setting", r.metric("topic_codec_info"), 0)
}
