package footprint

import (
	"math"
	"testing"
)

func TestTheSharesComeToTheBudget(t *testing.T) {
	for _, budget := range []int64{1 << 20, 16<<20 + 31, 256 << 20, 4 << 30} {
		s := Share(budget)
		if left := budget - s.Requests - s.Replies - s.WideWindows - int64(s.Codecs) - int64(s.Cache); left < 0 || left >= 32 {
			t.Errorf("%+v leaves %d of %d", s, left, budget)
		}
		if int64(s.HeldFetch) > s.Replies {
			t.Errorf("%+v has no room for one reply", s)
		}
	}
}

func TestNoLimitIsSoLargeThatItOverflows(t *testing.T) {
	if s := Share(math.MaxInt64); min(s.Requests, s.Replies, s.WideWindows) <= 0 || min(s.Codecs, s.Cache, s.HeldFetch) <= 0 {
		t.Errorf("got %+v", s)
	}
	if peak := Promised(math.MaxInt64, math.MaxInt) + Overdraft(math.MaxInt, math.MaxInt); peak < math.MaxInt64/2 {
		t.Errorf("the peak is %d", peak)
	}
}
