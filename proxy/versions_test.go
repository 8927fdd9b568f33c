package proxy_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/brokertest"
	"kproxy/proxy"
)

func advertised(c *brokertest.Client, version int16) (*kmsg.ApiVersionsResponse, brokertest.Release) {
	resp := c.Do(brokertest.Empty(kmsg.ApiVersions, version)).(*kmsg.ApiVersionsResponse)
	ranges := brokertest.Release{}
	for _, k := range resp.ApiKeys {
		ranges[kmsg.Key(k.ApiKey)] = brokertest.Range{Min: k.MinVersion, Max: k.MaxVersion}
	}
	return resp, ranges
}

// checks counts those on the connection of the latest request of an API, by the
// question that ends each.
func (r *rig) checks(key kmsg.Key) (n int) {
	conn := r.broker.Last(r.T, key).Conn
	for _, req := range r.broker.OwnRequests(kmsg.Metadata) {
		if req.Conn == conn && req.Version == 2 {
			n++
		}
	}
	return n
}

func TestAFutureBrokerIsAdvertisedAsFarAsItCanBeRelayed(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{})
	future := brokertest.Kafka4()
	future[9999] = brokertest.Range{Min: 2}
	for key, served := range future {
		future[key] = brokertest.Range{Min: served.Min, Max: 50}
	}
	listing := future.Listing()
	listing.UnknownTags.Set(77, []byte("new"))
	listing.ApiKeys[0].UnknownTags.Set(78, []byte("newer"))
	r.broker.Answer(listing)

	for version := range int16(6) {
		resp, got := advertised(r.dial(), version)
		for key, newest := range map[kmsg.Key]int16{
			kmsg.Produce: 13, kmsg.Fetch: 18, kmsg.Metadata: 13, kmsg.FindCoordinator: 6, kmsg.ApiVersions: 5,
			kmsg.DescribeCluster: 2, kmsg.ShareFetch: 2, kmsg.ShareAcknowledge: 2,
			kmsg.ListOffsets: 50, kmsg.JoinGroup: 50, kmsg.Heartbeat: 50,
		} {
			equal(t, key.Name(), got[key], brokertest.Range{Max: newest})
		}
		equal(t, "the unknown API", got[9999], future[9999])
		if version >= 3 {
			equal(t, "unknown tags", resp.UnknownTags.Len()+resp.ApiKeys[0].UnknownTags.Len(), 2)
		}
	}
}

func TestATooNewApiVersionsIsRefusedAndTheRetryWorks(t *testing.T) {
	t.Parallel()
	release := brokertest.Kafka4()
	release[kmsg.ApiVersions] = brokertest.Range{Max: 3}
	r := startWith(t, release, proxy.Options{})
	for _, version := range []int16{4, 99} { // too new for the broker, and for kproxy
		c := r.dial()
		resp, got := advertised(c, version)
		equal(t, "error", resp.ErrorCode, kerr.UnsupportedVersion.Code)
		equal(t, "range offered", got[kmsg.ApiVersions], release[kmsg.ApiVersions])
		_, got = advertised(c, 3)
		equal(t, "oldest Fetch", got[kmsg.Fetch].Min, 0)
	}
}

func TestProduceV0IsTranslatedThoughTheBrokerListsIt(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{})
	c := r.dial()
	advertised(c, 3)
	equal(t, "offset", produce(c, brokertest.Produce(0, textFor(0, codec.Gzip)))[0].BaseOffset, brokertest.BaseOffset)
	version, _ := r.stored()
	equal(t, "version", version, 3)
	equal(t, "checks", r.checks(kmsg.Produce), 1)
}

func TestClientsThatSendNoApiVersionsCostNoExtraConnection(t *testing.T) {
	r := startPaced(t, rarely, proxy.Options{}, brokertest.Start(t, brokertest.Kafka4()))
	r.awaitLog("routing to a broker")
	brokertest.Eventually(t, "discovery and the watch have connected", func() bool { return r.broker.Accepted() == 2 })
	const clients = 20
	for range clients {
		c := r.dial()
		c.Do(brokertest.Produce(0, textFor(0, codec.None)))
		c.Close()
	}
	equal(t, "connections", r.broker.Accepted(), 2+clients)
}

