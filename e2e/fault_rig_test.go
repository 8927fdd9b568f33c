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
	"kproxy/e2e/internal/traffic"
)

// faultRig is traffic on the path: clients, front links, kproxy, back links, three brokers.
// The brokers advertise the back links, so they replicate over them too.
type faultRig struct {
	t           *testing.T
	rng         *rand.Rand
	traffic     *traffic.Traffic
	front, back *links.Links
	proxy       *kproxy.Proxy
	cluster     *kafka.Cluster
	partitions  []*kafka.Partition

	frontHost netip.Addr
	reloads   int
}

// faultRules take turns. No producer sends their produce codecs, and nobody stores their fetch codec.
var faultRules = []struct {
	produce batch.Codec
	merge   string
}{{batch.Zstd, "all"}, {batch.LZ4, "same_producer"}}

const faultFetchCodec = batch.Snappy

var replicatedSettings = map[string]string{
	"min.insync.replicas":                      "2",
	"transaction.state.log.num.partitions":     "3",
	"transaction.state.log.replication.factor": "3",
	"transaction.state.log.min.isr":            "2",
	// A killed broker soon loses its partitions, and gets them back to lose them again.
	"broker.session.timeout.ms":               "8000",
	"auto.leader.rebalance.enable":            "true",
	"leader.imbalance.check.interval.seconds": "1",
}

func startFaultRig(t *testing.T, defaultSeed uint64) *faultRig {
	t.Helper()
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("KPROXY_FAULT_SEED"), fmt.Sprint(defaultSeed)), 10, 64)
	if err != nil {
		t.Fatalf("KPROXY_FAULT_SEED: %v", err)
	}
	fmt.Printf("%s: KPROXY_FAULT_SEED=%d\n", t.Name(), seed) // t.Log would lose it in a timeout.
	r := &faultRig{t: t, rng: rand.New(rand.NewPCG(seed, seed)), frontHost: loopback.Host(t, 2)}
	java := client.Java.Disposable(t) // Its JVM starts while the brokers do.

	advertised, firstPort := map[int32]netip.AddrPort{}, loopback.Reserve(t)
	for id := int32(1); id <= 3; id++ {
		advertised[id] = netip.AddrPortFrom(loopback.Localhost, firstPort+uint16(id))
	}
	r.cluster = kafka.Start(t, kafka.Options{Version: kafka.Latest, Brokers: 3, Advertised: advertised, Settings: replicatedSettings})
	back := map[netip.AddrPort]netip.AddrPort{}
	for _, b := range r.cluster.Brokers {
		back[advertised[b.ID]] = b.Addr
	}
	r.back = links.Start(t, back)
	r.partitions = r.cluster.CreateTopic(t, kafka.TopicSpec{Replicas: [][]int32{{1, 2, 3}, {2, 3, 1}, {3, 1, 2}}})

	r.proxy = kproxy.Start(t, advertised[1], r.config())
	inFront := func(addr netip.AddrPort) netip.AddrPort { return netip.AddrPortFrom(r.frontHost, addr.Port()) }
	front := map[netip.AddrPort]netip.AddrPort{inFront(r.proxy.Addr): r.proxy.Addr}
	for _, b := range r.cluster.Brokers {
		front[inFront(r.proxy.Broker(b.ID))] = r.proxy.Broker(b.ID)
	}
	r.front = links.Start(t, front)

	r.traffic = traffic.Start(t, traffic.Options{
		Bootstrap: inFront(r.proxy.Addr), Topic: r.partitions[0].Topic, Partitions: len(r.partitions), Seed: seed, Java: java,
	})
	r.traffic.AwaitProgress()
	return r
}

func (r *faultRig) config() string {
	rule := faultRules[r.reloads%len(faultRules)]
	return fmt.Sprintf(`
routing: {advertised_host: %v}
rules: [{produce: {codec: %v}, fetch: {codec: %v, merge: %s, min_bytes: 16KiB, max_wait: 200ms}}]`,
		r.frontHost, rule.produce, faultFetchCodec, rule.merge)
}
