package proxy_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/brokertest"
	"kproxy/proxy"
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
