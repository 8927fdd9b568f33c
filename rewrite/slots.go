package rewrite

import (
	"runtime"
	"slices"
	"sync"
	"time"

	"kproxy/codec"
	"kproxy/internal/transcode"
)

const (
	// longCall is the CPU time from which a call is kept out of the short ones' way.
	longCall = 2 * time.Millisecond
	// A call whose context is over heavyContext is long whatever its size: a few of
	// them fill the budget. One under trivialContext is cheaper to make than to wait for.
	heavyContext, trivialContext = 8 << 20, 512 << 10
	// minCodecBytes lets a default encoder and the decoders stay side by side.
	minCodecBytes = 8 << 20
	// remakeRate, in bytes a second, bounds the garbage that one kind of context
	// makes by displacing others that are still in use.
	remakeRate = 32 << 20
	// An idle context is free to displace after staleSweeps, and dropped after lastSweep.
	sweepEvery             = time.Second
	staleSweeps, lastSweep = 2, 6
)

// slots decide which codec calls run, and own their contexts.
//
// Short and long calls each have GOMAXPROCS places, and Go's scheduler shares the
// cores between the two. Long calls get at most three quarters of the memory.
// Heavy ones, which can run for seconds, leave the other long ones a place and an
// eighth of it. The first call of each of the three always fits.
type slots struct {
	places                       int
	limit, longLimit, heavyLimit int

	mu          sync.Mutex
	short, long lane
	heavy       usage // part of long
	// promised is what the next long call needs short ones to give back.
	promised int
	// idle is least recently used first, and charged has those and the busy ones.
	idle    []*slot
	charged int
	// due is when a kind of call that finds no room may displace contexts in use.
	due      map[cost]time.Time
	sweeping bool
}

// usage counts running calls and their contexts.
type usage struct{ calls, bytes int }

// lane is a fair queue. Its clock is the CPU time that each caller would have had
// if all shared alike, and calls start in the order in which they would then end.
// So a cheap call passes costly ones, but not for ever.
type lane struct {
	running usage
	waiting []*waiter // by end
	clock   time.Duration
}

type waiter struct {
	call    call
	end     time.Duration
	granted chan *slot
}

// cost is what one kind of call takes. Calls with equal ones can use the same slot.
type cost interface {
	ContextBytes() int
	Time(n int) time.Duration
}

type call struct {
	cost        cost
	time        time.Duration
	bytes       int // what its context is charged
	long, heavy bool
}

// slot is the right to make one call, with the context for it.
type slot struct {
	context    codec.Context
	transcoder *transcode.Transcoder
	call       call // the current or the last
	sweeps     int  // since it fell idle
}

func newSlots(limit int) *slots {
	limit = max(limit, minCodecBytes)
	return &slots{
		places: runtime.GOMAXPROCS(0), limit: limit, longLimit: limit / 4 * 3, heavyLimit: limit / 8 * 5,
		due: map[cost]time.Time{},
	}
}

// callFor describes a call on size uncompressed bytes. A context too large for
// its share is charged as all of that share: there is then never a second, and it
// need not be dropped for each small call that comes between two of its own.
func (s *slots) callFor(kind cost, size int) call {
	c := call{cost: kind, time: kind.Time(size) + time.Microsecond, bytes: min(kind.ContextBytes(), s.heavyLimit)}
	c.heavy = kind.ContextBytes() > heavyContext
	c.long = c.heavy || c.time > longCall
	return c
}

func (s *slots) laneOf(c call) *lane {
	if c.long {
		return &s.long
	}
	return &s.short
}

// take returns a slot for c. Unless it may wait, it returns nil if none is free.
func (s *slots) take(c call, mayWait bool) *slot {
	l := s.laneOf(c)
	s.mu.Lock()
	var got *slot
	if len(l.waiting) == 0 && !s.heavyFull(c) && !s.laneFull(c) && !s.shortsInTheWay(c) {
		got = s.start(c, mayWait)
	}
	if got != nil || !mayWait {
		s.mu.Unlock()
		return got
	}
	w := &waiter{call: c, end: l.clock + c.time, granted: make(chan *slot, 1)}
	at := len(l.waiting)
	for at > 0 && l.waiting[at-1].end > w.end {
		at--
	}
	l.waiting = slices.Insert(l.waiting, at, w)
	s.dispatch()
	s.mu.Unlock()
	return <-w.granted
}

func (s *slots) give(x *slot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.count(x.call, -1)
	x.sweeps = 0
	s.idle = append(s.idle, x)
	if !s.sweeping {
		s.sweeping = true
		time.AfterFunc(sweepEvery, s.sweep)
	}
	s.dispatch()
}

