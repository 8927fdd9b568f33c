//go:build e2e

package e2e

import (
	"fmt"
	"os/exec"
	"sync"
	"syscall"
	"testing"
	"time"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/proc"
	"kproxy/e2e/internal/suite"
	"kproxy/e2e/internal/tools"
)

var (
	pausable = suite.Shared(func(t testing.TB) *kafka.Cluster {
		return kafka.Start(t, kafka.Options{Version: kafka.Latest, Brokers: 2, Secure: true, Listeners: []kafka.Listener{kafka.TLS}})
	})
	pausableInUse sync.Mutex
)

// withPausable gives a test that cluster to itself, and the broker that it may
// pause. The other is the controller.
func withPausable(t *testing.T) (*kafka.Cluster, *kafka.Broker) {
	t.Helper()
	cluster := pausable(t)
	pausableInUse.Lock()
	t.Cleanup(func() {
		cluster.Broker(2).Process().Signal(syscall.SIGCONT)
		pausableInUse.Unlock()
	})
	return cluster, cluster.Broker(2)
}

const silences = "kproxy_upstream_errors_total reason=silent"

func TestUnacknowledgedWritesOutlastAPausedBroker(t *testing.T) {
	t.Parallel()
	cluster, broker := withPausable(t)
	type route struct {
		p       *kafka.Partition
		clients int
		start   func() *kproxy.Proxy
		proxy   *kproxy.Proxy
	}
	routes := []*route{
		{clients: 5, start: func() *kproxy.Proxy { return kproxy.Start(t, broker.Addr, "") }},
		{clients: 5, start: func() *kproxy.Proxy { return kproxy.Start(t, broker.At(kafka.TLS), upstream(upstreamTLS(cluster.CA))) }},
		// More than the 50 connections that wait to be accepted, so that the rest time out.
		{clients: 70, start: func() *kproxy.Proxy {
			return kproxy.Start(t, broker.SASLAddr, upstream(upstreamSASL(kafka.Plain, passwordFile(t, kafka.Password))))
		}},
	}
	for _, r := range routes {
		r.p = cluster.CreateTopic(t, kafka.TopicSpec{Replicas: [][]int32{{broker.ID}}})[0]
	}

	broker.Process().Signal(syscall.SIGSTOP)
	for _, r := range routes {
		r.proxy = r.start()
		for range r.clients {
			write := kafka.ProduceRequest(2, r.p, batch.New(batch.V1, batch.None, batch.Sample(1)).Encode())
			write.Acks = 0
			conn := kafka.Dial(t, r.proxy.Addr)
			conn.Send(write)
			conn.Close()
		}
	}
	for _, r := range routes {
		r.proxy.AwaitAtLeast(t, silences, 5)
	}
	broker.Process().Signal(syscall.SIGCONT)

	for _, r := range routes {
		suite.WaitFor(t, func() error {
			if stored := len(batch.Records(r.p.Stored(t))); stored != r.clients {
				return fmt.Errorf("%d of %d are stored", stored, r.clients)
			}
			return nil
		})
	}
}

func TestKcatListsTheClusterThoughABootstrapBrokerIsSilent(t *testing.T) {
	t.Parallel()
	tools.Require(t, "kcat")
	cluster, broker := withPausable(t)
	proxy := kproxy.Start(t, broker.Addr, upstream(fmt.Sprintf("bootstrap: [%q, %q]", broker.Addr, cluster.Addr())))
	proxy.AwaitLog(t, "routing to a broker")

	broker.Process().Signal(syscall.SIGSTOP)
	paused := time.Now()
	proxy.AwaitLog(t, "is silent", broker.Addr.String())
	t.Log("found silent, with no client, after", time.Since(paused))
	for range 6 {
		if _, err := proc.Output(exec.Command("kcat", "-L", "-m", "30", "-b", proxy.Addr.String())); err != nil {
			t.Fatal(err)
		}
	}
	proxy.AwaitAtLeast(t, silences, 1)

	broker.Process().Signal(syscall.SIGCONT)
	proxy.AwaitLog(t, "answers again", broker.Addr.String())
}
