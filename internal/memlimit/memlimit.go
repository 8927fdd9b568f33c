// Package memlimit fits Go's heap to the promised footprint and to the
// container, and gives memory back to the system after a burst.
package memlimit

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	cgroup "github.com/KimMachineGun/automemlimit/memlimit"

	"kproxy/internal/footprint"
)

const (
	// followInterval is how soon the soft limit follows the connections, and a container that is resized in place.
	followInterval = time.Second
	// softPercent of a container leaves room for what Go does not count, such as socket buffers.
	softPercent = 90
	// uncountedBytes is the part of RSS that Go does not count, mostly the program's own pages.
	uncountedBytes = 20 << 20
	// gcPercent is half of Go's. The heap is nearly all buffers, which cost a
	// collection nothing, so letting it double would buy little.
	gcPercent = 50

	noLimit = math.MaxInt64
)

// Options describe the proxy whose memory is looked after.
type Options struct {
	// Budget is limits.memory.
	Budget         int64
	MaxConnections int
	// Connections returns how many are open.
	Connections func() int
	Log         *slog.Logger
}

// Start sets Go's soft memory limit, and looks after memory until ctx ends.
func Start(ctx context.Context, o Options) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	f := follower{Options: o, read: cgroup.FromCgroup, live: liveHeap, set: debug.SetMemoryLimit}
	f.start(ctx)
	go newReleaser(goHeap{}).run(ctx)
}

// A follower keeps the soft limit just under the promised footprint, and under
// the container's limit. The live heap may come close to those, and garbage then has to give way.
type follower struct {
	Options
	read func() (uint64, error)
	live func() int64
	set  func(int64) int64
	// container is its limit as last read, and soft the one last set. Both are 0 at first.
	container, soft int64
}

func (f *follower) start(ctx context.Context) {
	f.follow()
	go every(ctx, followInterval, f.follow)
}

func (f *follower) follow() {
	f.readContainer()
	if os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	soft := f.footprintLimit()
	if f.container != 0 {
		soft = min(soft, f.container/100*softPercent)
	}
	if soft != f.soft {
		f.soft = soft
		f.set(soft)
	}
}

func (f *follower) footprintLimit() int64 {
	limit := footprint.Promised(f.Budget, f.Connections()) - uncountedBytes
	// Frames larger than the promise covers are held. No collection can get under the limit, and Go would try without end.
	if f.live() > limit+uncountedBytes {
		return noLimit
	}
	return limit
}

func (f *follower) readContainer() {
	read, err := f.read()
	if errors.Is(err, cgroup.ErrNoLimit) || read > math.MaxInt64 {
		read = 0
	} else if err != nil { // no cgroups here, or a passing fault
		return
	}
	if int64(read) == f.container {
		return
	}
	f.container = int64(read)
	if needed := footprint.Promised(f.Budget, f.MaxConnections); f.container != 0 && f.container < needed {
		f.Log.Warn("the limits do not fit the container, which may be killed under load; give it more memory, or lower limits.memory or limits.max_connections",
			"needed", mebibytes(needed), "container", mebibytes(f.container), "limits.memory", mebibytes(f.Budget), "limits.max_connections", f.MaxConnections)
	}
}

// liveHeap returns what the last collection found in use.
func liveHeap() int64 {
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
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