// spareCores returns how many cores run no call.
func (s *slots) spareCores() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.places - s.short.running.calls - s.long.running.calls
}

func (s *slots) heavyFull(c call) bool {
	return c.heavy && s.heavy.calls > 0 && (s.heavy.calls >= s.places-1 || s.heavy.bytes+c.bytes > s.heavyLimit)
}

func (s *slots) laneFull(c call) bool {
	running, limit := s.long.running, s.longLimit
	if !c.long {
		running, limit = s.short.running, s.limit-min(running.bytes+s.promised, s.longLimit)
	}
	return running.calls >= s.places || running.calls > 0 && running.bytes+c.bytes > limit
}

// shortsInTheWay reports whether short calls have borrowed what a long one needs.
func (s *slots) shortsInTheWay(c call) bool {
	return c.long && s.short.running.calls > 1 && s.short.running.bytes+s.long.running.bytes+c.bytes > s.limit
}

// dispatch starts the waiters that can run. Nobody passes one who waits for the
// lane itself, or a large context would never find its room free.
func (s *slots) dispatch() {
	s.promised = 0
	for _, l := range [...]*lane{&s.long, &s.short} {
		heavyWaits := false
		for i := 0; i < len(l.waiting); i++ {
			w := l.waiting[i]
			if heavyWaits = heavyWaits || s.heavyFull(w.call); heavyWaits && w.call.heavy {
				continue
			}
			if s.laneFull(w.call) {
				break
			}
			if s.shortsInTheWay(w.call) {
				s.promised = w.call.bytes
				break
			}
			if x := s.start(w.call, true); x != nil {
				w.granted <- x
				l.waiting = slices.Delete(l.waiting, i, i+1)
				i--
			}
		}
	}
}

// start gives c an idle context or the room for a new one, or else returns nil.
func (s *slots) start(c call, mayWait bool) *slot {
	x := s.takeIdle(c.cost)
	if x == nil {
		if !s.makeRoom(c, mayWait) {
			return nil
		}
		x, s.charged = new(slot), s.charged+c.bytes
	}
	delete(s.due, c.cost)
	x.call = c
	s.count(c, 1)
	l := s.laneOf(c)
	l.clock += c.time / time.Duration(l.running.calls+len(l.waiting))
	return x
}

func (s *slots) count(c call, n int) {
	s.laneOf(c).running.add(c, n)
	if c.heavy {
		s.heavy.add(c, n)
	}
}

func (u *usage) add(c call, n int) { u.calls, u.bytes = u.calls+n, u.bytes+n*c.bytes }

// takeIdle prefers the most recently used, so that those not needed grow stale.
func (s *slots) takeIdle(kind cost) *slot {
	for i, x := range slices.Backward(s.idle) {
		if x.call.cost == kind {
			s.idle = slices.Delete(s.idle, i, i+1)
			return x
		}
	}
	return nil
}

// makeRoom drops idle contexts until c's fits, and reports whether it may be made.
func (s *slots) makeRoom(c call, mayWait bool) bool {
	for c.bytes > 0 && s.charged+c.bytes > s.limit && len(s.idle) > 0 {
		if s.idle[0].sweeps < staleSweeps && c.bytes >= trivialContext && (!mayWait || !s.isDue(c.cost)) {
			return false
		}
		s.dropOldest()
	}
	return true
}

// isDue reports whether a kind of call has gone without a context for as long as
// remakeRate asks. Levels that do not fit together thus take turns of many calls.
func (s *slots) isDue(kind cost) bool {
	due, ok := s.due[kind]
	if ok {
		return !time.Now().Before(due)
	}
	wait := time.Duration(kind.ContextBytes()) * time.Second / remakeRate
	s.due[kind] = time.Now().Add(wait)
	time.AfterFunc(wait, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.dispatch()
	})
	return false
}

func (s *slots) dropOldest() {
	s.charged -= s.idle[0].call.bytes
	s.idle = slices.Delete(s.idle, 0, 1)
}

func (s *slots) sweep() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, x := range s.idle {
		x.sweeps++
	}
	for len(s.idle) > 0 && s.idle[0].sweeps >= lastSweep {
		s.dropOldest()
	}
	// A kind whose few contexts serve a long queue is never due, so it gains one here.
	for kind := range s.due {
		if kind.ContextBytes() <= heavyContext {
			s.due[kind] = time.Time{}
		}
	}
	s.dispatch()
	if s.sweeping = len(s.idle) > 0; s.sweeping {
		time.AfterFunc(sweepEvery, s.sweep)
	}
}
