package proxy_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/brokertest"
	"kproxy/proxy"
)

func loopback(port int) string { return fmt.Sprint("127.0.0.1:", port) }

// repliesNaming returns each of the seven replies with a broker's address in it.
func repliesNaming(node int32, host string, port int32) []kmsg.Response {
	return []kmsg.Response{
		&kmsg.MetadataResponse{Brokers: []kmsg.MetadataResponseBroker{{NodeID: node, Host: host, Port: port}}},
		&kmsg.FindCoordinatorResponse{
			NodeID: node, Host: host, Port: port,
			Coordinators: []kmsg.FindCoordinatorResponseCoordinator{{NodeID: -1, Port: -1, ErrorCode: 15}, {NodeID: node, Host: host, Port: port}},
		},
		&kmsg.DescribeClusterResponse{EndpointType: 1, Brokers: []kmsg.DescribeClusterResponseBroker{{NodeID: node, Host: host, Port: port}}},
		&kmsg.ProduceResponse{Brokers: []kmsg.ProduceResponseBroker{{NodeID: node, Host: host, Port: port}}},
		&kmsg.FetchResponse{Brokers: []kmsg.FetchResponseBroker{{NodeID: node, Host: host, Port: port}}},
		&kmsg.ShareFetchResponse{NodeEndpoints: []kmsg.ShareFetchResponseNodeEndpoint{{NodeID: node, Host: host, Port: port}}},
		&kmsg.ShareAcknowledgeResponse{NodeEndpoints: []kmsg.ShareAcknowledgeResponseNodeEndpoint{{NodeID: node, Host: host, Port: port}}},
	}
}

// expectReplies has the broker give each reply in every version with addresses,
// and checks that the client gets the matching one of want.
func (r *rig) expectReplies(given, want []kmsg.Response) {
	r.Helper()
	c := r.dial()
	for i, resp := range given {
		key := kmsg.Key(resp.Key())
		r.broker.Answer(resp)
		for version := map[kmsg.Key]int16{kmsg.Produce: 10, kmsg.Fetch: 16}[key]; version <= resp.MaxVersion(); version++ {
			req := brokertest.Empty(key, version)
			if key == kmsg.Produce {
				req = brokertest.Produce(version, text(codec.None, 0, 1))
			}
			got := c.Do(req)
			if want[i].SetVersion(version); !bytes.Equal(got.AppendTo(nil), want[i].AppendTo(nil)) {
				r.Fatalf("%s v%d: got %+v, want %+v", key.Name(), version, got, want[i])
			}
		}
	}
}

func TestEveryReplyGivesABrokerTheSameWorkingPort(t *testing.T) {
	t.Parallel()
	const node = 1001
	for i := range repliesNaming(0, "", 0) { // each is the first to name the broker
		port, unseen := brokertest.ReservePort(t), brokertest.Start(t, brokertest.Kafka4())
		r := start(t, proxy.Options{Routing: proxy.Routing{AdvertisedHost: "proxy.invalid", FirstPort: port - 1, FirstNodeID: node - 1}})
		r.expectReplies(repliesNaming(node, "127.0.0.1", unseen.Port())[i:i+1], repliesNaming(node, "proxy.invalid", int32(port))[i:i+1])
		brokertest.Dial(t, loopback(port)).Do(ping())
		equal(t, "requests at that broker", len(unseen.Requests(kmsg.Heartbeat)), 1)
	}
}

func TestSidecarSwapsOnlyThePort(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{Routing: proxy.Routing{Mode: proxy.Sidecar, AdvertisedPort: 7000}})
	r.expectReplies(repliesNaming(3, "kafka-3.invalid", 9092), repliesNaming(3, "kafka-3.invalid", 7000))
}

func TestDirectChangesNoAddress(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{Routing: proxy.Routing{Mode: proxy.Direct}})
	r.expectReplies(repliesNaming(3, "kafka-3.invalid", 9092), repliesNaming(3, "kafka-3.invalid", 9092))
}

func TestErrorEntriesAndControllersKeepTheirAddresses(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{Routing: proxy.Routing{Mode: proxy.Sidecar}})
	replies := func() []kmsg.Response { return repliesNaming(-1, "", -1) }
	r.expectReplies(replies(), replies())

	controllers := []kmsg.DescribeClusterResponseBroker{{NodeID: 9, Host: "controller.invalid", Port: 9093}}
	r.broker.Answer(&kmsg.DescribeClusterResponse{EndpointType: 2, Brokers: controllers})
	if got := r.dial().Do(brokertest.Empty(kmsg.DescribeCluster, 1)).(*kmsg.DescribeClusterResponse).Brokers; !reflect.DeepEqual(got, controllers) {
		t.Errorf("got %+v", got)
	}
}

