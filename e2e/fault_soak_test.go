//go:build e2e

package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"syscall"
	"testing"
	"time"
)

func TestSoakLeavesNothingBehind(t *testing.T) {
	setting := os.Getenv("KPROXY_SOAK")
	if setting == "" {
		t.Skip("make soak runs this")
	}
	length, err := time.ParseDuration(setting)
	if err != nil {
		t.Fatalf("KPROXY_SOAK: %v", err)
	}
	startFaultCluster(t, rand.Uint64()).run(t, func(r *faultRig) { r.soak(length / 2) })
}

func (r *faultRig) soak(length time.Duration) {
	t := r.t
	start := time.Now()
	for time.Since(start) < length/4 {
		r.inflict(append(r.fatalFaults(), r.survivableFaults()...))
	}

	// A restart would hide any leak, so one process lives through the rest.
	r.front.Down(t)
	r.restartProxy(syscall.SIGTERM, 0)
	born, before, idleRSS := time.Now(), r.idleHoldings(), r.proxy.RSS(t)
	r.front.Set(t)
	for time.Since(start) < length || time.Since(born) < length/2 {
		r.inflict(r.survivableFaults())
	}
	r.judgeRecords()
	r.front.Down(t)
	t.Logf("the last kproxy served %v connections in %v, at a peak RSS of %d MB",
		r.proxy.Metric(t, "kproxy_connections_closed_total"), time.Since(born).Round(time.Second), r.proxy.PeakRSS(t)/megabyte)

	for name, slack := range holdings {
		r.proxy.WaitFor(t, func() error {
			now := r.holding(name)
			if now > before[name]+slack {
				return fmt.Errorf("%s went from %.0f to %.0f", name, before[name], now)
			}
			t.Logf("%s: %.0f before, %.0f after", name, before[name], now)
			return nil
		})
	}
	awaitRSSNear(t, r.proxy, idleRSS)
}

// holdings are the gauges that a leak would raise, each with how much it may gain.
var holdings = map[string]float64{
	"go_goroutines":            0,
	"process_open_fds":         0,
	"kproxy_memory_used_bytes": 0,
	// Series and clients that have been seen are kept.
	liveHeap: megabyte,
}

const liveHeap = "the live heap"

func (r *faultRig) holding(name string) float64 {
	r.t.Helper()
	if name == liveHeap {
		return r.proxy.LiveHeap(r.t)
	}
	return r.proxy.Metric(r.t, name)
}

// idleHoldings takes the least of many readings, to leave out the look-up of brokers at the start.
func (r *faultRig) idleHoldings() map[string]float64 {
	r.t.Helper()
	for _, b := range r.cluster.Brokers {
		r.proxy.AwaitLog(r.t, "routing to a broker", fmt.Sprint("node=", b.ID))
	}
	least := map[string]float64{}
	for range 50 {
		for name := range holdings {
			now := r.holding(name)
			if earlier, ok := least[name]; !ok || now < earlier {
				least[name] = now
			}
		}
	}
	return least
}
