package proxy_test

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/brokertest"
	"kproxy/proxy"
)

// far is a node id that no first port counts to.
const far = 70001

// startBesideFar runs a proxy on which node 0 has the port that is returned, and node far has none.
func startBesideFar(t *testing.T) (*rig, int32) {
	t.Helper()
	port := brokertest.ReservePort(t)
	return start(t, proxy.Options{Routing: proxy.Routing{FirstPort: port}}), int32(port)
}

// list makes the cluster node 0 and these others.
func (r *rig) list(others ...kmsg.MetadataResponseBroker) {
	r.broker.Answer(&kmsg.MetadataResponse{Brokers: append(others, at(0, r.broker.Port()))})
}

func at(node, port int32) kmsg.MetadataResponseBroker {
	return kmsg.MetadataResponseBroker{NodeID: node, Host: "127.0.0.1", Port: port}
}

// portsGiven asks for Metadata as a client.
func (r *rig) portsGiven() map[int32]int {
	r.Helper()
	ports := map[int32]int{}
	for _, b := range r.dial().Do(brokertest.Empty(kmsg.Metadata, 9)).(*kmsg.MetadataResponse).Brokers {
		ports[b.NodeID] = int(b.Port)
	}
	return ports
}

// occupy listens on a port as some other program would.
func occupy(t *testing.T) (net.Listener, int) {
	t.Helper()
	port := brokertest.ReservePort(t)
	l, err := net.Listen("tcp", loopback(port))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.Close() })
	return l, port
}

func TestMetadataShowsABrokerWithNoAddressAsOffline(t *testing.T) {
	t.Parallel()
	r, port := startBesideFar(t)
	type partition = kmsg.MetadataResponseTopicPartition
	reply := func(controller int32, brokers []kmsg.MetadataResponseBroker, partitions ...partition) *kmsg.MetadataResponse {
		return &kmsg.MetadataResponse{Brokers: brokers, ControllerID: controller, Topics: []kmsg.MetadataResponseTopic{{Topic: new("t"), Partitions: partitions}}}
	}
	both, own, gone := []int32{far, 0}, []int32{0}, []int32{far}
	r.broker.Answer(reply(far, []kmsg.MetadataResponseBroker{at(far, 1), at(0, r.broker.Port())},
		partition{Partition: 0, Leader: 0, Replicas: own, ISR: own},
		partition{Partition: 1, Leader: 0, Replicas: both, ISR: both},
		partition{Partition: 2, Leader: far, LeaderEpoch: 7, Replicas: both, ISR: both}))
	c := r.dial()
	for version := range int16(14) {
		want := reply(0, []kmsg.MetadataResponseBroker{at(0, port)},
			partition{Partition: 0, Leader: 0, Replicas: own, ISR: own},
			partition{Partition: 1, Leader: 0, Replicas: both, ISR: both, OfflineReplicas: gone},
			partition{Partition: 2, ErrorCode: 5, Leader: -1, LeaderEpoch: 7, Replicas: both, ISR: both, OfflineReplicas: gone})
		if version >= 6 {
			want.Topics[0].Partitions[2].ErrorCode = 72
		}
		if want.Version = version; version == 0 {
			want.Topics[0].Partitions[1] = partition{Partition: 1, ErrorCode: 9, Leader: 0, Replicas: own, ISR: own}
			want.Topics[0].Partitions[2] = partition{Partition: 2, ErrorCode: 5, Leader: -1, Replicas: own, ISR: own}
		}
		if got := c.Do(brokertest.Empty(kmsg.Metadata, version)); !bytes.Equal(got.AppendTo(nil), want.AppendTo(nil)) {
			t.Fatalf("v%d: got %+v, want %+v", version, got, want)
		}
	}
	equal(t, "log lines", r.log.count("level=ERROR"), 1)
	equal(t, "that name it", r.log.count("node=70001", "routing.node_ports"), 1)
}

