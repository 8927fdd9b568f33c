package proxy_test

import (
	"math"
	"testing"

	"kproxy/internal/footprint"
	"kproxy/proxy"
)

func TestPeakMemoryIsTheSumOfAllLimits(t *testing.T) {
	t.Parallel()
	equal(t, "by default", proxy.Limits{}.PeakMemory(), (2*256+6*100+6*64)<<20+10000*footprint.ConnectionBytes)
	most := proxy.Limits{Memory: math.MaxInt64, MaxFrameBytes: math.MaxInt, MaxDecompressedBytes: math.MaxInt, MaxConnections: math.MaxInt}
	equal(t, "overflows", most.PeakMemory() < 0, false)
}
