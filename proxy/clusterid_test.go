package proxy_test

import (
	"context"
	"fmt"
	"regexp"
	"runtime"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/brokertest"
	"kproxy/internal/upstream"
	"kproxy/proxy"
)

func member(t *testing.T, cluster string) *brokertest.Broker {
	t.Helper()
	b := brokertest.Start(t, brokertest.Kafka4())
	b.SetClusterID(cluster)
	return b
}

func wantingLogin(t *testing.T, cluster string) *brokertest.Broker {
	t.Helper()
	b := member(t, cluster)
	b.WantLogin()
	return b
}

func logIn(c *brokertest.Client) *brokertest.Client {
	c.Do(brokertest.Empty(kmsg.ApiVersions, 3))
	c.Do(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
	c.Do(brokertest.Empty(kmsg.SASLAuthenticate, 1))
	return c
}

func wantNoRequests(t *testing.T, b *brokertest.Broker) {
	t.Helper()
	for key := range kmsg.Key(kmsg.MaxKey + 1) {
		equal(t, key.Name()+" requests at the other cluster", len(b.Requests(key)), 0)
	}
}

func TestKproxyStaysWithTheFirstClusterInTheListThoughItAnswersLast(t *testing.T) {
	ours, theirs := member(t, "ours"), member(t, "theirs")
	resume := ours.Pause()
	r := startPaced(t, func(n *upstream.Network) {
		often(n)
		n.Silence = brokertest.Patience
	}, proxy.Options{}, ours, theirs)
	brokertest.Eventually(t, "the second has answered", func() bool { return len(theirs.OwnRequests(kmsg.Metadata)) >= 2 })
	resume()
	r.awaitLog("level=ERROR", "broker="+theirs.Addr(), "broker_cluster_id=theirs", " cluster_id=ours")
	r.awaitErrors(5, "cluster_id") // with no client

	equal(t, "requests at ours", r.heartbeats(6, ours), 6)
	wantNoRequests(t, theirs)
	equal(t, "log lines", r.log.count("level=ERROR"), 1)
	r.awaitLog("routing to a broker")
	equal(t, "routes to theirs", r.log.count("routing to a broker", theirs.Addr()), 0)
}

func TestAGivenClusterIDOverridesTheOrder(t *testing.T) {
	t.Parallel()
	ours, theirs := member(t, "ours"), member(t, "theirs")
	r := startProxy(t, proxy.Options{Bootstrap: []string{theirs.Addr(), ours.Addr()}, ClusterID: "ours"})
	equal(t, "requests at ours", r.heartbeats(6, ours), 6)
	wantNoRequests(t, theirs)
}

func TestABrokerWithNoClusterIDIsLetThrough(t *testing.T) {
	t.Parallel()
	r := startWith(t, kafka010(false), proxy.Options{ClusterID: "ours"})
	r.dial().Do(ping())
	equal(t, "errors", r.metric("upstream_errors_total"), 0)
}

func TestABrokerThatIsReplacedByOneOfAnotherClusterGetsNoClient(t *testing.T) {
	for _, mode := range []proxy.Mode{proxy.Ports, proxy.Sidecar, proxy.Direct} {
		r := startPaced(t, rarely, proxy.Options{Routing: proxy.Routing{Mode: mode}}, member(t, "ours"))
		r.dial().Do(ping()) // stays connected, like one whose loss has not shown yet
		r.broker.SetClusterID("theirs")
		expectReset(t, r.proxy.Addr().String())
		r.awaitLog("broker_cluster_id=theirs")
		r.broker.SetClusterID("ours")
		r.dial().Do(ping())
	}
}

func TestAListedBrokerOfAnotherClusterGetsNoClient(t *testing.T) {
	theirs := member(t, "theirs")
	r := startPaced(t, rarely, proxy.Options{Brokers: map[int32]string{7: theirs.Addr()}}, member(t, "ours"))
	expectReset(t, "127.0.0.1:"+regexp.MustCompile(`node=7 port=(\d+)`).FindStringSubmatch(r.log.String())[1])
	r.awaitLog("broker_cluster_id=theirs")
}

func TestACoordinatorOfAnotherClusterGetsNoCommit(t *testing.T) {
	t.Parallel()
	ours, theirs := member(t, "ours"), member(t, "theirs")
	release := brokertest.Kafka4()
	release[kmsg.OffsetCommit] = brokertest.Range{Min: 2, Max: 9}
	ours.Upgrade(release)
	ours.Answer(commitReply(kerr.NotCoordinator.Code))
	ours.Answer(&kmsg.FindCoordinatorResponse{NodeID: 1, Host: "127.0.0.1", Port: theirs.Port()})
	r := startProxy(t, proxy.Options{Bootstrap: []string{ours.Addr()}})
	c := r.dial()
	c.Send(&kmsg.OffsetCommitRequest{Group: "g"})
	r.awaitErrors(2, "cluster_id")
	ours.Answer(commitReply(0))
	c.Receive()
	wantNoRequests(t, theirs)
}

func TestEachAddressOfANameIsCheckedByItself(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has 127.0.0.2 without an alias")
	}
	ours := member(t, "ours")
	theirs := brokertest.StartAt(t, brokertest.Kafka4(), fmt.Sprint("127.0.0.2:", ours.Port()))
	theirs.SetClusterID("theirs")
	r := startPaced(t, func(n *upstream.Network) {
		n.Period = 20 * time.Millisecond
		n.Lookup = func(context.Context, string) ([]string, error) { return []string{"127.0.0.2", "127.0.0.1"}, nil }
	}, proxy.Options{Bootstrap: []string{fmt.Sprint("kafka.test:", ours.Port())}, ClusterID: "ours"}, ours)
	equal(t, "requests at ours", r.heartbeats(4, ours), 4)
	r.awaitErrors(10, "cluster_id")
	wantNoRequests(t, theirs)
}

