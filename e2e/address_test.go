//go:build e2e

package e2e

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"net/netip"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
)

// endpoint is a broker as any reply names it.
type endpoint struct {
	node int32
	host string
	port int32
}

func endpointAt(node int32, addr netip.AddrPort) endpoint {
	return endpoint{node, addr.Addr().String(), int32(addr.Port())}
}

func TestEveryReplyGivesANodeTheSameKproxyAddress(t *testing.T) {
	t.Parallel()
	cluster := threeBrokers(t)
	proxy := kproxy.Start(t, cluster.Addr(), "")
	conn := kafka.Dial(t, proxy.Addr)

	find := kmsg.NewPtrFindCoordinatorRequest()
	find.CoordinatorKey = cluster.NewGroup(t)
	find.CoordinatorKeys = []string{find.CoordinatorKey, cluster.NewGroup(t)}
	for _, req := range []kmsg.Request{kafka.MetadataRequest(0), kmsg.NewPtrDescribeClusterRequest(), find} {
		for version := range req.MaxVersion() + 1 {
			req.SetVersion(version)
			what := fmt.Sprintf("%s v%d", kmsg.NameForKey(req.Key()), version)
			direct := endpoints(kafka.Do[kmsg.Response](kafka.Dial(t, cluster.Addr()), req))
			got := endpoints(kafka.Do[kmsg.Response](conn, req))
			wantEqual(t, what+": nodes", len(got), max(1, len(direct)))
			for _, e := range got {
				wantEqual(t, what, e, endpointAt(e.node, proxy.Broker(e.node)))
			}
		}
	}
}

func TestFailedCoordinatorLookupGetsNoAddress(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	conn, direct := kafka.Dial(t, kproxy.Start(t, cluster.Addr(), "").Addr), kafka.Dial(t, cluster.Addr())

	// A share coordinator's key must name a partition.
	find := kmsg.NewPtrFindCoordinatorRequest()
	find.CoordinatorType, find.CoordinatorKey, find.CoordinatorKeys = 2, "malformed", []string{"malformed"}
	for find.Version = 1; find.Version <= find.MaxVersion(); find.Version++ {
		got := endpoints(kafka.Do[kmsg.Response](conn, find))[0]
		wantEqual(t, fmt.Sprint("node in v", find.Version), got.node, -1)
		wantEqual(t, fmt.Sprint("v", find.Version), got, endpoints(kafka.Do[kmsg.Response](direct, find))[0])
	}
}

// ShareAcknowledge is absent: once a move is complete, Kafka answers it with no hint.
func TestLeaderHintsLeadToKproxyEvenForANewBroker(t *testing.T) {
	t.Parallel()
	cluster := kafka.Start(t, kafka.Options{Version: kafka.Latest, Brokers: 1, OwnHosts: true})
	p := cluster.NewPartition(t)
	fill(t, p, batch.None)
	produce := kafka.ProduceRequest(10, p, batch.New(batch.V2, batch.None, batch.Sample(1)).Encode())
	fetch := kafka.FetchRequest(16, p, 0)
	fetch.Topics[0].Partitions[0].CurrentLeaderEpoch = 0 // Without it, the old leader serves as a follower.
	requests := []kmsg.Request{produce, fetch, shareFetchRequest(p, cluster.NewShareGroup(t))}

	// A kproxy for each, so that its hint is the first that it hears of the new broker.
	var proxies []*kproxy.Proxy
	for range requests {
		proxies = append(proxies, kproxy.Start(t, cluster.Addr(), ""))
	}
	added := cluster.AddBroker(t)
	p.MoveLeader(t, added.ID)

	for i, req := range requests {
		t.Run(kmsg.NameForKey(req.Key()), func(t *testing.T) {
			proxy := proxies[i]
			resp := kafka.Do[kmsg.Response](kafka.Dial(t, proxy.Addr), req)
			wantEqual(t, "hints", fmt.Sprint(endpoints(resp)), fmt.Sprint([]endpoint{endpointAt(added.ID, proxy.Broker(added.ID))}))
			if bytes.Contains(resp.AppendTo(nil), []byte(added.Addr.Addr().String())) {
				t.Fatalf("the reply names the broker's own host: %+v", resp)
			}
			// Only the leader takes a write.
			kafka.Dial(t, proxy.Broker(added.ID)).MustProduce(10, p, batch.New(batch.V2, batch.None, batch.Sample(1)).Encode())
		})
	}
}

// shareFetchRequest opens a share session on one partition.
func shareFetchRequest(p *kafka.Partition, group string) *kmsg.ShareFetchRequest {
	req := kmsg.NewPtrShareFetchRequest()
	req.Version, req.GroupID = 1, &group
	req.MemberID = new(base64.RawURLEncoding.EncodeToString(p.TopicID[:])) // any UUID
	req.MaxWaitMillis, req.MinBytes, req.MaxBytes, req.MaxRecords, req.BatchSize = 500, 1, 1<<20, 500, 500
	req.Topics = []kmsg.ShareFetchRequestTopic{{
		TopicID:    p.TopicID,
		Partitions: []kmsg.ShareFetchRequestTopicPartition{{Partition: p.Index}},
	}}
	return req
}

// endpoints returns the brokers that a reply names.
func endpoints(resp kmsg.Response) []endpoint {
	var all []endpoint
	switch resp := resp.(type) {
	case *kmsg.ProduceResponse:
		for _, b := range resp.Brokers {
			all = append(all, endpoint{b.NodeID, b.Host, b.Port})
		}
	case *kmsg.FetchResponse:
		for _, b := range resp.Brokers {
			all = append(all, endpoint{b.NodeID, b.Host, b.Port})
		}
	case *kmsg.ShareFetchResponse:
		for _, b := range resp.NodeEndpoints {
			all = append(all, endpoint{b.NodeID, b.Host, b.Port})
		}
	case *kmsg.MetadataResponse:
		for _, b := range resp.Brokers {
			all = append(all, endpoint{b.NodeID, b.Host, b.Port})
		}
	case *kmsg.DescribeClusterResponse:
		for _, b := range resp.Brokers {
			all = append(all, endpoint{b.NodeID, b.Host, b.Port})
		}
	case *kmsg.FindCoordinatorResponse:
		if resp.Version < 4 {
			return []endpoint{{resp.NodeID, resp.Host, resp.Port}}
		}
		for _, c := range resp.Coordinators {
			all = append(all, endpoint{c.NodeID, c.Host, c.Port})
		}
	}
	return all
}
