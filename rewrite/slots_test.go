package rewrite

import (
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"kproxy/codec"
	"kproxy/internal/batchtest"
)

const defaultCodecBytes = 64 << 20

// A load is callers that each make one kind of call over and over.
type load struct {
	callers     int
	codec       codec.Codec
	level, size int
}

// progress is what a load's callers saw.
type progress struct {
	calls, leastCalls int
	// contexts is the bytes of those that were made for them.
	contexts int
	// passedBy is the most calls of other loads that ended during one wait.
	passedBy int
}

// simulate runs loads for a simulated minute, in which a call lasts as long as the
// table says. It returns their progress and the most that contexts ever held.
func simulate(t *testing.T, procs, limit int, loads ...load) (seen []progress, peak int) {
	t.Helper()
	seen = make([]progress, len(loads))
	synctest.Test(t, func(t *testing.T) {
		s := newSlots(limit)
		s.places = procs
		var mu sync.Mutex
		var all sync.WaitGroup
		var stop atomic.Bool
		known, ended := map[*slot]bool{}, 0
		for i, l := range loads {
			p, c := &seen[i], s.callFor(l.codec.CompressCost(l.level), l.size)
			p.leastCalls = unlimited
			othersEnded := func() int {
				mu.Lock()
				defer mu.Unlock()
				return ended - p.calls
			}
			for range l.callers {
				all.Go(func() {
					calls := 0
					for ; !stop.Load(); calls++ {
						before := othersEnded()
						x := s.take(c, true)
						passedBy := othersEnded() - before
						s.mu.Lock()
						charged, short, long := s.charged, s.short.running, s.long.running
						s.mu.Unlock()
						if short.calls > procs || long.calls > procs || long.bytes > limit/4*3 {
							t.Errorf("short calls have %+v, and long ones %+v", short, long)
						}
						time.Sleep(c.time)
						mu.Lock()
						if !known[x] {
							known[x], p.contexts = true, p.contexts+c.cost.ContextBytes()
						}
						p.calls, p.passedBy, peak, ended = p.calls+1, max(p.passedBy, passedBy), max(peak, charged), ended+1
						mu.Unlock()
						s.give(x)
						if !c.long {
							time.Sleep(50 * time.Millisecond) // the round trip
						}
					}
					mu.Lock()
					defer mu.Unlock()
					p.leastCalls = min(p.leastCalls, calls)
				})
			}
		}
		time.Sleep(time.Minute)
		stop.Store(true)
		all.Wait()
		time.Sleep((lastSweep + 1) * sweepEvery)
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.charged != 0 || len(s.idle) != 0 || s.sweeping {
			t.Errorf("%d bytes in %d contexts are kept for good", s.charged, len(s.idle))
		}
	})
	t.Logf("peak %d MiB, %+v", peak>>20, seen)
	return seen, peak
}

func onAnyMachine(t *testing.T, test func(t *testing.T, procs int)) {
	for _, procs := range []int{2, 16, 64} {
		t.Run(fmt.Sprint(procs, " cores"), func(t *testing.T) { test(t, procs) })
	}
}

func TestContextsFitTheirBudgetAndEveryLevelMakesProgress(t *testing.T) {
	onAnyMachine(t, func(t *testing.T, procs int) {
		seen, peak := simulate(t, procs, defaultCodecBytes,
			load{8, codec.Zstd, 10, 1 << 20}, load{4, codec.Zstd, 19, 1 << 20}, load{16, codec.Zstd, 7, 16 << 20},
			load{16, codec.Zstd, 3, 300 << 10}, load{8, codec.Gzip, 6, 16 << 20})
		if peak > defaultCodecBytes {
			t.Errorf("contexts held %d bytes", peak)
		}
		for i, p := range seen {
			if p.leastCalls < 3 {
				t.Errorf("a caller of load %d made %d calls", i, p.leastCalls)
			}
		}
	})
}

func TestAShortCallFindsASlotBesideCostlyOnes(t *testing.T) {
	onAnyMachine(t, func(t *testing.T, procs int) {
		for _, limit := range []int{16 << 20, defaultCodecBytes, unlimited} {
			for _, costly := range []load{{4, codec.Zstd, 19, 1 << 20}, {64, codec.Zstd, 10, 1 << 20}, {64, codec.Zstd, 10, 100}, {64, codec.Gzip, 9, 1 << 20}} {
				synctest.Test(t, func(t *testing.T) {
					s := newSlots(limit)
					s.places = procs
					done := make(chan struct{})
					defer close(done)
					for range costly.callers {
						go func() {
							defer s.give(s.take(s.callFor(costly.codec.CompressCost(costly.level), costly.size), true))
							<-done
						}()
					}
					synctest.Wait()
					for _, cost := range []codec.Cost{codec.Zstd.DecompressCost(), codec.LZ4.CompressCost(0)} {
						if s.take(s.callFor(cost, 100_000), false) == nil {
							t.Errorf("no slot beside %+v, within %d bytes", costly, limit)
						}
					}
				})
			}
		}
	})
}

