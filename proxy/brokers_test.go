package proxy_test

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/brokertest"
	"kproxy/proxy"
)

func (r *rig) wantListed(node int32, address, advertised string) {
	r.Helper()
	brokers := r.proxy.Brokers()
	if !slices.ContainsFunc(brokers, func(b proxy.Broker) bool {
		return b.NodeID == node && b.Address == address && b.Advertised == advertised
	}) {
		r.Errorf("want node %d at %s as %q in %+v", node, address, advertised, brokers)
	}
}

func TestBrokersAreListedWithoutRoutesToo(t *testing.T) {
	t.Parallel()
	for mode, advertised := range map[proxy.Mode]string{proxy.Sidecar: "[::1]:7000", proxy.Direct: "[::1]:9092"} {
		r := start(t, proxy.Options{Routing: proxy.Routing{Mode: mode, AdvertisedPort: 7000}})
		r.broker.Answer(repliesNaming(3, "::1", 9092)[0])
		r.dial().Do(brokertest.Empty(kmsg.Metadata, 9))
		r.wantListed(3, "[::1]:9092", advertised)
	}
}

func TestABrokerWithNoPortIsListedAsSuch(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{Routing: proxy.Routing{FirstPort: 7000, FirstNodeID: 1000}})
	r.awaitLog("clients cannot be served")
	r.wantListed(0, r.broker.Addr(), "")
}

func TestTheListOfBrokersIsBounded(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{Routing: proxy.Routing{Mode: proxy.Direct}})
	many := &kmsg.MetadataResponse{}
	for node := range int32(1500) {
		many.Brokers = append(many.Brokers, kmsg.MetadataResponseBroker{NodeID: node, Host: "kafka.invalid", Port: 9092})
	}
	r.broker.Answer(many)
	r.dial().Do(brokertest.Empty(kmsg.Metadata, 9))
	equal(t, "brokers listed", len(r.proxy.Brokers()), 1000)
	r.wantListed(1499, "kafka.invalid:9092", "kafka.invalid:9092")
}