func TestVersionsAreDroppedWhenTheBrokerDisconnects(t *testing.T) {
	t.Parallel()
	r := startWith(t, brokertest.Kafka3(), proxy.Options{})
	r.dial().Do(ping()) // stays connected, like one whose loss has not shown yet
	write := brokertest.Produce(0, textFor(0, codec.None))
	c := r.dial()
	c.Do(write)
	r.untouched(c, kmsg.Produce)

	r.broker.Upgrade(brokertest.Kafka4())
	r.broker.Last(t, kmsg.Produce).Conn.Close()
	r.awaitClosed(1, "broker")
	r.dial().Do(write)
	version, _ := r.stored()
	equal(t, "version after the upgrade", version, 3)
}

func TestABrokerThatListsNoVersionsGetsRequestsAsTheyCame(t *testing.T) {
	for name, age := range map[string]func(*brokertest.Broker){"0.8": (*brokertest.Broker).AsKafka08, "0.9": (*brokertest.Broker).AsKafka09} {
		t.Run(name, func(t *testing.T) {
			broker := brokertest.Start(t, brokertest.Kafka3())
			age(broker)
			r := startPaced(t, rarely, proxy.Options{}, broker)
			for range 5 {
				c := r.dial()
				c.Do(brokertest.Produce(0, textFor(0, codec.Gzip)))
				r.untouched(c, kmsg.Produce)
			}
			r.await(1, "upstream_errors_total", "reason=probe")
			equal(t, "ApiVersions, which it logs as an error", len(broker.OwnRequests(kmsg.ApiVersions)), 1)
		})
	}
}

func TestOldJoinGroupIsRaisedWithItsSessionTimeout(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{})
	joined := kmsg.NewPtrJoinGroupResponse()
	joined.Members = []kmsg.JoinGroupResponseMember{{MemberID: "m", ProtocolMetadata: []byte("theirs")}}
	r.broker.Answer(joined)
	c := r.dial()
	for version, rebalance := range map[int16]int32{0: 7000, 1: 9000} {
		req := kmsg.NewPtrJoinGroupRequest()
		req.Version, req.SessionTimeoutMillis, req.RebalanceTimeoutMillis = version, 7000, 9000
		req.Protocols = []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: []byte("mine")}}
		resp := c.Do(req).(*kmsg.JoinGroupResponse)
		got := r.broker.Last(t, kmsg.JoinGroup).Body.(*kmsg.JoinGroupRequest)
		equal(t, "version", got.Version, 2)
		equal(t, "rebalance timeout", got.RebalanceTimeoutMillis, rebalance)
		equal(t, "subscription", string(got.Protocols[0].Metadata), "mine")
		equal(t, "member's subscription", string(resp.Members[0].ProtocolMetadata), "theirs")
	}
}

func TestListOffsetsV0GetsAListOfOne(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{})
	r.broker.Answer(&kmsg.ListOffsetsResponse{Topics: []kmsg.ListOffsetsResponseTopic{{
		Topic: brokertest.Topic, Partitions: []kmsg.ListOffsetsResponseTopicPartition{{Offset: 42}},
	}}})
	req := kmsg.NewPtrListOffsetsRequest()
	req.Topics = []kmsg.ListOffsetsRequestTopic{{
		Topic: brokertest.Topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Timestamp: -2, MaxNumOffsets: 5}},
	}}
	offsets := r.dial().Do(req).(*kmsg.ListOffsetsResponse).Topics[0].Partitions[0].OldStyleOffsets
	equal(t, "offsets", len(offsets), 1)
	equal(t, "offset", offsets[0], 42)
	got := r.broker.Last(t, kmsg.ListOffsets).Body.(*kmsg.ListOffsetsRequest)
	equal(t, "version", got.Version, 1)
	equal(t, "timestamp", got.Topics[0].Partitions[0].Timestamp, -2)
}

func TestAVersionThatTheBrokerLacksIsRefusedWithItsRange(t *testing.T) {
	t.Parallel()
	release := brokertest.Kafka3()
	release[kmsg.Fetch] = brokertest.Range{Max: 11}
	r := startWith(t, release, proxy.Options{})
	c := r.dial()
	c.Do(brokertest.Empty(kmsg.ListOffsets, 0)) // one that it has is not translated
	r.untouched(c, kmsg.ListOffsets)
	c.Send(brokertest.Fetch(12, 0))
	c.ExpectClosed()
	r.awaitLog("reason=unsupported_version", "Fetch v12", "v0 to v11")
}
