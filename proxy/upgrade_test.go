package proxy_test

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/brokertest"
	"kproxy/proxy"
	"kproxy/rewrite"
)

func TestRehearsalTranslatesForABrokerThatWouldNotNeedIt(t *testing.T) {
	for always, want := range map[bool][]int16{false: {1, 2, 0, 10}, true: {3, 10, 1, 10}} {
		r := startWith(t, brokertest.Kafka3(), proxy.Options{AlwaysTranslate: always})
		c := r.dial()
		for i, req := range []kmsg.Request{
			brokertest.Produce(1, textFor(1, codec.None)), brokertest.Fetch(2, 0), brokertest.Empty(kmsg.DescribeConfigs, 0), brokertest.Fetch(4, 0),
		} {
			c.Do(req)
			key := kmsg.Key(req.Key())
			equal(t, fmt.Sprint(key.Name(), " when always is ", always), r.broker.Last(t, key).Version, want[i])
		}
	}
}

func TestClientsAreListedWithWhatTheyUse(t *testing.T) {
	r := startWith(t, brokertest.Kafka3(), producing(to(codec.LZ4)))
	old, current := r.dial(), r.dial()
	old.ID, current.ID = new("old"), new("current")
	old.Do(brokertest.Produce(2, textFor(2, codec.Snappy)))
	hello := kmsg.NewPtrApiVersionsRequest()
	hello.Version, hello.ClientSoftwareName, hello.ClientSoftwareVersion = 3, "library", "1.0"
	current.Do(hello)
	current.Do(brokertest.Produce(9, textFor(9, codec.Gzip)))

	want := []string{
		"127.0.0.1 old   map[Produce:[2]] [snappy] [v1] true",
		"127.0.0.1 current library 1.0 map[ApiVersions:[3] Produce:[9]] [gzip] [v2] false",
	}
	brokertest.Eventually(t, fmt.Sprint("the clients are ", want), func() bool {
		var got []string
		for _, c := range r.proxy.Clients().Clients {
			got = append(got, fmt.Sprintf("%s %s %s %s %v %v %v %v", c.Address, c.ClientID, c.SoftwareName, c.SoftwareVersion, c.APIs, c.Codecs, c.Formats, c.BreaksOnKafka4))
		}
		return slices.Equal(got, want)
	})
}

func TestOneFailedProbeDoesNotMakeKafka4AnOldBroker(t *testing.T) {
	r := start(t, proxy.Options{})
	var probes atomic.Int32
	r.broker.Handle(kmsg.ApiVersions, func(req *brokertest.Request) {
		if probes.Add(1) == 1 {
			req.Conn.Close()
		} else {
			r.broker.Default(req)
		}
	})
	r.dial().Send(brokertest.OneWay(0, textFor(0, codec.None)))
	r.awaitRequests(1, kmsg.Produce)
	equal(t, "upstream version", r.broker.Last(t, kmsg.Produce).Version, 3)
}

func TestAFormatRuleNeverGrowsABatchPastTheLimit(t *testing.T) {
	o := producing(rewrite.Target{Format: rewrite.V1})
	in := text(codec.Gzip, 0, 1000)
	o.Limits.MaxBatchBytes = len(in)
	r := startWith(t, brokertest.Kafka3(), o)
	produce(r.dial(), brokertest.Produce(7, in))
	version, stored := r.stored()
	sameBytes(t, "stored", stored[0].Records, in)
	equal(t, "upstream version", version, 7)
	r.await(1, "rewrite_skipped_total")
}

func TestOldFetchesThatCannotBeServedAreNamedInTheLog(t *testing.T) {
	r := start(t, proxy.Options{})
	follower := brokertest.Fetch(2, 0)
	follower.ReplicaID = 0
	for cause, req := range map[string]kmsg.Request{"Fetch v2: its replica id": follower, "names 20000 partitions": brokertest.Fetch(3, make([]int64, 20_000)...)} {
		c := r.dial()
		c.Send(req)
		c.ExpectClosed()
		r.awaitLog("client_id=test", cause)
	}
}

func commitReply(code int16) *kmsg.OffsetCommitResponse {
	return &kmsg.OffsetCommitResponse{Topics: []kmsg.OffsetCommitResponseTopic{{
		Topic: brokertest.Topic, Partitions: []kmsg.OffsetCommitResponseTopicPartition{{ErrorCode: code}},
	}}}
}

func TestACommitInV0FollowsItsCoordinator(t *testing.T) {
	release := brokertest.Kafka4()
	release[kmsg.OffsetCommit] = brokertest.Range{Min: 2, Max: 9}
	r := startWith(t, release, proxy.Options{})
	r.broker.Answer(commitReply(kerr.NotCoordinator.Code))
	c := r.dial()
	commit := func() int16 {
		req := &kmsg.OffsetCommitRequest{Group: "g", Topics: []kmsg.OffsetCommitRequestTopic{{
			Topic: brokertest.Topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: 7}},
		}}}
		return c.Do(req).(*kmsg.OffsetCommitResponse).Topics[0].Partitions[0].ErrorCode
	}
	elect := func() *brokertest.Broker {
		b := brokertest.Start(t, release)
		b.Answer(commitReply(0))
		r.broker.Answer(&kmsg.FindCoordinatorResponse{NodeID: 1, Host: "127.0.0.1", Port: b.Port()})
		return b
	}

	first := elect()
	equal(t, "errors", [2]int16{commit(), commit()}, [2]int16{})
	equal(t, "look-ups", len(r.broker.Requests(kmsg.FindCoordinator)), 1)
	got := first.Last(t, kmsg.OffsetCommit)
	req := got.Body.(*kmsg.OffsetCommitRequest)
	equal(t, "commit", fmt.Sprintf("%s v%d %d %d %d", got.ClientID, req.Version, req.Generation, req.RetentionTimeMillis, req.Topics[0].Partitions[0].Offset), "test v2 -1 -1 7")

	first.HangUp() // as a broker does with an idle connection
	equal(t, "error after a hang-up", commit(), 0)

	first.Answer(commitReply(kerr.NotCoordinator.Code))
	second := elect()
	equal(t, "error after a move", commit(), 0)
	equal(t, "commits at the new coordinator", len(second.Requests(kmsg.OffsetCommit)), 1)

	// kproxy's own connection has not logged in, so it must not serve one that has.
	c = r.dial()
	c.Do(brokertest.Empty(kmsg.SASLHandshake, 1))
	equal(t, "error after a login", commit(), kerr.NotCoordinator.Code)
	equal(t, "commits at the new coordinator", len(second.Requests(kmsg.OffsetCommit)), 1)
	r.awaitLog("NOT_COORDINATOR", "SASL", "group=g")
}
