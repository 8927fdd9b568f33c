//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/suite"
)

func TestRollingFromKafka39To4UnderLoadLosesNothing(t *testing.T) {
	t.Parallel()
	cluster := kafka.Start(t, kafka.Options{Version: kafka.Last3, Brokers: 2})
	partitions := cluster.CreateTopic(t, kafka.TopicSpec{Replicas: [][]int32{{1, 2}, {2, 1}}})
	proxy := kproxy.Start(t, cluster.Addr(), "")
	kafka.Do[*kmsg.MetadataResponse](kafka.Dial(t, proxy.Addr), kafka.MetadataRequest(0, partitions[0].Topic))
	var loads []*oldLoad
	for _, p := range partitions {
		loads = append(loads, startOldLoad(t, proxy, cluster, p))
	}

	// Each broker leads one partition. The load sends no ListOffsets, so its counts are the probes' own.
	probes := map[bool]int{}
	wantTranslating := func(brokers ...bool) {
		t.Helper()
		for i, translated := range brokers {
			loads[i].awaitProgress(t)
			probe := kafka.ListOffsetsRequest(0, partitions[i], kafka.LatestOffset)
			kafka.MustSucceed(t, "probe", listOffsets(kafka.Dial(t, proxy.Broker(partitions[i].Leader().ID)), probe).ErrorCode)
			probes[translated]++
			proxy.AwaitMetric(t, requestCount(kmsg.ListOffsets, 0, translated), probes[translated])
		}
	}
	roll := func(id int32, to kafka.Version) {
		t.Helper()
		cluster.Restart(t, id, to)
		for _, p := range partitions {
			p.AwaitInSync(t)
		}
		partitions[id-1].MoveLeader(t, id)
	}

	wantTranslating(false, false)
	wantEqual(t, "translated before the upgrade", proxy.Metric(t, "kproxy_requests_total translated=true"), 0)
	roll(2, kafka.Latest)
	wantTranslating(false, true)
	roll(1, kafka.Latest)
	wantTranslating(true, true)
	// The way back. It is node 1 because a Kafka 4 controller that outlives a
	// broker keeps it out until its session has expired.
	roll(1, kafka.Last3)
	wantTranslating(false, true)

	for _, load := range loads {
		load.check(t)
	}
}

// oldLoad is a producer and a consumer of one partition, as of Kafka 0.10.0.
type oldLoad struct {
	p                          *kafka.Partition
	stopProducer, stopConsumer func()
	// produced and position are the offsets that each has reached.
	produced, position atomic.Int64
	// These may be read once their goroutine has stopped.
	acknowledged, consumed []batch.Record
}

func startOldLoad(t *testing.T, proxy *kproxy.Proxy, cluster *kafka.Cluster, p *kafka.Partition) *oldLoad {
	l := &oldLoad{p: p}
	rng := rand.New(rand.NewPCG(uint64(p.Index), 1))
	l.stopProducer = repeatAtLeader(t, proxy, cluster, func(leader *kafka.Redialer) error {
		records := batch.V1.Keep(batch.Sample(1 + rng.IntN(5)))
		set := batch.New(batch.V1, batch.LegacyCodecs[rng.IntN(len(batch.LegacyCodecs))], records).Encode()
		resp, err := kafka.Try[*kmsg.ProduceResponse](leader, kafka.ProduceRequest(2, p, set))
		if err != nil {
			return err
		}
		answer := resp.Topics[0].Partitions[0]
		if answer.ErrorCode == 0 {
			l.acknowledged = append(l.acknowledged, batch.At(answer.BaseOffset, records)...)
			l.produced.Store(answer.BaseOffset + int64(len(records)))
		}
		return kerr.ErrorForCode(answer.ErrorCode)
	})
	l.stopConsumer = repeatAtLeader(t, proxy, cluster, func(leader *kafka.Redialer) error {
		resp, err := kafka.Try[*kmsg.FetchResponse](leader, kafka.FetchRequest(2, p, l.position.Load()))
		if err != nil {
			return err
		}
		answer := resp.Topics[0].Partitions[0]
		batches, err := batch.Parse(answer.RecordBatches)
		if err != nil {
			return err
		}
		for _, r := range recordsFrom(l.position.Load(), batch.Records(batches)) {
			l.consumed = append(l.consumed, r)
			l.position.Store(r.Offset + 1)
		}
		return kerr.ErrorForCode(answer.ErrorCode)
	})
	return l
}

// repeatAtLeader repeats a step until it is stopped. After an error that a
// client would retry it turns to the next broker; any other fails the test.
func repeatAtLeader(t *testing.T, proxy *kproxy.Proxy, cluster *kafka.Cluster, step func(*kafka.Redialer) error) (stop func()) {
	const pace = 50 * time.Millisecond // leaves the CPU to the broker that is starting
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		id := int32(1)
		leader := &kafka.Redialer{Addr: proxy.Broker(id)}
		defer leader.Close()
		for ticks := time.Tick(pace); ctx.Err() == nil; <-ticks {
			switch err := step(leader); {
			case err == nil:
			case errors.Is(err, kafka.ErrNoReply), kerr.IsRetriable(err) && !errors.Is(err, kerr.CorruptMessage):
				leader.Close()
				id = id%int32(len(cluster.Brokers)) + 1
				leader.Addr = proxy.Broker(id)
			default:
				t.Errorf("broker %d: %v", id, err)
				return
			}
		}
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

// awaitProgress waits until some more records have been both written and read.
func (l *oldLoad) awaitProgress(t *testing.T) {
	t.Helper()
	l.awaitPosition(t, l.produced.Load()+20)
}

func (l *oldLoad) awaitPosition(t *testing.T, want int64) {
	t.Helper()
	suite.WaitFor(t, func() error {
		if got := l.position.Load(); got < want {
			return fmt.Errorf("the consumer of partition %d is at %d, want %d", l.p.Index, got, want)
		}
		return nil
	})
}

// check stops the load. The log may also hold writes whose reply was lost.
func (l *oldLoad) check(t *testing.T) {
	t.Helper()
	l.stopProducer()
	stored := batch.Records(l.p.Stored(t))
	l.awaitPosition(t, int64(len(stored)))
	l.stopConsumer()
	wantRecords(t, "consumed", l.consumed, stored)
	for _, r := range l.acknowledged {
		if r.Offset >= int64(len(stored)) || !stored[r.Offset].Equal(r) {
			t.Fatalf("partition %d lost the acknowledged record %v", l.p.Index, r)
		}
	}
}
