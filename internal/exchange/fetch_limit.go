package exchange

import (
	"cmp"
	"sync"
)

const (
	// firstFetchLimit is also the most that anybody gets while memory is short. Such
	// a reply may use the reserve, and the socket buffers of a slow client take it.
	firstFetchLimit = 256 << 10
	leastFetchLimit = 64 << 10
	// Less input than this says little about how the next will expand. Twice as much
	// is always asked for, or one odd batch would decide for good.
	leastToJudge = 4 << 10
)

// fetchLimit bounds the held replies of one connection. It grows for a consumer
// that takes them at once, so a slow one holds little, and comes back for the rest.
type fetchLimit struct {
	mu    sync.Mutex
	bytes int
	// expansion is how many bytes the last rewrite made of each.
	expansion float64
}

// fetchSize is the bytes of records in one fetch.
type fetchSize struct {
	limit int
	// ask is for the broker, and deliver for the client. What is asked for and then
	// trimmed is fetched again, so ask leaves room to expand.
	ask, deliver int
	expansion    float64
}

func (l *fetchLimit) next(sh *Shared, clientMax int) fetchSize {
	most := min(sh.MaxHeldFetchBytes, sh.maxRecordBytes())
	if sh.Crowded() {
		most = min(most, firstFetchLimit)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	s := fetchSize{limit: min(cmp.Or(l.bytes, firstFetchLimit), most), expansion: max(l.expansion, 1)}
	s.deliver = min(2*s.limit, sh.MaxHeldFetchBytes, sh.maxRecordBytes(), clientMax)
	s.ask = min(max(int(float64(s.limit)/s.expansion), 2*leastToJudge), s.before(s.deliver))
	return s
}

// before returns how much input surely comes to no more than n bytes.
func (s fetchSize) before(n int) int {
	const margin = 0.9
	if s.expansion <= 1 || n <= 0 {
		return n
	}
	return max(int(float64(n)*margin/s.expansion), min(n, 2*leastToJudge))
}

// grow doubles the limit after a full reply.
func (l *fetchLimit) grow(s fetchSize, d *delivery) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if d.taken >= leastToJudge {
		l.expansion = float64(d.bytes) / float64(d.taken)
	}
	if d.fetched > s.ask/2 {
		l.bytes = 2 * s.limit
	}
}

// halve is for after a slow reply, and overrules grow.
func (l *fetchLimit) halve(s fetchSize) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.bytes = max(s.limit/2, leastFetchLimit)
}
