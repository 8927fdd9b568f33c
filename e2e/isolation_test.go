//go:build e2e

package e2e

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/crowd"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/suite"
)

// These are small cases of make bench-isolation. They need no clock: the
// others stay stuck until the healthy client is done, and no timeout frees
// their memory, so a client that had to wait for them would wait for good.

const (
	patient       = "limits: {memory: 64MiB, stall_timeout: 1h}\n"
	produceAsLZ4  = "rules: [{produce: {codec: lz4}}]\n"
	healthyRounds = 30
	// largeFetch is the default fetch.max.bytes of Java, librdkafka and franz-go.
	largeFetch = 50 << 20
)

var (
	plainBacklog, zstdBacklog = sharedBacklog(batch.None), sharedBacklog(batch.Zstd)
	streamedAndHeld           = map[string]string{"no rule": "", "a rule": produceAsLZ4}
)

func sharedBacklog(codec batch.Codec) func(testing.TB) *crowd.Log {
	return suite.Shared(func(t testing.TB) *crowd.Log {
		return crowd.NewLog(t, oneBroker(t), crowd.Text(64<<10, codec)).Fill(t, 64<<20)
	})
}

func via(proxy *kproxy.Proxy) crowd.Route { return crowd.Route{Addr: proxy.Addr} }

// wantHealthy has a client make its rounds once the others have taken what memory they can.
func wantHealthy(t *testing.T, proxy *kproxy.Proxy, fetchVersion int16) {
	t.Helper()
	healthy := crowd.NewHealthy(t, oneBroker(t), via(proxy), fetchVersion)
	for used, before := 0.0, -1.0; used > before; {
		time.Sleep(200 * time.Millisecond)
		before, used = used, proxy.Metric(t, "kproxy_memory_used_bytes")
	}
	healthy.MustComplete(t, healthyRounds)
	wantNobodyClosed(t, proxy)
}

func wantNobodyClosed(t *testing.T, proxy *kproxy.Proxy) {
	t.Helper()
	// In this order, a client that hangs up between the two cannot fail the test.
	if all, byClients := proxy.Metric(t, "kproxy_connections_closed_total"), proxy.Metric(t, "kproxy_connections_closed_total reason=client"); all > byClients {
		t.Errorf("kproxy closed %v connections", all-byClients)
	}
}

func wantNoWaitForMemory(t *testing.T, proxy *kproxy.Proxy) {
	t.Helper()
	wantEqual(t, "seconds waited for memory", proxy.Metric(t, "kproxy_memory_wait_seconds_total"), 0)
}

func TestSlowConsumersHoldUpNobody(t *testing.T) {
	t.Parallel()
	for name, consumers := range map[string]crowd.Consumers{
		"slow":    {Count: 8, Pace: 50_000, FetchBytes: 24 << 20},
		"stopped": {Count: 8, Pace: crowd.Stopped, FetchBytes: 24 << 20, WarmUp: 10 << 20},
		"many":    {Count: 60, Pace: 50_000, FetchBytes: 8 << 20},
	} {
		for _, c := range []struct {
			name, rules string
			version     int16
			log         func(testing.TB) *crowd.Log
		}{
			{"no rule", "", crowd.NewFetch, plainBacklog},
			// Replies that a rule shrank would fit in the kernel's buffers.
			{"a rule", expanding, crowd.NewFetch, zstdBacklog},
			{"Fetch v3", "", crowd.OldFetch, plainBacklog},
		} {
			t.Run(name+", "+c.name, func(t *testing.T) {
				t.Parallel()
				proxy, consumers := kproxy.Start(t, oneBroker(t).Addr(), patient+c.rules), consumers
				consumers.Version = c.version
				slow := consumers.Start(t, via(proxy), c.log(t))

				wantHealthy(t, proxy, c.version)
				if consumers.Pace != crowd.Stopped {
					slow.AwaitProgress(t)
				}
				slow.Finish(t).MustSucceed(t)
				if c.rules == "" && c.version == crowd.NewFetch {
					wantNoWaitForMemory(t, proxy)
				}
			})
		}
	}
}

func TestHalfSentWritesHoldUpNobody(t *testing.T) {
	t.Parallel()
	for name, rules := range streamedAndHeld {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			proxy, log := kproxy.Start(t, oneBroker(t).Addr(), patient+rules), crowd.NewLog(t, oneBroker(t), crowd.Text(950_000, batch.None))
			slow := crowd.Producers{Count: 50, Writes: 1, Pace: crowd.Stopped}.Start(t, via(proxy), log)

			wantHealthy(t, proxy, crowd.NewFetch)
			log.WantStored(t, slow.Finish(t).MustSucceed(t).Total)
			if rules == "" {
				wantNoWaitForMemory(t, proxy)
			}
		})
	}
}