func TestOtherRepliesLoseOnlyTheBrokerWithNoAddress(t *testing.T) {
	t.Parallel()
	r, port := startBesideFar(t)
	// replies returns what the broker says, or else what the client must get.
	replies := func(given bool) []kmsg.Response {
		const host = "127.0.0.1"
		own, brokers, leader, epoch := port, 1, int32(-1), int32(-1)
		lost := kmsg.FindCoordinatorResponseCoordinator{NodeID: -1, Port: -1, ErrorCode: 15, ErrorMessage: new("kproxy has no address for broker 70001")}
		if given {
			own, brokers, leader, epoch = r.broker.Port(), 2, far, 7
			lost = kmsg.FindCoordinatorResponseCoordinator{NodeID: far, Host: host, Port: 1}
		}
		produced := []kmsg.ProduceResponseTopicPartition{{BaseOffset: 42}, {Partition: 1, ErrorCode: 6}}
		produced[1].CurrentLeader.LeaderID, produced[1].CurrentLeader.LeaderEpoch = leader, epoch
		fetched := []kmsg.FetchResponseTopicPartition{{RecordBatches: text(codec.None, 0, 3)}, {Partition: 1, ErrorCode: 6, RecordBatches: []byte{}}}
		fetched[1].CurrentLeader.LeaderID, fetched[1].CurrentLeader.LeaderEpoch = leader, epoch
		shared := []kmsg.ShareFetchResponseTopicPartition{{Records: text(codec.None, 0, 3)}, {Partition: 1, ErrorCode: 6, Records: []byte{}}}
		shared[1].CurrentLeader.LeaderID, shared[1].CurrentLeader.LeaderEpoch = leader, epoch
		acknowledged := []kmsg.ShareAcknowledgeResponseTopicPartition{{}, {Partition: 1, ErrorCode: 6}}
		acknowledged[1].CurrentLeader.LeaderID, acknowledged[1].CurrentLeader.LeaderEpoch = leader, epoch
		return []kmsg.Response{
			&kmsg.FindCoordinatorResponse{
				NodeID: lost.NodeID, Host: lost.Host, Port: lost.Port, ErrorCode: lost.ErrorCode, ErrorMessage: lost.ErrorMessage,
				Coordinators: []kmsg.FindCoordinatorResponseCoordinator{lost, {Host: host, Port: own}},
			},
			&kmsg.DescribeClusterResponse{
				EndpointType: 1, ControllerID: max(leader, 0),
				Brokers: []kmsg.DescribeClusterResponseBroker{{Host: host, Port: own}, {NodeID: far, Host: host, Port: 1}}[:brokers],
			},
			&kmsg.ProduceResponse{
				Topics:  []kmsg.ProduceResponseTopic{{Partitions: produced}},
				Brokers: []kmsg.ProduceResponseBroker{{Host: host, Port: own}, {NodeID: far, Host: host, Port: 1}}[:brokers],
			},
			&kmsg.FetchResponse{
				Topics:  []kmsg.FetchResponseTopic{{Partitions: fetched}},
				Brokers: []kmsg.FetchResponseBroker{{Host: host, Port: own}, {NodeID: far, Host: host, Port: 1}}[:brokers],
			},
			&kmsg.ShareFetchResponse{
				Topics:        []kmsg.ShareFetchResponseTopic{{Partitions: shared}},
				NodeEndpoints: []kmsg.ShareFetchResponseNodeEndpoint{{Host: host, Port: own}, {NodeID: far, Host: host, Port: 1}}[:brokers],
			},
			&kmsg.ShareAcknowledgeResponse{
				Topics:        []kmsg.ShareAcknowledgeResponseTopic{{Partitions: acknowledged}},
				NodeEndpoints: []kmsg.ShareAcknowledgeResponseNodeEndpoint{{Host: host, Port: own}, {NodeID: far, Host: host, Port: 1}}[:brokers],
			},
		}
	}
	r.expectReplies(replies(true), replies(false))
}

