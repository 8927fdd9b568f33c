package memlimit

import (
	"errors"
	"log/slog"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	cgroup "github.com/KimMachineGun/automemlimit/memlimit"
)

func TestTheSoftLimitFollowsTheContainer(t *testing.T) {
	type answer struct {
		limit uint64
		err   error
	}
	answers := []answer{{1000e6, nil}, {1000e6, nil}, {0, errors.New("busy")}, {300e6, nil}, {300e6, nil}, {0, cgroup.ErrNoLimit}}
	for explicit, want := range map[string][]int64{"": {900e6, 270e6, math.MaxInt64}, "1GiB": nil, "off": nil} {
		t.Setenv("GOMEMLIMIT", explicit)
		synctest.Test(t, func(t *testing.T) {
			var log strings.Builder
			var got []int64
			left := answers
			f := follower{
				budget: 256 << 20,
				log:    slog.New(slog.NewTextHandler(&log, nil)),
				read: func() (uint64, error) {
					next := left[0]
					left = left[1:]
					return next.limit, next.err
				},
				set: func(limit int64) int64 {
					got = append(got, limit)
					return 0
				},
			}
			f.start(t.Context())
			time.Sleep(time.Duration(len(answers)-1) * followInterval)
			synctest.Wait()
			if !slices.Equal(got, want) {
				t.Errorf("GOMEMLIMIT=%s: set %v, want %v", explicit, got, want)
			}
			if text := log.String(); strings.Count(text, "WARN") != 1 || !strings.Contains(text, "limits.memory=256MiB container=286MiB") {
				t.Errorf("GOMEMLIMIT=%s: want one warning, got:\n%s", explicit, text)
			}
		})
	}
}
