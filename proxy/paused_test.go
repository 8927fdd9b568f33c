package proxy_test

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/brokertest"
	"kproxy/internal/certtest"
	"kproxy/internal/upstream"
	"kproxy/proxy"
)

// rarely leaves nothing to the clock: bootstrap brokers are checked once, and none is hurried.
func rarely(n *upstream.Network) {
	n.HeadStart, n.Precedence, n.Silence, n.Period = time.Hour, time.Hour, time.Hour, time.Hour
}

// often finds a broker silent soon, and otherwise hurries none.
func often(n *upstream.Network) {
	rarely(n)
	n.Silence, n.Period = time.Second, 20*time.Millisecond
}

// startPaced runs a proxy in front of brokers, unless o has a bootstrap list. It
// must come before any t.Parallel.
func startPaced(t *testing.T, pace func(*upstream.Network), o proxy.Options, brokers ...*brokertest.Broker) (r *rig) {
	t.Helper()
	if o.Bootstrap == nil {
		for _, b := range brokers {
			o.Bootstrap = append(o.Bootstrap, b.Addr())
		}
	}
	network := upstream.DefaultNetwork()
	pace(&network)
	proxy.WithNetwork(network, func() { r = startProxy(t, o) })
	r.broker = brokers[0]
	return r
}

func (r *rig) awaitErrors(atLeast int, reason string) {
	r.Helper()
	brokertest.Eventually(r.T, fmt.Sprintf("there are %d errors of %s", atLeast, reason), func() bool {
		return r.metric("upstream_errors_total", "reason="+reason) >= atLeast
	})
}

// writeAndLeave sends what only a translation can store on Kafka 4, and cannot be repeated.
func (r *rig) writeAndLeave() {
	c := r.dial()
	c.Send(brokertest.OneWay(2, textFor(2, codec.None)))
	c.Close()
}

func (r *rig) awaitTranslatedWrites(n int) {
	r.Helper()
	r.awaitRequests(n, kmsg.Produce)
	equal(r.T, "writes", len(r.broker.Requests(kmsg.Produce)), n)
	for _, req := range r.broker.Requests(kmsg.Produce) {
		equal(r.T, "upstream version", req.Version, 3)
	}
}

func TestWritesWaitForAPausedBrokerThoughTheirClientsLeave(t *testing.T) {
	for _, upstream := range []string{"plain", "TLS", "SASL"} {
		t.Run(upstream, func(t *testing.T) {
			o := proxy.Options{Limits: proxy.Limits{StallTimeout: 200 * time.Millisecond}}
			broker := brokertest.Start(t, brokertest.Kafka4())
			switch upstream {
			case "TLS":
				p := newPKI(t)
				broker, o.Security.Upstream = brokertest.StartTLS(t, brokertest.Kafka4(), p.broker), p.security.Upstream
			case "SASL":
				broker.WantLogin()
				o.Security.SASL = &proxy.SASL{Mechanism: "PLAIN", Username: "app", PasswordFile: filepath.Join(t.TempDir(), "password")}
				certtest.WriteFile(t, o.Security.SASL.PasswordFile, []byte("right"))
			}
			resume := broker.Pause()
			r := startPaced(t, often, o, broker)
			t.Parallel()
			const clients = 5
			for range clients {
				r.writeAndLeave()
			}
			r.await(clients, "connections")
			r.awaitErrors(r.metric("upstream_errors_total", "reason=silent")+clients+3, "silent") // each, and the watch over again
			resume()
			r.awaitTranslatedWrites(clients)
		})
	}
}

func TestOnlyAWriteWithoutAcksOutlastsAttemptsToConnectThatTimeOut(t *testing.T) {
	var timesOut atomic.Bool
	timesOut.Store(true)
	r := startPaced(t, func(n *upstream.Network) {
		n.Dial = time.Second
		n.Lookup = func(ctx context.Context, host string) ([]string, error) {
			if timesOut.Load() {
				<-ctx.Done()
				return nil, &net.DNSError{IsTimeout: true}
			}
			return []string{host}, nil
		}
	}, proxy.Options{}, brokertest.Start(t, brokertest.Kafka4()))
	t.Parallel()
	r.writeAndLeave()
	expectReset(t, r.proxy.Addr().String()) // one with nothing to lose
	repeats := r.dial()
	repeats.Send(brokertest.Produce(2, textFor(2, codec.None)))
	repeats.ExpectClosed()
	timesOut.Store(false)
	r.awaitTranslatedWrites(1)
}

