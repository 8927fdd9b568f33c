// Package traffic keeps real producers, read_committed consumers and groups busy on one
// topic, through any faults, and notes what each was told and what each saw.
package traffic

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/checker"
	"kproxy/e2e/internal/client"
	"kproxy/e2e/internal/suite"
)

// Options say where the traffic goes. The seed decides what is in it.
type Options struct {
	Bootstrap  netip.AddrPort
	Topic      string
	Partitions int
	Seed       uint64
	// TLS is nil for plain text.
	TLS *client.TLS
	// These need a driver each. A producer blocks its own for as long as a fault
	// lasts, and a consumer takes many polls to get through a handshake.
	JavaProducer, JavaConsumer client.Client
}

// Traffic is a set of running clients.
type Traffic struct {
	t testing.TB
	Options

	// finishing lets producers end their writes. Ending ctx abandons them.
	finishing            chan struct{}
	ctx                  context.Context
	producers, consumers sync.WaitGroup

	groups []*group

	mu       sync.Mutex
	history  checker.History
	readings map[string]*Reading
	// progress counts each running client's acknowledged writes or records read, and each group's commits.
	progress map[string]int
	// servedBeforeCut is the latest time at which a raw producer was served and afterwards lost a reply.
	servedBeforeCut time.Time
}

// Start starts the clients, which run until Finish. Producers send gzip, or do not compress.
func Start(t testing.TB, options Options) *Traffic {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	tr := &Traffic{
		t: t, Options: options,
		finishing: make(chan struct{}), ctx: ctx,
		readings: map[string]*Reading{}, progress: map[string]int{},
	}
	t.Cleanup(func() {
		cancel()
		tr.producers.Wait()
		tr.consumers.Wait()
	})
	tr.startFranzProducers()
	tr.startPlainProducers()
	tr.startConsumer(Franz, func(r *Reading) { tr.readWithFranz(ctx, Franz, r) })
	tr.startGroup("classic-group", kgo.Balancers(kgo.RangeBalancer()))
	tr.startGroup("broker-assigned-group", kgo.ServerSideBalancer())
	// A call to Java's driver has a deadline, which should not be spent on making the coordinator.
	tr.AwaitProgress()
	tr.startProducer("java-transactional", func(p *producer) { p.transactional(p.javaTransactions) })
	tr.startProducer("java-plain", (*producer).javaPlain)
	tr.startConsumer(Java, tr.readWithJava)
	return tr
}

// AwaitProgress waits until every producer has had more writes acknowledged, every consumer has read more,
// and every group has committed more.
func (tr *Traffic) AwaitProgress() {
	tr.t.Helper()
	// One could have been on its way already.
	const more = 2
	before := tr.snapshot()
	suite.WaitFor(tr.t, func() error {
		if tr.t.Failed() {
			tr.t.FailNow()
		}
		for name, n := range tr.snapshot() {
			if n < before[name]+more {
				return fmt.Errorf("%s makes no progress: counts went from %v to %v", name, before, tr.snapshot())
			}
		}
		return nil
	})
}

func (tr *Traffic) snapshot() map[string]int {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return maps.Clone(tr.progress)
}

func (tr *Traffic) advance(name string, n int) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.progress[name] += n
}

// Finish stops the producers and lets the consumers read to the end. It returns
// all writes, and what each consumer read.
func (tr *Traffic) Finish() (checker.History, map[string]*Reading) {
	tr.t.Helper()
	close(tr.finishing)
	tr.await("producers", &tr.producers)
	tr.writeLastRecords()
	tr.await("consumers", &tr.consumers)
	return tr.history, tr.readings
}

func (tr *Traffic) await(what string, group *sync.WaitGroup) {
	tr.t.Helper()
	done := make(chan struct{})
	go func() { group.Wait(); close(done) }()
	select {
	case <-done:
	case <-time.After(2 * suite.Patience):
		tr.t.Fatalf("the %s did not finish", what)
	}
}

// lastID labels a partition's last record. A read_committed consumer gets it
// only once every transaction before it is decided.
func lastID(partition int) string { return fmt.Sprint("last/", partition) }

func (tr *Traffic) writeLastRecords() {
	tr.t.Helper()
	for partition := range tr.Partitions {
		r := checker.Label(batch.Sample(1)[0], lastID(partition))
		config := client.Config{Bootstrap: tr.Bootstrap, Topic: tr.Topic, Partition: int32(partition), TLS: tr.TLS, Idempotent: true}
		client.Franz.Produce(tr.t, config, []batch.Record{r})
		r.Offset = checker.NoOffset
		tr.history = append(tr.history,
			checker.Write{Producer: "last", Outcome: checker.Acknowledged, Records: []checker.Sent{{Partition: config.Partition, Record: r}}})
	}
}

// alwaysRetry stops franz-go from taking an early hang-up for missing TLS or SASL, and giving
// up. The transactional producer goes without, which is how some outcomes come to be unknown.
var alwaysRetry = kgo.AlwaysRetryEOF()

// franz returns a client that is quick to try again, and slow to give up.
func (tr *Traffic) franz(name string, options ...kgo.Opt) *kgo.Client {
	if tr.TLS != nil {
		options = append([]kgo.Opt{kgo.Dialer(tr.TLS.Dial)}, options...)
	}
	c, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(tr.Bootstrap.String()), kgo.ClientID(name), kgo.MetadataMinAge(100 * time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 100 * time.Millisecond }),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.UnknownTopicRetries(-1),
	}, options...)...)
	if err != nil {
		panic(err) // The options are fixed.
	}
	return c
}

// fail reports an error, unless it comes of the test's end.
func (tr *Traffic) fail(name string, err error) {
	if tr.ctx.Err() == nil {
		tr.t.Errorf("%s: %v", name, err)
	}
}
