package memlimit

import (
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	cgroup "github.com/KimMachineGun/automemlimit/memlimit"

	"kproxy/internal/footprint"
)

// A moment is what a follower finds when it looks.
type moment struct {
	container   int64
	err         error
	connections int
	live        int64
}

// follow returns the limits that were set, and the log.
func follow(t *testing.T, budget int64, moments ...moment) (limits []int64, log string) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		var text strings.Builder
		var now moment
		left := moments
		f := follower{
			Options: Options{
				Budget: budget, MaxConnections: 1000, Connections: func() int { return now.connections },
				Log: slog.New(slog.NewTextHandler(&text, nil)),
			},
			read: func() (uint64, error) {
				now, left = left[0], left[1:]
				return uint64(now.container), now.err
			},
			live: func() int64 { return now.live },
			set: func(limit int64) int64 {
				limits = append(limits, limit)
				return 0
			},
		}
		f.start(t.Context())
		time.Sleep(time.Duration(len(moments)-1) * followInterval)
		synctest.Wait()
		log = text.String()
	})
	return limits, log
}

func TestTheSoftLimit(t *testing.T) {
	const idle, each = 492 * mib, footprint.ConnectionBytes
	busy := errors.New("busy")
	for name, c := range map[string]struct {
		budget  int64
		moments []moment
		want    []int64
	}{
		"follows the connections": {256 * mib, []moment{{}, {}, {connections: 800}, {connections: 1}}, []int64{idle, idle + 800*each, idle + each}},
		"needs no cgroups":        {256 * mib, []moment{{err: busy}}, []int64{idle}},
		"follows a smaller container": {
			256 * mib, []moment{{container: 1000e6}, {container: 300e6}, {err: busy}, {err: cgroup.ErrNoLimit}}, []int64{idle, 270e6, idle},
		},
		"leaves a small budget room": {mib, []moment{{}, {connections: 10}}, []int64{64 * mib, 64*mib + 10*each}},
		"gives way to larger frames": {
			256 * mib, []moment{{live: 512 * mib}, {live: 513 * mib}, {live: 513 * mib, container: 1000e6}, {live: mib}}, []int64{idle, noLimit, 900e6, idle},
		},
	} {
		for explicit, want := range map[string][]int64{"": c.want, "1GiB": nil, "off": nil} {
			t.Setenv("GOMEMLIMIT", explicit)
			if got, _ := follow(t, c.budget, c.moments...); !slices.Equal(got, want) {
				t.Errorf("%s, GOMEMLIMIT=%s: set %v, want %v", name, explicit, got, want)
			}
		}
	}
}

func TestAContainerBelowTheFigureIsWarnedOfOnce(t *testing.T) {
	needed := footprint.Promised(256*mib, 1000)
	for _, explicit := range []string{"", "1GiB"} {
		t.Setenv("GOMEMLIMIT", explicit)
		_, log := follow(t, 256*mib, moment{}, moment{container: needed}, moment{container: needed - 1}, moment{container: needed - 1})
		if strings.Count(log, "WARN") != 1 || !strings.Contains(log, "needed="+mebibytes(needed)+" container="+mebibytes(needed-1)) {
			t.Errorf("GOMEMLIMIT=%s: want one warning, got:\n%s", explicit, log)
		}
	}
}
