// Package memlimit fits Go's heap to the container, and gives memory back to
// the system after a burst.
package memlimit

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"runtime/debug"
	"time"

	cgroup "github.com/KimMachineGun/automemlimit/memlimit"
)

const (
	// followInterval is how soon a container that is resized in place is noticed.
	followInterval = 10 * time.Second
	// softPercent leaves room for what Go does not count, such as socket buffers.
	softPercent = 90
	// gcPercent is half of Go's. The heap is nearly all buffers, which cost a
	// collection nothing, so letting it double would buy little.
	gcPercent = 50
)

// Start sets Go's soft memory limit, and looks after memory until ctx ends.
// budget is limits.memory.
func Start(ctx context.Context, budget int64, log *slog.Logger) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	f := follower{budget: budget, log: log, read: cgroup.FromCgroup, set: debug.SetMemoryLimit}
	f.start(ctx)
	go newReleaser(goHeap{}).run(ctx)
}

// A follower keeps the soft limit just under the container's.
type follower struct {
	budget int64
	log    *slog.Logger
	read   func() (uint64, error)
	set    func(int64) int64
	// limit is the container's as last read, or 0 for none.
	limit int64
}

func (f *follower) start(ctx context.Context) {
	f.follow()
	go every(ctx, followInterval, f.follow)
}

func (f *follower) follow() {
	read, err := f.read()
	if errors.Is(err, cgroup.ErrNoLimit) || read > math.MaxInt64 {
		read = 0
	} else if err != nil { // no cgroups here, or a passing fault
		return
	}
	if int64(read) == f.limit {
		return
	}
	f.limit = int64(read)
	switch {
	case os.Getenv("GOMEMLIMIT") != "":
	case f.limit == 0:
		f.set(math.MaxInt64)
	default:
		soft := f.limit / 100 * softPercent
		f.set(soft)
		f.log.Debug("Go's soft memory limit follows the container's", "container", mebibytes(f.limit), "soft", mebibytes(soft))
	}
	// Connections, idle buffers and garbage all come on top of the budget.
	if f.limit != 0 && f.budget > f.limit/2 {
		f.log.Warn("limits.memory does not fit the container, which may be killed under load; keep it to half of the container's limit",
			"limits.memory", mebibytes(f.budget), "container", mebibytes(f.limit))
	}
}

func mebibytes(n int64) string { return fmt.Sprintf("%dMiB", n>>20) }

func every(ctx context.Context, interval time.Duration, do func()) {
	for ticks := time.Tick(interval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
			do()
		}
	}
}
