// Package estimate finds out what each codec would do to live traffic. It works
// on samples, off the request path, and within 2% of one core.
package estimate

import (
	"bytes"
	"context"
	"log/slog"
	"math"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"

	"kproxy/codec"
	"kproxy/internal/budget"
	"kproxy/internal/cpuclock"
	"kproxy/internal/metrics"
	"kproxy/internal/record"
	"kproxy/rewrite"
)

const (
	// share is each direction's part of one core. The rest of the 2% is left for
	// the garbage collector, whose work no thread clock here can see.
	share = 0.008
	// A sample is the whole batches within sampleBytes, or one that is larger.
	sampleBytes, maxSampleBytes = 32 << 10, 2 << 20
	maxRawBytes                 = 4 << 20
	shortestPause               = 20 * time.Millisecond
	mostSkipped                 = 16
	// longestClaim keeps a client that stalls inside a sample from ending all sampling.
	longestClaim = 10 * time.Second
)

// candidates are each codec at its default level, and zstd at its fastest too.
var candidates = func() (targets []rewrite.Target) {
	for _, c := range codec.All()[1:] {
		if c == codec.Zstd {
			targets = append(targets, rewrite.Target{Recompress: true, Codec: c, Level: 1})
		}
		targets = append(targets, rewrite.Target{Recompress: true, Codec: c, Level: c.DefaultLevel()})
	}
	return targets
}()

// Estimator takes samples.
type Estimator struct {
	log     *slog.Logger
	metrics *metrics.Metrics
	// rewriter and memory are its own, so that no request ever waits for it.
	rewriter       *rewrite.Rewriter
	memory         *budget.Account
	clock          cpuclock.Sampler
	epoch          time.Time
	samples        chan sample
	produce, fetch sampler
}

// sampler is the state of one direction.
type sampler struct {
	// due is the time since epoch for the next sample.
	due atomic.Int64
	// largest is about the largest offer of late.
	largest atomic.Int64
	// skip is how many offers to let pass once a sample is due. Else the first of each burst would stand for all of it.
	skip atomic.Int64
}

// picks decides about an offer by chance, so that samples stand for the bytes
// that pass and not for the frames: of a large one, a sample holds only the start, or its first batch.
func (s *sampler) picks(size, first int) bool {
	weight, largest := int64(max(size, sampleBytes))*sampleBytes/int64(max(first, sampleBytes)), s.largest.Load()
	s.largest.Store(max(weight, largest-largest/512)) // a lost update does no harm
	return weight >= largest || rand.Int64N(largest) < weight
}

type sample struct {
	dir     metrics.Direction
	records []byte
}

// New returns an Estimator that does nothing until Run.
func New(m *metrics.Metrics, log *slog.Logger) *Estimator {
	return &Estimator{
		log: log, metrics: m, rewriter: rewrite.New(rewrite.Limits{MaxDecompressedBytes: maxRawBytes}), memory: budget.NewAccount(math.MaxInt64),
		epoch: time.Now(), samples: make(chan sample, 2),
	}
}

func (e *Estimator) sampler(dir metrics.Direction) *sampler {
	if dir == metrics.Produce {
		return &e.produce
	}
	return &e.fetch
}

// Offer copies the start of a records field if a sample is due. It never blocks.
func (e *Estimator) Offer(dir metrics.Direction, records []byte) {
	if first, err := record.Next(records); err == nil && len(first) <= maxSampleBytes && e.Claim(dir, len(records), len(first)) {
		e.Submit(dir, bytes.Clone(record.Prefix(records, sampleBytes)))
	}
}

// Claim is Offer for a field of size bytes that is still arriving, and whose first batch has first.
// If it returns true, the caller copies batches for as long as they fit, and calls Submit.
func (e *Estimator) Claim(dir metrics.Direction, size, first int) bool {
	s, now := e.sampler(dir), time.Since(e.epoch)
	due := s.due.Load()
	if !s.picks(size, first) || int64(now) < due || s.skip.Add(-1) >= 0 || !s.due.CompareAndSwap(due, int64(now+longestClaim)) {
		return false
	}
	s.skip.Store(rand.Int64N(mostSkipped))
	return true
}

// Fits reports whether a sample that has n bytes takes a batch of size more.
func Fits(n, size int) bool { return n+size <= sampleBytes || n == 0 && size <= maxSampleBytes }

// Submit takes over the batches that were claimed, which may be none.
func (e *Estimator) Submit(dir metrics.Direction, batches []byte) {
	if len(batches) == 0 {
		e.sampler(dir).due.Store(0)
		e.sampler(dir).skip.Store(0)
		return
	}
	select {
	case e.samples <- sample{dir, batches}:
	default: // its claim ran out
	}
}

// Run works on the samples until ctx ends.
func (e *Estimator) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case s := <-e.samples:
			e.sampler(s.dir).due.Store(int64(pauseAfter(e.measure(ctx, s)) + time.Since(e.epoch)))
		}
	}
}

func pauseAfter(cost time.Duration) time.Duration {
	return max(time.Duration(float64(cost)/share), shortestPause)
}

// measure counts what each codec makes of a sample, and returns its own cost.
func (e *Estimator) measure(ctx context.Context, s sample) (cost time.Duration) {
	timer := e.clock.Start(math.MaxInt)
	lease := e.memory.Open(ctx, 0, nil)
	defer func() {
		lease.Release()
		cost += timer.Stop()
		if v := recover(); v != nil { // a guess is not worth the process
			e.log.Error("an estimate failed", "panic", v, "stack", string(debug.Stack()))
			cost = time.Second
		}
	}()
	run := e.rewriter.Fetch
	if s.dir == metrics.Produce {
		run = e.rewriter.Produce // which knows how producers number their messages
	}
	// try's codec time is added to the cost although this thread's clock mostly
	// has it already: part of a large sample may have run on another thread.
	try := func(records []byte, target rewrite.Target) (rewrite.Result, time.Duration, bool) {
		out, err := run(lease, []rewrite.Partition{{Records: records, Policy: rewrite.Policy{Target: target}}}, maxRawBytes)
		if err != nil {
			return rewrite.Result{}, 0, false
		}
		cost += out.Tally.CPU()
		skipped := slices.ContainsFunc(rewrite.Reasons(), func(r rewrite.Reason) bool { return out.Tally.Skipped(r) > 0 })
		return out.Results[0], out.Tally.CPU(), !skipped && out.Results[0].In > 0
	}

	plain, _, ok := try(s.records, rewrite.Target{Recompress: true, Codec: codec.None, Format: rewrite.V2})
	if !ok {
		return cost
	}
	estimates := []metrics.Estimate{{Codec: "current", Bytes: plain.In}, {Codec: codec.None.String(), Bytes: plain.Out}}
	for _, target := range candidates {
		// Between samples the codec's pooled context may have been collected, and
		// making another would count as the cost of compressing.
		_, _ = target.Codec.Compress(nil, warmUp, codec.Options{Level: target.Level}) // a failure shows again below
		res, cpu, ok := try(plain.Records(), target)
		if !ok {
			return cost // every series must cover the same samples
		}
		estimates = append(estimates, metrics.Estimate{Codec: target.Codec.String(), Level: target.Level, Bytes: res.Out, CPU: cpu})
	}
	e.metrics.AddEstimates(s.dir, estimates)
	return cost
}

var warmUp = bytes.Repeat([]byte("enough text to reach every codec's tables. "), 8)
