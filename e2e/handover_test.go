//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/suite"
)

// franz-go does not read its idle connections, so it never sees the half-close.
func TestIdleClientsAndLongPollsDoNotHoldUpAStop(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	proxy, p := kproxy.Start(t, cluster.Addr(), "shutdown: {drain: 1h}"), cluster.NewPartition(t)
	client, err := kgo.NewClient(kgo.SeedBrokers(proxy.Addr.String()), kgo.DisableClientMetrics())
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	if err := client.ProduceSync(t.Context(), &kgo.Record{Topic: p.Topic}).FirstErr(); err != nil {
		t.Fatal(err)
	}
	for _, version := range []int16{2, 12} {
		poll := kafka.FetchRequest(version, p, 1)
		poll.MinBytes, poll.MaxWaitMillis = 1, int32(2*suite.Patience.Milliseconds())
		kafka.Dial(t, proxy.Addr).Send(poll)
	}
	proxy.AwaitAtLeast(t, "kproxy_requests_total api=Fetch", 1)
	start := time.Now()
	wantEqual(t, "exit status", proxy.Stop(t, syscall.SIGTERM), 0)
	t.Log("it took", time.Since(start))
}

func TestHandoversRefuseNoConnectionAndLoseNoRecord(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	proxy, p := kproxy.Start(t, cluster.Addr(), "rules: [{produce: {codec: zstd}}]"), cluster.NewPartition(t)
	refusals := make(refusals, 1)
	client, err := kgo.NewClient(kgo.SeedBrokers(proxy.Addr.String()), kgo.DisableClientMetrics(), kgo.ProducerLinger(0), kgo.WithHooks(refusals))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	write := func(i int) {
		if err := client.ProduceSync(t.Context(), &kgo.Record{Topic: p.Topic, Value: fmt.Append(nil, i)}).FirstErr(); err != nil {
			t.Error(err)
		}
	}
	write(0)
	written, longest, done, ended := 1, time.Duration(0), make(chan struct{}), make(chan struct{})
	go func() {
		defer close(ended)
		for ; !t.Failed(); written++ {
			select {
			case <-done:
				return
			default:
			}
			start := time.Now()
			write(written)
			longest = max(longest, time.Since(start))
		}
	}()
	for range 3 {
		proxy.HandOver(t)
		proxy.AwaitAtLeast(t, "kproxy_requests_total api=Produce", 10)
	}
	close(done)
	<-ended
	t.Log("the longest write took", longest)
	if len(refusals) > 0 {
		t.Error(<-refusals)
	}
	stored := batch.Records(p.Stored(t))
	wantEqual(t, "records", len(stored), written)
	for i, r := range stored {
		wantEqual(t, "value", string(r.Value), fmt.Sprint(i))
	}
}

// refusals keeps the first connection that could not be made.
type refusals chan error

func (r refusals) OnBrokerConnect(_ kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	if errors.Is(err, syscall.ECONNREFUSED) && len(r) == 0 {
		r <- err
	}
}