func TestAcknowledgementsAreDeliveredBesideAHintThatHasNoAddress(t *testing.T) {
	t.Parallel()
	r, _ := startBesideFar(t)
	r.broker.Handle(kmsg.Produce, func(req *brokertest.Request) {
		resp := brokertest.Acknowledge(req.Body.(*kmsg.ProduceRequest))
		resp.Brokers = []kmsg.ProduceResponseBroker{{NodeID: far, Host: "kafka.invalid", Port: 9092}}
		req.Reply(resp)
	})
	c := r.dial()
	for range 5 { // the later ones take the lane
		resp := c.Do(brokertest.Produce(11, text(codec.None, 0, 1))).(*kmsg.ProduceResponse)
		equal(t, "offset", resp.Topics[0].Partitions[0].BaseOffset, brokertest.BaseOffset)
		equal(t, "hints", len(resp.Brokers), 0)
	}
}

func TestNoCauseOfAMissingAddressTakesTheOtherBrokersAway(t *testing.T) {
	t.Parallel()
	// Each returns the odd broker, given the port of node 0.
	for cause, odd := range map[string]func(r *rig, port int32) kmsg.MetadataResponseBroker{
		"would need port": func(*rig, int32) kmsg.MetadataResponseBroker { return at(far, 1) },
		"is below":        func(*rig, int32) kmsg.MetadataResponseBroker { return at(1, 1) },
		"gives to node 0": func(_ *rig, port int32) kmsg.MetadataResponseBroker { return at(port, 1) },
		"address already in use": func(r *rig, _ int32) kmsg.MetadataResponseBroker {
			_, busy := occupy(r.T)
			return at(int32(busy), 1)
		},
		"bind: address": func(r *rig, _ int32) kmsg.MetadataResponseBroker { return at(brokertest.Port(r.proxy.Addr()), 1) },
		"advertises 127.0.0.1": func(r *rig, _ int32) kmsg.MetadataResponseBroker {
			return at(int32(brokertest.ReservePort(r.T)), brokertest.Port(r.proxy.Addr()))
		},
		"advertises localhost": func(r *rig, port int32) kmsg.MetadataResponseBroker {
			return kmsg.MetadataResponseBroker{NodeID: int32(brokertest.ReservePort(r.T)), Host: "localhost", Port: port}
		},
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			// Ids from 2 up are their own ports.
			port := brokertest.ReservePort(t)
			r := start(t, proxy.Options{Routing: proxy.Routing{FirstPort: 2, FirstNodeID: 2}, NodePorts: map[int32]int{0: port}})
			r.awaitLog("routing to a broker")
			b := odd(r, int32(port))
			node := fmt.Sprint("node=", b.NodeID)
			r.list(b)
			for range 3 {
				equal(t, "ports", fmt.Sprint(r.portsGiven()), fmt.Sprint(map[int32]int{0: port}))
			}
			brokertest.Dial(t, loopback(port)).Do(ping())
			equal(t, "log lines", r.log.count("level=ERROR", node, cause), 1)
			equal(t, "its series", r.metric("broker_unroutable", node), 1)
			equal(t, "all series", r.metric("broker_unroutable"), 1)

			r.list()
			r.portsGiven()
			equal(t, "series once it has left", r.metric("broker_unroutable"), 0)
			equal(t, "a fault is left", slices.ContainsFunc(r.proxy.Brokers(), func(b proxy.Broker) bool { return b.Fault != "" }), false)
		})
	}
}