func TestALongCallDoesNotQueueBehindCostlierOnes(t *testing.T) {
	onAnyMachine(t, func(t *testing.T, procs int) {
		for _, limit := range []int{16 << 20, defaultCodecBytes} {
			seen, _ := simulate(t, procs, limit, load{64, codec.Zstd, 19, 1 << 20}, load{1, codec.Gzip, 6, 2 << 20})
			if seen[1].passedBy > 0 || seen[0].leastCalls < 2 {
				t.Errorf("within %d bytes gzip waited for %d calls, and a zstd caller made %d", limit, seen[1].passedBy, seen[0].leastCalls)
			}
		}
	})
	// These take every place, so that only the order of the queue helps.
	if seen, _ := simulate(t, 2, defaultCodecBytes, load{64, codec.Gzip, 9, 8 << 20}, load{1, codec.LZ4, 0, 2 << 20}); seen[1].passedBy > 4 {
		t.Errorf("lz4 waited for %d of 64 callers", seen[1].passedBy)
	}
}

func TestCheapCallsDoNotStarveACostlyOne(t *testing.T) {
	// An equal share of two cores is some 10 calls.
	if seen, _ := simulate(t, 2, defaultCodecBytes, load{32, codec.Gzip, 6, 1 << 20}, load{1, codec.Zstd, 19, 1 << 20}); seen[1].calls < 5 {
		t.Errorf("%d calls", seen[1].calls)
	}
}

func TestALongCallGetsBackWhatShortOnesBorrowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSlots(defaultCodecBytes)
		s.places = 64
		short := s.callFor(codec.Zstd.CompressCost(3), 1000)
		var held []*slot
		for x := s.take(short, false); x != nil; x = s.take(short, false) {
			held = append(held, x)
		}
		if len(held) != defaultCodecBytes/short.bytes {
			t.Errorf("only %d short calls ran", len(held))
		}
		var started atomic.Bool
		go func() { started.Store(s.take(s.callFor(codec.Zstd.CompressCost(10), 1000), true) != nil) }()
		for i := 0; i < 100 && !started.Load(); i++ {
			time.Sleep(100 * time.Millisecond)
			s.give(held[0])
			if x := s.take(short, false); x != nil {
				held = append(held, x)
			}
			held = held[1:]
		}
		if !started.Load() {
			t.Error("the long call never ran")
		}
	})
}

func TestLevelsThatDoNotFitTogetherTakeTurnsOfManyCalls(t *testing.T) {
	seen, _ := simulate(t, 16, 32<<20, load{1, codec.Zstd, 10, 100 << 10}, load{1, codec.Zstd, 19, 100 << 10})
	for i, size := range []int{38 << 20, 20 << 20} {
		if made := seen[i].contexts / size; made < 2 || seen[i].calls < 20*made {
			t.Errorf("load %d made %d contexts for %d calls", i, made, seen[i].calls)
		}
	}
}

func TestAContextOverTheBudgetRunsAndIsKept(t *testing.T) {
	seen, _ := simulate(t, 16, 16<<20, load{4, codec.Zstd, 10, 1 << 20}, load{1, codec.LZ4, 0, 1000}, load{1, codec.Gzip, 6, 1000})
	if seen[0].contexts != 38<<20 || seen[0].leastCalls < 100 {
		t.Errorf("%+v", seen[0])
	}
}

func TestAFrameIsOneWaiterOnAnyMachine(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(16))
	synctest.Test(t, func(t *testing.T) {
		r := New(Limits{CodecBytes: defaultCodecBytes})
		only := r.slots.take(r.slots.callFor(codec.Zstd.CompressCost(10), 1), true)
		part := Partition{Records: batchtest.V2(codec.None, batchtest.Text(0, 700)), Policy: Policy{Target: Target{Recompress: true, Codec: codec.Zstd, Level: 10}}}
		var frames sync.WaitGroup
		for range 3 {
			frames.Go(func() {
				out, err := r.Produce(nil, slices.Repeat([]Partition{part}, 6), unlimited)
				if err != nil || slices.ContainsFunc(out.Results, func(res Result) bool { return !res.Changed }) {
					t.Errorf("not all rewritten: %v", err)
				}
			})
		}
		synctest.Wait()
		if n := len(r.slots.long.waiting); n != 3 {
			t.Errorf("3 frames have %d waiters", n)
		}
		r.slots.give(only)
		frames.Wait()
		if len(r.slots.idle) != 1 {
			t.Errorf("%d contexts were made", len(r.slots.idle))
		}
	})
}
