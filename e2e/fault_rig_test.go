//go:build e2e

package e2e

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"strconv"
	"testing"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/client"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/links"
	"kproxy/e2e/internal/loopback"
	"kproxy/e2e/internal/pki"
	"kproxy/e2e/internal/traffic"
)

// faultRig is traffic on the path: clients, front links, kproxy, back links, three brokers.
type faultRig struct {
	t           *testing.T
	rng         *rand.Rand
	traffic     *traffic.Traffic
	front, back *links.Links
	proxy       *kproxy.Proxy
	cluster     *faultCluster
	partitions  []*kafka.Partition

	frontHost netip.Addr
	// tlsConfig is empty for plain text.
	tlsConfig string
	reloads   int
}

// faultRules take turns. No producer sends their produce codecs, and nobody stores their fetch codec.
var faultRules = []struct {
	produce batch.Codec
	maxWait string // for writes
	merge   string
}{{batch.Zstd, "20ms", "all"}, {batch.LZ4, "0s", "same_producer"}}

const faultFetchCodec = batch.Snappy

var sessionMillis = fmt.Sprint(traffic.SessionTimeout.Milliseconds())

var replicatedSettings = map[string]string{
	"min.insync.replicas":                      "2",
	"transaction.state.log.num.partitions":     "3",
	"transaction.state.log.replication.factor": "3",
	"transaction.state.log.min.isr":            "2",
	"offsets.topic.num.partitions":             "3",
	"offsets.topic.replication.factor":         "3",
	"group.min.session.timeout.ms":             sessionMillis,
	"group.consumer.min.session.timeout.ms":    sessionMillis,
	"group.consumer.session.timeout.ms":        sessionMillis,
	"group.consumer.assignment.interval.ms":    "0",
	// A killed broker soon loses its partitions, and gets them back to lose them again.
	"broker.session.timeout.ms":               "8000",
	"auto.leader.rebalance.enable":            "true",
	"leader.imbalance.check.interval.seconds": "1",
}

// faultCluster is three brokers behind links, which they advertise.
type faultCluster struct {
	*kafka.Cluster
	owner *testing.T
	seed  uint64
	// The brokers replicate over the plain links too.
	plain, tls brokerLinks
}

type brokerLinks struct {
	*links.Links
	bootstrap netip.AddrPort
}

func startFaultCluster(t *testing.T, defaultSeed uint64) *faultCluster {
	t.Helper()
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("KPROXY_FAULT_SEED"), fmt.Sprint(defaultSeed)), 10, 64)
	if err != nil {
		t.Fatalf("KPROXY_FAULT_SEED: %v", err)
	}
	fmt.Printf("%s: KPROXY_FAULT_SEED=%d\n", t.Name(), seed) // t.Log would lose it in a timeout.
	c := &faultCluster{owner: t, seed: seed}

	reserve := func() map[int32]netip.AddrPort {
		advertised, firstPort := map[int32]netip.AddrPort{}, loopback.Reserve(t)
		for id := int32(1); id <= 3; id++ {
			advertised[id] = netip.AddrPortFrom(loopback.Localhost, firstPort+uint16(id))
		}
		return advertised
	}
	plain, tls := reserve(), reserve()
	c.Cluster = kafka.Start(t, kafka.Options{
		Version: kafka.Latest, Brokers: 3, Listeners: []kafka.Listener{kafka.TLS}, Advertised: plain, AdvertisedTLS: tls, Settings: replicatedSettings,
	})
	plainRoutes, tlsRoutes := map[netip.AddrPort]netip.AddrPort{}, map[netip.AddrPort]netip.AddrPort{}
	for _, b := range c.Brokers {
		plainRoutes[plain[b.ID]], tlsRoutes[tls[b.ID]] = b.Addr, b.At(kafka.TLS)
	}
	c.plain, c.tls = brokerLinks{links.Start(t, plainRoutes), plain[1]}, brokerLinks{links.Start(t, tlsRoutes), tls[1]}
	return c
}

// run runs test in plain text, and then with TLS on both sides of kproxy.
func (c *faultCluster) run(t *testing.T, test func(*faultRig)) {
	t.Helper()
	if t.Run("plain", func(t *testing.T) { test(c.startRig(t, false)) }) {
		t.Run("TLS", func(t *testing.T) { test(c.startRig(t, true)) })
	}
}

func (c *faultCluster) startRig(t *testing.T, withTLS bool) *faultRig {
	t.Helper()
	r := &faultRig{t: t, rng: rand.New(rand.NewPCG(c.seed, c.seed)), cluster: c, frontHost: loopback.Host(t, 2)}
	producer, consumer := client.Java.Disposable(t), client.Java.Disposable(t) // Their JVMs start while the rest does.
	r.partitions = c.CreateTopic(t, kafka.TopicSpec{Replicas: [][]int32{{1, 2, 3}, {2, 3, 1}, {3, 1, 2}}})
	back := c.plain
	var trust *client.TLS
	if withTLS {
		ca := pki.NewCA(t)
		back, trust = c.tls, client.Trusting(ca, nil)
		r.tlsConfig = listenTLS(ca.Issue(t, "kproxy", r.frontHost.String()), "") + upstream(upstreamTLS(c.CA))
	}
	r.back = back.Links

	r.proxy = kproxy.Start(t, back.bootstrap, r.config())
	inFront := func(addr netip.AddrPort) netip.AddrPort { return netip.AddrPortFrom(r.frontHost, addr.Port()) }
	front := map[netip.AddrPort]netip.AddrPort{inFront(r.proxy.Addr): r.proxy.Addr}
	for _, b := range c.Brokers {
		front[inFront(r.proxy.Broker(b.ID))] = r.proxy.Broker(b.ID)
	}
	r.front = links.Start(t, front)

	r.traffic = traffic.Start(t, traffic.Options{
		Bootstrap: inFront(r.proxy.Addr), TLS: trust, Topic: r.partitions[0].Topic, Partitions: len(r.partitions), Seed: c.seed,
		JavaProducer: producer, JavaConsumer: consumer,
	})
	r.traffic.AwaitProgress()
	return r
}

func (r *faultRig) config() string {
	rule := faultRules[r.reloads%len(faultRules)]
	return r.tlsConfig + fmt.Sprintf(`
admin: {pprof: true}
routing: {advertised_host: %v}
rules: [{produce: {codec: %v, merge: non_idempotent, max_wait: %s}, fetch: {codec: %v, merge: %s, min_bytes: 16KiB, max_wait: 200ms}}]`,
		r.frontHost, rule.produce, rule.maxWait, faultFetchCodec, rule.merge)
}