func TestABrokerThatWantsALoginIsCheckedAfterTheClients(t *testing.T) {
	ours, theirs := wantingLogin(t, "ours"), wantingLogin(t, "theirs")
	r := startPaced(t, often, proxy.Options{ClusterID: "ours"}, theirs, ours)
	refused := 0
	for range 10 {
		c := logIn(r.dial())
		c.Send(brokertest.Produce(2, textFor(2, codec.None)))
		if _, err := c.Next(); err != nil {
			refused++
		}
	}
	equal(t, "clients that had to try again", refused, 1)
	equal(t, "writes at ours", len(ours.Requests(kmsg.Produce)), 9)
	equal(t, "writes at theirs", len(theirs.Requests(kmsg.Produce)), 0)
	r.awaitLog("broker_cluster_id=theirs")
	r.awaitErrors(5, "cluster_id")
}

func TestOnlyTheFirstContactFailsALogin(t *testing.T) {
	r := startPaced(t, often, proxy.Options{Routing: proxy.Routing{Mode: proxy.Direct}}, wantingLogin(t, "ours"))
	var clients []*brokertest.Client
	for range 20 {
		clients = append(clients, r.dial())
	}
	for _, c := range clients {
		logIn(c).Do(ping())
	}
	before := r.broker.Accepted()
	brokertest.Eventually(t, "the broker has been checked again", func() bool { return r.broker.Accepted() > before+3 })
	equal(t, "failed logins", r.broker.FailedLogins(), 1)
}

func TestAHangUpThatLooksLikeAWantedLoginHidesNoCluster(t *testing.T) {
	broker := member(t, "theirs")
	broker.Handle(kmsg.Metadata, func(req *brokertest.Request) {
		broker.Handle(kmsg.Metadata, nil)
		req.Conn.Close()
	})
	r := startPaced(t, rarely, proxy.Options{ClusterID: "ours", Routing: proxy.Routing{Mode: proxy.Direct}}, broker)
	expectRefused(t, r.dial())
	r.awaitLog("broker_cluster_id=theirs")
	expectReset(t, r.proxy.Addr().String()) // with no request, so the check is no longer put off
	wantNoRequests(t, broker)
}

func TestAKnownForeignBrokerGetsNoLoginWhileOursIsPaused(t *testing.T) {
	ours, theirs := wantingLogin(t, "ours"), wantingLogin(t, "theirs")
	r := startPaced(t, often, proxy.Options{ClusterID: "ours"}, ours, theirs)
	for r.log.count("another cluster") == 0 {
		c := logIn(r.dial())
		c.Send(ping())
		_, _ = c.Next()
	}
	before, resume := len(theirs.Requests(kmsg.SASLHandshake)), ours.Pause()
	r.awaitLog("is silent")
	clients := []*brokertest.Client{r.dial(), r.dial(), r.dial(), r.dial()}
	for _, c := range clients {
		c.Send(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
	}
	r.awaitErrors(r.metric("upstream_errors_total", "reason=silent")+1, "silent")
	resume()
	for _, c := range clients {
		c.Receive()
	}
	equal(t, "logins at the other cluster", len(theirs.Requests(kmsg.SASLHandshake)), before)
}

// A broker takes a client's software from the last ApiVersions on its connection.
func TestTheCheckAfterALoginDoesNotAskForVersionsAgain(t *testing.T) {
	b := wantingLogin(t, "ours")
	c := logIn(startPaced(t, rarely, proxy.Options{}, b).dial())
	c.Do(ping())
	for _, own := range b.OwnRequests(kmsg.ApiVersions) {
		equal(t, "on the client's connection", own.Conn == b.Last(t, kmsg.Heartbeat).Conn, false)
	}
}