func TestThrottledProducersHoldUpNobody(t *testing.T) {
	t.Parallel()
	for name, rules := range streamedAndHeld {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := oneBroker(t)
			proxy, log := kproxy.Start(t, cluster.Addr(), patient+rules), crowd.NewLog(t, cluster, crowd.Noise(960_000))
			// Each one's first write mutes it for longer than the test lasts, and the rest overfill its sockets.
			route := crowd.Route{Addr: proxy.Addr, ClientID: cluster.NewThrottledClient(t, quotaBytesPerSecond)}
			throttled := crowd.Producers{Count: 40, InFlight: 8}.Start(t, route, log)

			throttled.AwaitProgress(t)
			wantHealthy(t, proxy, crowd.NewFetch)
			log.WantStored(t, throttled.Stop().MustSucceed(t).Total)
		})
	}
}

func TestWriteThatKeepsMovingOutlastsTheStallTimeout(t *testing.T) {
	t.Parallel()
	for name, rules := range streamedAndHeld {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			proxy := kproxy.Start(t, oneBroker(t).Addr(), "limits: {stall_timeout: 2s}\n"+rules)
			log := crowd.NewLog(t, oneBroker(t), crowd.Text(900_000, batch.None))
			log.WantStored(t, crowd.Producers{Count: 1, Writes: 1, Pace: 200_000}.Start(t, via(proxy), log).Wait(t).Total)
		})
	}
}

// The measure is the others' work. A batch takes them about 250 ms of one core, so
// a client that does not queue behind them makes its round while they finish a few.
func TestSlowCodecHoldsUpNoFastOne(t *testing.T) {
	const batchSize, rounds, batchesPerRound = 2 * megabyte, 10, 3
	cluster := oneBroker(t)
	log := crowd.NewLog(t, cluster, crowd.Text(batchSize, batch.None)).Fill(t, 80*batchSize) // They must not run into the cache.
	proxy := startOnCores(t, 2, fmt.Sprintf("rules: [{client_ids: [%s], fetch: {codec: lz4}}, {fetch: {codec: zstd, level: 19}}]", crowd.HealthyID))
	healthy := crowd.NewHealthy(t, cluster, via(proxy), crowd.NewFetch)
	slow := crowd.Consumers{Count: 4, Version: crowd.NewFetch, FetchBytes: 8 << 20}.Start(t, via(proxy), log)
	compressed := func() float64 { return proxy.Metric(t, "kproxy_codec_raw_bytes_total codec=zstd") / batchSize }
	proxy.AwaitAtLeast(t, "kproxy_codec_raw_bytes_total codec=zstd", 1)

	before := compressed()
	healthy.MustComplete(t, rounds)
	batches := compressed() - before
	t.Logf("%.0f slow batches were compressed during %d rounds", batches, rounds)
	if batches > batchesPerRound*rounds {
		t.Errorf("want at most %d for each round", batchesPerRound)
	}
	slow.AwaitProgress(t)
	slow.Stop().MustSucceed(t)
}

func TestClientsThatLeftAFrozenBrokerTakeNobodysPlace(t *testing.T) {
	t.Parallel()
	const each, size = 10, 1000
	cluster, broker := withPausable(t)
	spec := kafka.TopicSpec{Replicas: [][]int32{{broker.ID}}}
	acked, unacked := cluster.CreateTopic(t, spec)[0], &crowd.Log{Partition: cluster.CreateTopic(t, spec)[0], Data: crowd.Text(size, batch.None)}
	proxy := kproxy.Start(t, cluster.Addr(), fmt.Sprintf("limits: {max_connections: %d, stall_timeout: 1h}", 2*each))
	proxy.AwaitLog(t, "routing to a broker", broker.Addr.String())
	healthy := crowd.NewHealthy(t, cluster, crowd.Route{Addr: proxy.Broker(1)}, crowd.NewFetch)
	var established []*kafka.Conn
	for range each {
		established = append(established, kafka.Dial(t, proxy.Broker(broker.ID)))
		wantEqual(t, "alive", established[len(established)-1].Alive(), true)
	}

	broker.Process().Signal(syscall.SIGSTOP)
	for _, conn := range established {
		conn.Send(kafka.ProduceRequest(9, acked, unacked.Encoded()))
		conn.Close()

		write := kafka.ProduceRequest(9, unacked.Partition, unacked.Encoded())
		write.Acks = 0
		newcomer := kafka.Dial(t, proxy.Broker(broker.ID))
		newcomer.Send(write)
		newcomer.Close()
	}
	// The healthy client must not take a place before they all have.
	proxy.WaitFor(t, func() error {
		if accepted := crowd.Connections(t, proxy); accepted < 2*each {
			return fmt.Errorf("%d connections of %d are accepted", accepted, 2*each)
		}
		return nil
	})
	healthy.AwaitRound(t)
	healthy.Reconnects = true
	healthy.MustComplete(t, healthyRounds)

	broker.Process().Signal(syscall.SIGCONT)
	suite.WaitFor(t, func() error {
		if stored := unacked.Written(t) / size; stored != each {
			return fmt.Errorf("%d of %d writes with acks=0 are stored", stored, each)
		}
		return nil
	})
	unacked.WantStored(t, each*size)
}