func TestAClientThatLeavesAPausedBrokerWithNoWriteIsLetGo(t *testing.T) {
	broker := brokertest.Start(t, brokertest.Kafka4())
	resume := broker.Pause()
	r := startPaced(t, often, proxy.Options{Limits: proxy.Limits{StallTimeout: 200 * time.Millisecond}}, broker)
	t.Parallel()
	leaving, staying := r.dial(), r.dial()
	leaving.Send(brokertest.Empty(kmsg.ApiVersions, 3))
	leaving.Close()
	staying.Send(ping())
	r.awaitClosed(1, "client")
	resume()
	staying.Receive()
	staying.Do(ping())
}

func TestNoHangUpMakesKafka4AnOldBroker(t *testing.T) {
	for hangUps := range 5 {
		t.Run(fmt.Sprint(hangUps), func(t *testing.T) {
			broker := brokertest.Start(t, brokertest.Kafka4())
			r := startPaced(t, rarely, proxy.Options{}, broker)
			t.Parallel()
			brokertest.Eventually(t, "discovery and the watch are done", func() bool { return len(broker.OwnRequests(kmsg.Metadata)) >= 3 })
			var asked atomic.Int32
			broker.Handle(kmsg.ApiVersions, func(req *brokertest.Request) {
				if int(asked.Add(1)) <= hangUps {
					req.Conn.Close()
				} else {
					broker.Default(req)
				}
			})
			r.writeAndLeave()
			r.awaitTranslatedWrites(1)
		})
	}
}

func TestABrokerThatTakesOnlyOneConnectionStoresTheWrite(t *testing.T) {
	t.Parallel()
	broker := brokertest.Start(t, brokertest.Kafka4())
	broker.Refuse(func(_, open int) bool { return open > 0 })
	r := startProxy(t, proxy.Options{Bootstrap: []string{broker.Addr()}})
	r.broker = broker
	r.writeAndLeave()
	r.awaitTranslatedWrites(1)
}

func TestABrokerThatHungUpOnEveryoneIsServedOnceItStops(t *testing.T) {
	broker := brokertest.Start(t, brokertest.Kafka4())
	broker.Refuse(func(int, int) bool { return true })
	r := startPaced(t, often, proxy.Options{}, broker)
	t.Parallel()
	expectReset(t, r.proxy.Addr().String())
	broker.Refuse(nil)
	r.awaitLog("routing to a broker")
	r.writeAndLeave()
	r.awaitTranslatedWrites(1)
	equal(t, "log lines about a login", r.log.count("login"), 0)
}

// heartbeats has n new clients send one each, and returns how many reached a broker.
func (r *rig) heartbeats(n int, at *brokertest.Broker) int {
	before := len(at.Requests(kmsg.Heartbeat))
	for range n {
		c := r.dial()
		c.Do(ping())
		c.Close()
	}
	return len(at.Requests(kmsg.Heartbeat)) - before
}

