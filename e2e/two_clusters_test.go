//go:build e2e

package e2e

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
)

const foreignBrokers = "kproxy_upstream_errors_total reason=cluster_id"

// twoClusters returns a topic of one name in each.
func twoClusters(t *testing.T) (first, second *kafka.Partition) {
	t.Helper()
	first = oneBroker(t).NewPartition(t)
	return first, kafka391(t).CreateTopic(t, kafka.TopicSpec{Name: first.Topic})[0]
}

func clusterID(t *testing.T, p *kafka.Partition) string {
	t.Helper()
	return *kafka.Do[*kmsg.MetadataResponse](kafka.Dial(t, p.Leader().Addr), kafka.MetadataRequest(9)).ClusterID
}

func TestWritesAreNotSplitBetweenTwoClustersInTheBootstrapList(t *testing.T) {
	t.Parallel()
	first, second := twoClusters(t)
	proxy := kproxy.Start(t, first.Leader().Addr, upstream(fmt.Sprintf("bootstrap: [%q, %q]", first.Leader().Addr, second.Leader().Addr)))
	const writes = 40
	for range writes {
		conn := kafka.Dial(t, proxy.Addr)
		conn.MustProduce(9, first, batch.New(batch.V2, batch.None, batch.Sample(1)).Encode())
		conn.Close()
	}
	wantEqual(t, "writes in each cluster", [2]int{len(first.Stored(t)), len(second.Stored(t))}, [2]int{writes, 0})
	proxy.AwaitLog(t, second.Leader().Addr.String(), clusterID(t, first), clusterID(t, second))
	proxy.AwaitAtLeast(t, foreignBrokers, int(proxy.Metric(t, foreignBrokers))+1) // with no client
}

func TestAClientsOwnLoginDoesNotTakeItToAnotherCluster(t *testing.T) {
	t.Parallel()
	first, second := twoClusters(t)
	proxy := kproxy.Start(t, first.Leader().SASLAddr, upstream(fmt.Sprintf("bootstrap: [%q, %q]", first.Leader().SASLAddr, second.Leader().SASLAddr)))
	const clients = 10
	for i := range clients {
		conn := kafka.Dial(t, proxy.Addr)
		kafka.Do[*kmsg.ApiVersionsResponse](conn, kmsg.NewPtrApiVersionsRequest())
		conn.Login(int16(i%2), kafka.Admin)
		if conn.Alive() {
			conn.MustProduce(9, first, batch.New(batch.V2, batch.None, batch.Sample(1)).Encode())
		}
	}
	// Only a client that has logged in can find the second out, and has to try again.
	wantEqual(t, "writes in each cluster", [2]int{len(first.Stored(t)), len(second.Stored(t))}, [2]int{clients - 1, 0})
	proxy.AwaitLog(t, second.Leader().SASLAddr.String(), clusterID(t, first), clusterID(t, second))
}