func TestAPortFollowsItsBrokerToANewAddress(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{})
	r.awaitLog("routing to a broker")
	ask := func() string {
		return loopback(int(r.dial().Do(brokertest.Empty(kmsg.Metadata, 9)).(*kmsg.MetadataResponse).Brokers[0].Port))
	}
	before, moved := ask(), brokertest.Start(t, brokertest.Kafka4())
	r.broker.Answer(repliesNaming(0, "127.0.0.1", moved.Port())[0])
	equal(t, "address", ask(), before)
	brokertest.Dial(t, before).Do(ping())
	equal(t, "requests at the new address", len(moved.Requests(kmsg.Heartbeat)), 1)
}

func TestNoClientIsSentToAPortThatIsNotKproxys(t *testing.T) {
	t.Parallel()
	other := brokertest.Start(t, brokertest.Kafka4())
	for cause, routing := range map[string]proxy.Routing{
		"address already in use": {FirstPort: int(other.Port())},
		"routing.first_node_id":  {FirstPort: int(other.Port()), FirstNodeID: 5},
	} {
		r := start(t, proxy.Options{Routing: routing})
		r.awaitLog("level=ERROR", "clients cannot be served", cause)
		c := r.dial()
		c.Send(brokertest.Empty(kmsg.Metadata, 9))
		c.ExpectClosed()
		r.awaitClosed(1, "no_route")
	}
}

func TestStartRefusesWhatCannotWork(t *testing.T) {
	t.Parallel()
	broker := brokertest.Start(t, brokertest.Kafka4())
	one, free := []string{broker.Addr()}, "127.0.0.1:0"
	for cause, o := range map[string]proxy.Options{
		"address already in use":   {Bootstrap: one, Listen: broker.Addr()},
		"no bootstrap":             {Listen: free},
		"missing port":             {Bootstrap: one, Listen: "127.0.0.1"},
		"needs an advertised host": {Bootstrap: one, Listen: ":0"},
		"unknown routing mode":     {Bootstrap: one, Listen: free, Routing: proxy.Routing{Mode: "other"}},
		"takes one broker":         {Bootstrap: []string{broker.Addr(), broker.Addr()}, Listen: free, Routing: proxy.Routing{Mode: proxy.Direct}},
	} {
		if _, err := proxy.Start(o); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}

func TestListedBrokersAreServedAtOnceOnAClusterThatCannotBeAsked(t *testing.T) {
	t.Parallel()
	broker := brokertest.Start(t, brokertest.Kafka4())
	broker.WantLogin()
	listed := startProxy(t, proxy.Options{Bootstrap: []string{broker.Addr()}, Brokers: map[int32]string{7: broker.Addr()}})
	port := regexp.MustCompile(`node=7 port=(\d+)`).FindStringSubmatch(listed.log.String())[1]
	logIn(brokertest.Dial(t, "127.0.0.1:"+port)).Do(ping())

	unlisted := startProxy(t, proxy.Options{Bootstrap: []string{broker.Addr()}})
	brokertest.Eventually(t, "both have asked again", func() bool { return broker.FailedLogins() >= 6 })
	unlisted.awaitLog("upstream.brokers")
	equal(t, "warnings without the list", unlisted.log.count("level=WARN"), 1)
	equal(t, "warnings with it", listed.log.count("level=WARN"), 0)
}

func TestStartFailsIfAListedBrokersPortIsTaken(t *testing.T) {
	t.Parallel()
	broker := brokertest.Start(t, brokertest.Kafka4())
	_, err := proxy.Start(proxy.Options{
		Bootstrap: []string{broker.Addr()}, Listen: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler),
		Brokers: map[int32]string{0: "127.0.0.2:9092"}, Routing: proxy.Routing{FirstPort: int(broker.Port())},
	})
	equal(t, "the port is in use", errors.Is(err, syscall.EADDRINUSE), true)
}

func TestABrokerThatStartsLaterGetsItsPortWithoutAClientAsking(t *testing.T) {
	t.Parallel()
	address, port := loopback(brokertest.ReservePort(t)), brokertest.ReservePort(t)
	r := startProxy(t, proxy.Options{Bootstrap: []string{address}, Routing: proxy.Routing{FirstPort: port}})
	for range 3 {
		expectReset(t, r.proxy.Addr().String())
	}
	r.awaitClosed(3, "broker_unreachable")
	equal(t, "log lines", r.log.count("level=WARN", "cannot reach the broker"), 1)

	brokertest.StartAt(t, brokertest.Kafka4(), address)
	r.awaitLog("routing to a broker")
	brokertest.Dial(t, loopback(port)).Do(ping())
}

func TestABootstrapBrokerThatIsDownIsPassedOver(t *testing.T) {
	t.Parallel()
	r := startProxy(t, proxy.Options{Bootstrap: []string{loopback(brokertest.ReservePort(t)), brokertest.Start(t, brokertest.Kafka4()).Addr()}})
	for range 4 {
		r.dial().Do(ping())
	}
}

func TestABrokerThatAdvertisesKproxyIsNotRoutedInALoop(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{})
	r.broker.Answer(repliesNaming(0, "127.0.0.1", brokertest.Port(r.proxy.Addr()))[0])
	c := r.dial()
	c.Send(brokertest.Empty(kmsg.Metadata, 9))
	c.ExpectClosed()
	r.awaitLog("reason=no_route", "routing.mode: direct")
}