func TestABrokerIsReachedOnThePortThatItIsGiven(t *testing.T) {
	t.Parallel()
	port, other := brokertest.ReservePort(t), brokertest.Start(t, brokertest.Kafka4())
	ports := map[int32]int{far: port}
	r := start(t, proxy.Options{Routing: proxy.Routing{FirstPort: brokertest.ReservePort(t)}, NodePorts: ports})
	clear(ports) // the proxy has its own
	r.list(at(far, other.Port()))
	equal(t, "port", r.portsGiven()[far], port)
	brokertest.Dial(t, loopback(port)).Do(ping())
	equal(t, "requests at that broker", len(other.Requests(kmsg.Heartbeat)), 1)
}

func TestAListedBrokerGetsItsPortOnceThatIsFree(t *testing.T) {
	t.Parallel()
	broker, other := brokertest.Start(t, brokertest.Kafka4()), brokertest.Start(t, brokertest.Kafka4())
	broker.Handle(kmsg.Metadata, func(req *brokertest.Request) { req.Conn.Close() }) // as for want of a login
	squatter, port := occupy(t)
	r := startProxy(t, proxy.Options{
		Bootstrap: []string{broker.Addr()}, Brokers: map[int32]string{0: broker.Addr(), 1: other.Addr()},
		NodePorts: map[int32]int{1: port},
	})
	equal(t, "series", r.metric("broker_unroutable", "node=1"), 1)
	squatter.Close()
	r.await(0, "broker_unroutable")
	r.wantListed(1, other.Addr(), loopback(port))
	brokertest.Dial(t, loopback(port)).Do(ping())
	equal(t, "requests at that broker", len(other.Requests(kmsg.Heartbeat)), 1)
}

func TestADrainDoesNotHandOutAPortThatIsSomebodyElses(t *testing.T) {
	t.Parallel()
	_, busy := occupy(t)
	r := start(t, proxy.Options{NodePorts: map[int32]int{1: busy}})
	r.awaitLog("routing to a broker")
	r.list(at(1, 1))
	c := r.dial()
	c.Do(brokertest.Empty(kmsg.Metadata, 9))
	draining, resume := context.WithCancel(t.Context())
	defer resume()
	r.broker.Handle(kmsg.Metadata, func(req *brokertest.Request) {
		<-draining.Done()
		req.Reply(&kmsg.MetadataResponse{Brokers: []kmsg.MetadataResponseBroker{at(0, r.broker.Port()), at(1, 1)}})
	})
	c.Send(brokertest.Empty(kmsg.Metadata, 9))
	r.awaitRequests(2, kmsg.Metadata)
	go func() { _ = r.proxy.Shutdown(context.WithoutCancel(t.Context())) }()
	brokertest.Eventually(t, "it drains", r.proxy.Stopping)
	resume()
	equal(t, "brokers", len(c.Receive().(*kmsg.MetadataResponse).Brokers), 1)
}

func TestAConsumerIsNotSentToAFollowerWithNoAddress(t *testing.T) {
	t.Parallel()
	squatter, port := occupy(t)
	r := start(t, proxy.Options{NodePorts: map[int32]int{1: port}})
	r.awaitLog("routing to a broker")
	r.list(at(1, 1))
	r.portsGiven()
	r.broker.SetLog(0, text(codec.None, 0, 3))
	r.broker.Handle(kmsg.Fetch, func(req *brokertest.Request) {
		resp := r.broker.ReadLog(req.Body.(*kmsg.FetchRequest))
		if p := &resp.Topics[0].Partitions[0]; req.Body.(*kmsg.FetchRequest).Rack == "b" {
			p.PreferredReadReplica, p.RecordBatches = 1, nil
		}
		req.Reply(resp)
	})
	c, req := r.dial(), brokertest.Fetch(12, 0)
	req.Rack = "b"
	equal(t, "follower", fetch(c, req)[0].PreferredReadReplica, -1)
	sameBytes(t, "records from the leader", fetch(c, req)[0].RecordBatches, text(codec.None, 0, 3))

	squatter.Close()
	r.await(0, "broker_unroutable")
	equal(t, "follower once it has its port", fetch(c, req)[0].PreferredReadReplica, 1)
}
