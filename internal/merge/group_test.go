package merge

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/batchtest"
	"kproxy/internal/brokertest"
	"kproxy/internal/budget"
	"kproxy/internal/metrics"
	"kproxy/internal/record"
	"kproxy/internal/rules"
)

// These tests run on a simulated clock, with a broker that takes roundTrip for any request.
const roundTrip, runTime = time.Millisecond, 10 * time.Second

type broker struct {
	requests, records int
	// slowBy is added to roundTrip.
	slowBy time.Duration
}

func (*broker) Connect(context.Context) error { return nil }
func (*broker) Close()                        {}

func (*broker) Compress(_ Partition, plain record.Batch, _ codec.Codec) (record.Batch, time.Duration, error) {
	return plain, 0, nil
}

func (b *broker) Produce(_ context.Context, req *kmsg.ProduceRequest) (*kmsg.ProduceResponse, error) {
	b.requests++
	b.records += record.Batch(req.Topics[0].Partitions[0].Records).Count()
	time.Sleep(roundTrip + b.slowBy)
	return brokertest.Acknowledge(req), nil
}

func startGroup(t *testing.T, maxWait time.Duration, b Sender) *Group {
	pool := NewPool(t.Context(), Options{
		Account: budget.NewAccount(64 << 20), MemoryBytes: 32 << 20, MaxBatchBytes: 1 << 20,
		Metrics:     metrics.New(nil, metrics.Options{}),
		ConnectWait: time.Minute, Overdue: 250 * time.Millisecond, Idle: time.Minute, Patience: time.Minute,
	})
	t.Cleanup(pool.Wait)
	group, _ := pool.Group(Key{Rule: rules.Merging{MaxWait: maxWait}}, &Producer{}, func() Sender { return b })
	return group
}

func newWrite(p *Producer, done func()) *Write {
	return &Write{Producer: p, Batches: []Batch{{Plain: batchtest.V2(codec.None, batchtest.Text(0, 1))}}, Done: done}
}

// load is some producers alike. One with a period keeps to it if it can; one without
// pauses after each reply. Only a pipelining one writes before it has the last reply.
type load struct {
	producers     int
	period, pause time.Duration
	pipelines     bool
}

type outcome struct {
	// writes are by load.
	writes   []int
	requests int
	longest  time.Duration
	// direct counts the writes that the group sent their own way.
	direct *atomic.Int64
}

func simulate(t *testing.T, maxWait time.Duration, loads ...load) (o outcome) {
	synctest.Test(t, func(t *testing.T) {
		var b broker
		group := startGroup(t, maxWait, &b)
		var mu sync.Mutex
		var producing sync.WaitGroup
		o.writes, o.direct = make([]int, len(loads)), new(atomic.Int64)
		rng, end := rand.New(rand.NewPCG(1, 1)), time.Now().Add(runTime)
		write := func(p *Producer, load int) <-chan struct{} {
			done, start := make(chan struct{}), time.Now()
			producing.Add(1)
			w := newWrite(p, func() {
				mu.Lock()
				defer mu.Unlock()
				o.writes[load], o.longest = o.writes[load]+1, max(o.longest, time.Since(start))
				close(done)
				producing.Done()
			})
			if group.Add(w) != "" {
				o.direct.Add(1)
				time.AfterFunc(roundTrip, w.Done)
			}
			return done
		}
		for i, l := range loads {
			for range l.producers {
				p, due := &Producer{Context: t.Context()}, time.Now().Add(time.Duration(rng.Int64N(int64(l.period)+1)))
				producing.Go(func() {
					for ; time.Now().Before(end); due = due.Add(l.period) {
						time.Sleep(max(time.Until(due), l.pause))
						if done := write(p, i); !l.pipelines {
							<-done
						}
					}
				})
			}
		}
		producing.Wait()
		o.requests = b.requests + int(o.direct.Load())
	})
	if o.longest > maxWait+2*roundTrip {
		t.Errorf("%+v: a write took %v", loads, o.longest)
	}
	return o
}

