package proxy

import (
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"kproxy/internal/metrics"
	"kproxy/internal/relay"
)

// reclaimPause, for each slot, bounds the cost of looking for abandoned ones: two system calls a slot.
const reclaimPause = 10 * time.Microsecond

// maxAbandoned bounds the connections that have given up their slots. Tests lower it.
var maxAbandoned = 1024

// slots holds connections to limits.max_connections.
//
// A connection outlives its client for as long as a silent broker may still take
// its writes. It gives up its slot when another client needs one.
type slots struct {
	limit   int
	metrics *metrics.Metrics
	log     *slog.Logger

	mu sync.Mutex
	// taken counts relays, and the connections that are still in their handshake.
	taken  int
	relays map[*relay.Conn]struct{}
	// abandoned are oldest first.
	abandoned               []*relay.Conn
	cut                     bool
	reclaimedAt, complained time.Time
}

func (s *slots) take() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.taken >= s.limit && time.Since(s.reclaimedAt) > reclaimPause*time.Duration(s.limit) {
		s.reclaim()
		s.reclaimedAt = time.Now()
	}
	if s.taken >= s.limit {
		s.metrics.AddClosed(string(closedAtLimit), 1)
		if time.Since(s.complained) > 10*time.Second {
			s.complained = time.Now()
			s.log.Warn("refusing connections: limits.max_connections is reached", "limit", s.limit)
		}
		return false
	}
	s.count(1)
	return true
}

// reclaim frees a few slots, if it can without losing a write.
func (s *slots) reclaim() {
	s.abandoned = slices.DeleteFunc(s.abandoned, func(r *relay.Conn) bool {
		back := !r.Abandoned() // it was only waiting
		if back {
			s.relays[r] = struct{}{}
			s.count(1)
		}
		return back
	})
	for r := range s.relays {
		if s.taken < s.limit-s.limit/50 {
			return
		}
		if !r.Abandoned() {
			continue
		}
		s.abandoned = append(s.abandoned, r)
		if len(s.abandoned) > maxAbandoned {
			repeatable := slices.IndexFunc(s.abandoned, func(r *relay.Conn) bool { return !r.HasOneWay() })
			if repeatable < 0 {
				s.abandoned = s.abandoned[:maxAbandoned]
				continue
			}
			s.abandoned[repeatable].Abort(errAbandoned)
			s.abandoned = slices.Delete(s.abandoned, repeatable, repeatable+1)
		}
		delete(s.relays, r)
		s.count(-1)
	}
}

func (s *slots) count(n int) {
	s.taken += n
	s.metrics.AddConnections(n)
}

// add notes the relay that has a slot.
func (s *slots) add(r *relay.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.relays[r] = struct{}{}; s.cut {
		r.Abort(errStopping)
	}
}

// release ends what take began. r is nil if it never came to one.
func (s *slots) release(r *relay.Conn, reason closeReason) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.metrics.AddClosed(string(reason), 1)
	if _, hasSlot := s.relays[r]; hasSlot || r == nil {
		delete(s.relays, r)
		s.count(-1)
	} else if i := slices.Index(s.abandoned, r); i >= 0 {
		s.abandoned = slices.Delete(s.abandoned, i, i+1)
	}
}

func (s *slots) all() []*relay.Conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.AppendSeq(slices.Clone(s.abandoned), maps.Keys(s.relays))
}

// cutAll aborts every relay, and those that are yet to come.
func (s *slots) cutAll() {
	s.mu.Lock()
	s.cut = true
	s.mu.Unlock()
	for _, r := range s.all() {
		r.Abort(errStopping)
	}
}

// closeStalled has every connection check itself, ten times in a stall timeout.
func (p *Proxy) closeStalled() {
	var lastRequests, lastReplies time.Duration
	for pause(p.cut, max(p.limits.StallTimeout/10, 10*time.Millisecond), nil) {
		requests, replies := p.relays.Requests.Contended(), p.relays.Replies.Contended()
		contended := max(requests-lastRequests, replies-lastReplies)
		lastRequests, lastReplies = requests, replies
		for _, r := range p.slots.all() {
			r.CheckStall(contended)
		}
	}
}
