package exchange

import (
	"cmp"
	"math"
	"time"
)

// gather raises the request's minimum as the rules say, so that the broker
// collects something to merge for a consumer that has caught up. It reports
// whether it changed the request.
func (f *fetching) gather() bool {
	minBytes, maxWait := f.rules.Gathering()
	if minBytes == 0 {
		return false
	}
	// A broker counts each partition only up to its limit, so with a minimum near
	// that, a backlog would wait out the clock at every fetch.
	smallest := int32(0)
	for _, t := range f.req.Topics {
		for _, p := range t.Partitions {
			smallest = min(cmp.Or(smallest, math.MaxInt32), max(p.PartitionMaxBytes, 1))
		}
	}
	// An incremental request names only some partitions, or none.
	if f.incremental() && f.smallestLimit > 0 {
		smallest = min(cmp.Or(smallest, math.MaxInt32), f.smallestLimit)
	}
	f.smallestLimit = smallest

	minBytes = min(minBytes, int(min(smallest, f.upstreamMaxBytes())/2))
	if minBytes <= int(f.req.MinBytes) {
		return false
	}
	f.req.MinBytes = int32(minBytes)
	f.req.MaxWaitMillis = int32(min(int64(f.req.MaxWaitMillis), int64(max(maxWait/time.Millisecond, 1))))
	return true
}