func TestWaitingDoesNotHoldBackProducersThatAwaitTheirReplies(t *testing.T) {
	crowd := load{producers: 100, period: 100 * time.Millisecond}
	for _, maxWait := range []time.Duration{0, 20 * time.Millisecond, 100 * time.Millisecond} {
		for _, loads := range [][]load{
			{{producers: 1, pause: 100 * time.Microsecond}},
			{{producers: 4, pause: 100 * time.Microsecond}},
			{{producers: 4, pause: 10 * time.Millisecond}}, // as from another zone
			{{producers: 1, pause: 6 * time.Millisecond}, {producers: 1, pause: 8 * time.Millisecond}, {producers: 2, pause: 12 * time.Millisecond}},
			{{producers: 1, pause: 2 * time.Millisecond}, crowd},
		} {
			l := loads[0]
			direct := l.producers * int(runTime/(l.pause+roundTrip))
			if maxWait == 0 && len(loads) > 1 {
				continue // they queue behind the others' request, which no wait is to blame for
			}
			if got := simulate(t, maxWait, loads...).writes[0]; got < direct*7/10 {
				t.Errorf("max_wait %v, %+v: %d writes, and %d directly", maxWait, loads, got, direct)
			}
		}
	}
}

func TestFewSynchronousProducersMostlyGoTheirOwnWay(t *testing.T) {
	for producers, leaves := range map[int]bool{1: true, 4: true, 20: false} {
		o := simulate(t, 20*time.Millisecond, load{producers: producers, pause: 100 * time.Microsecond})
		if direct := int(o.direct.Load()); leaves && direct < o.writes[0]*8/10 || !leaves && direct > 0 {
			t.Errorf("%d producers: %d of %d writes went directly", producers, direct, o.writes[0])
		}
	}
}

func TestAWaitThatGathersWritesIsKept(t *testing.T) {
	const maxWait = 20 * time.Millisecond
	for _, l := range []load{
		{producers: 100, period: time.Second / 30},
		{producers: 1, period: time.Second / 2000, pipelines: true},
		{producers: 1, period: time.Second / 400, pipelines: true},
	} {
		if o := simulate(t, maxWait, l); o.requests > int(runTime/maxWait)*11/10 {
			t.Errorf("%+v: %d writes took %d requests", l, o.writes[0], o.requests)
		}
	}
}

func TestWithNoWaitWritesGatherDuringARoundTrip(t *testing.T) {
	if o := simulate(t, 0, load{producers: 100, period: 10 * time.Millisecond}); o.writes[0] < 9*o.requests {
		t.Errorf("%d writes took %d requests", o.writes[0], o.requests)
	}
}

func TestAGroupThatStaysSlowIsUsedEverLess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := broker{slowBy: 400 * time.Millisecond}
		group, p := startGroup(t, 0, &b), &Producer{Context: t.Context()}
		for end := time.Now().Add(time.Minute); time.Now().Before(end); time.Sleep(10 * time.Millisecond) {
			done := make(chan struct{})
			if group.Add(newWrite(p, func() { close(done) })) == "" {
				<-done
			}
		}
		if b.requests != 6 {
			t.Errorf("%d requests in a minute", b.requests)
		}
	})
}

func TestALongQueuedWriteOfAClientThatHasLeftIsDropped(t *testing.T) {
	for _, c := range []struct {
		slowBy time.Duration
		left   bool
		stored int
	}{{5 * time.Second, true, 1}, {5 * time.Second, false, 2}, {200 * time.Millisecond, true, 2}} {
		synctest.Test(t, func(t *testing.T) {
			b := broker{slowBy: c.slowBy}
			group := startGroup(t, 0, &b)
			var answered sync.WaitGroup
			for range 2 {
				answered.Add(1)
				group.Add(newWrite(&Producer{Context: t.Context(), Left: func() bool { return c.left }}, answered.Done))
				synctest.Wait()
			}
			if answered.Wait(); b.records != c.stored {
				t.Errorf("%+v: %d records were sent", c, b.records)
			}
		})
	}
}