func TestASilentBootstrapBrokerIsPassedOverUntilItAnswers(t *testing.T) {
	for _, listener := range []string{"plain", "login", "identities"} {
		t.Run(listener, func(t *testing.T) {
			var o proxy.Options
			start, greet := func() *brokertest.Broker { return member(t, "ours") }, func(r *rig) *brokertest.Client { return r.dial() }
			switch listener {
			case "login":
				start, greet = func() *brokertest.Broker { return wantingLogin(t, "ours") }, func(r *rig) *brokertest.Client { return logIn(r.dial()) }
			case "identities":
				p := newPKI(t)
				alice := p.addIdentity("alice", p.ca)
				o.Security = p.security
				start, greet = func() *brokertest.Broker { return brokertest.StartTLS(t, brokertest.Kafka4(), p.broker) }, func(r *rig) *brokertest.Client { return r.dialAs(alice) }
			}
			silent, other := start(), start()
			r := startPaced(t, often, o, silent, other)
			t.Parallel()
			greet(r).Do(ping())
			begins, ends := []string{"level=WARN", "is silent", silent.Addr()}, []string{"answers again", silent.Addr()}

			resume := silent.Pause()
			r.awaitLog(begins...)
			r.awaitErrors(2, "silent")
			for range 4 {
				greet(r).Do(ping()) // it would hang at the silent one
			}
			equal(t, "log lines", r.log.count(begins...)-r.log.count(ends...), 1)

			resume()
			before := len(silent.Requests(kmsg.Heartbeat))
			brokertest.Eventually(t, "it has a client again", func() bool {
				c := greet(r)
				defer c.Close()
				c.Do(ping())
				return len(silent.Requests(kmsg.Heartbeat)) > before
			})
			r.awaitLog(ends...)
		})
	}
}

func TestAClientMovesOnFromABrokerThatIsNotYetKnownToBeSilent(t *testing.T) {
	silent, other := member(t, "ours"), member(t, "ours")
	silent.Pause()
	r := startPaced(t, func(n *upstream.Network) {
		rarely(n)
		n.HeadStart, n.Precedence = 20*time.Millisecond, 20*time.Millisecond
	}, proxy.Options{}, silent, other)
	equal(t, "requests at the other", r.heartbeats(4, other), 4)
}

func TestASlowBrokerIsNotGivenUpForOneThatIsDown(t *testing.T) {
	slow := member(t, "ours")
	resume := slow.Pause()
	r := startPaced(t, func(n *upstream.Network) {
		often(n)
		n.HeadStart = time.Millisecond
	}, proxy.Options{Bootstrap: []string{slow.Addr(), loopback(brokertest.ReservePort(t))}}, slow)
	t.Parallel()
	r.writeAndLeave()
	r.awaitErrors(3, "silent")
	resume()
	r.awaitTranslatedWrites(1)
}

func TestALongPollIsNoSilence(t *testing.T) {
	r := startPaced(t, func(n *upstream.Network) { n.Period = time.Millisecond }, proxy.Options{}, member(t, "ours"))
	resume := r.broker.Hold(kmsg.Fetch)
	c := r.dial()
	c.Send(brokertest.Fetch(12, 0))
	r.awaitRequests(1, kmsg.Fetch)
	before := r.broker.Accepted()
	brokertest.Eventually(t, "the broker has been checked again", func() bool { return r.broker.Accepted() > before+3 })
	resume()
	c.Receive()
	equal(t, "errors", r.metric("upstream_errors_total"), 0)
}

func TestABootstrapBrokerThatWasDownGetsClientsAgain(t *testing.T) {
	address, other := loopback(brokertest.ReservePort(t)), member(t, "ours")
	r := startPaced(t, often, proxy.Options{Bootstrap: []string{address, other.Addr()}}, other)
	r.awaitLog("cannot reach the broker")
	equal(t, "requests at the other", r.heartbeats(2, other), 2)
	back := brokertest.StartAt(t, brokertest.Kafka4(), address)
	brokertest.Eventually(t, "it has a client", func() bool { return r.heartbeats(1, back) == 1 })
}

func TestAClientMovesOnFromASilentBrokerToOneThatWasDown(t *testing.T) {
	address, other := loopback(brokertest.ReservePort(t)), member(t, "ours")
	r := startPaced(t, func(n *upstream.Network) {
		rarely(n)
		n.HeadStart = 50 * time.Millisecond
	}, proxy.Options{Bootstrap: []string{address, other.Addr()}}, other)
	r.awaitLog("cannot reach the broker")
	r.awaitLog("routing to a broker")
	defer other.Pause()()
	back := brokertest.StartAt(t, brokertest.Kafka4(), address)
	r.dial().Do(ping())
	equal(t, "requests at the one that is back", len(back.Requests(kmsg.Heartbeat)), 1)
}
