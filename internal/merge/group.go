package merge

import (
	"context"
	"sync"
	"time"

	"kproxy/internal/record"
	"kproxy/internal/relay"
)

const (
	// probeEvery, in waits and in requests, bounds the cost of finding out whether a
	// whole wait would gather more by now.
	probeEvery = 20
	// uselessAfter, in idle times, is when a group that merges nothing makes room for another.
	uselessAfter = 6
	longestRest  = time.Minute
	// few writes from a whole wait are not worth slowing their producers for.
	few = 8
	// atOnce is a producer's pause that is soon after any wait.
	atOnce = 2 * time.Millisecond
	// A group that has not paid over judgedOver requests rests for restFactor times as long as they took.
	judgedOver, restFactor = 64, 9
)

// Group is a queue of writes that may share batches. It has one request in flight,
// and what arrives meanwhile goes with the next.
type Group struct {
	pool    *Pool
	key     Key
	ctx     context.Context // ends with the pool, or with the key's owner
	sender  Sender
	created time.Time
	// connected is closed after the first attempt.
	connected chan struct{}
	woken     chan struct{}

	mu sync.Mutex
	// queues are of the partitions that have a batch to send.
	queues map[Partition]*queue
	// queued is their memory. arrived counts the writes since the last request, from first to latest.
	queued, arrived int
	first, latest   time.Time
	// hurried ends a wait, and so does heldBack unless it is a probe.
	hurried, heldBack bool
	// soon is how soon after its reply a producer that is held back writes again: within a
	// quarter of MaxWait, or within twice MaxWait if a whole wait gathers only few writes.
	soon time.Duration
	// returning counts the held-back producers that have just been answered. They are
	// awaited until returnBy, or else they and the others would take turns for ever.
	returning int
	returnBy  time.Time
	// sentAt is zero unless a request is in flight.
	sentAt  time.Time
	overdue time.Duration
	// Until restUntil it takes no writes, for restReason.
	restUntil  time.Time
	restReason Reason
	ended      bool

	// These belong to the group's goroutine.
	wait       time.Duration
	probedAt   time.Time
	sinceProbe int
	mergedAt   time.Time
	hasMerged  bool
	// unreachable lasts from a failure to connect until the queue is empty, so that no write overtakes one that has failed.
	unreachable bool
	recent      recent
	lastRest    time.Duration
	// parts numbers those of refused batches.
	parts  int
	limits topicLimits
}

// recent sums a group's requests since it was last judged.
type recent struct {
	since                      time.Time
	requests, writes, heldBack int
}

// queue is a partition's batches, in the order in which they are to be stored.
type queue struct {
	batches []*Batch
	bytes   int
	// othersTurn lets the batches that are not being resent have every other request.
	othersTurn bool
}

func newGroup(p *Pool, key Key, sender Sender) *Group {
	now, ctx := time.Now(), p.ctx
	if key.Owner != nil {
		ctx = key.Owner.Context
	}
	return &Group{
		pool: p, key: key, ctx: ctx, sender: sender, created: now, connected: make(chan struct{}), woken: make(chan struct{}, 1),
		queues: map[Partition]*queue{}, wait: key.Rule.MaxWait, soon: max(key.Rule.MaxWait/4, atOnce), mergedAt: now,
	}
}

// refusal needs the mutex.
func (g *Group) refusal() Reason {
	switch {
	case g.ended:
		return NoConnection
	case time.Until(g.restUntil) > 0:
		return g.restReason
	case g.queued >= g.maxQueued(), !g.sentAt.IsZero() && time.Since(g.sentAt) > g.overdue:
		return Busy
	default:
		return ""
	}
}

func (g *Group) maxQueued() int { return g.pool.forWrites.limit / 4 }

// Add queues w, or says why not.
func (g *Group) Add(w *Write) Reason {
	w.added, w.cost, w.left = time.Now(), w.memory(), len(w.Batches)
	g.mu.Lock()
	defer g.mu.Unlock()
	if reason := g.refusal(); reason != "" {
		return reason
	}
	if !g.pool.forWrites.take(w.cost) {
		return Busy
	}
	begins := len(g.queues) == 0
	if begins {
		g.first = w.added
	}
	g.latest, g.queued, g.arrived = w.added, g.queued+w.cost, g.arrived+1
	if w.heldBack = w.Producer.begin(g, w.added); w.heldBack {
		g.heldBack, g.returning = true, g.returning-1
	}
	g.hurried = g.hurried || g.queued > g.maxQueued()/2
	for i := range w.Batches {
		b := &w.Batches[i]
		q := g.queueOf(b.To)
		b.write, q.batches, q.bytes = w, append(q.batches, b), q.bytes+record.JoinedLen(b.Plain)
		g.hurried = g.hurried || q.bytes >= g.pool.options.MaxBatchBytes
	}
	if begins || g.hurried || w.heldBack {
		g.wake()
	}
	return ""
}

func (g *Group) queueOf(p Partition) *queue {
	if g.queues[p] == nil {
		g.queues[p] = &queue{}
	}
	return g.queues[p]
}

func (g *Group) hurry() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.queues) > 0 {
		g.hurried = true
		g.wake()
	}
}

func (g *Group) wake() {
	select {
	case g.woken <- struct{}{}:
	default:
	}
}

func (g *Group) rest(reason Reason, d time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.restAtLeast(reason, d)
}

// restAtLeast needs the mutex.
func (g *Group) restAtLeast(reason Reason, d time.Duration) {
	if until := time.Now().Add(d); until.After(g.restUntil) {
		g.restUntil, g.restReason = until, reason
	}
}

func (g *Group) run() {
	defer g.sender.Close()
	o := &g.pool.options
	ctx, cancel := context.WithTimeout(g.ctx, o.Idle)
	if relay.Recovering(func() error { return g.sender.Connect(ctx) }) != nil {
		g.rest(NoConnection, o.Idle)
	}
	cancel()
	g.overdue = o.Overdue + time.Since(g.created)
	close(g.connected)
	for g.awaitWrites() {
		g.gather()
		g.send()
		if time.Since(g.mergedAt) > uselessAfter*o.Idle {
			if g.pool.wasFullSince(g.mergedAt) {
				g.rest(NoConnection, 2*o.Idle) // by when it has ended
			}
			g.mergedAt = time.Now()
		}
	}
}

// awaitWrites reports false once the group has ended, for want of any.
func (g *Group) awaitWrites() bool {
	for idle := time.Now().Add(g.pool.options.Idle); ; {
		g.mu.Lock()
		if g.restReason == Busy && g.restUntil.After(idle) { // a new group would not know of it
			idle = g.restUntil
		}
		busy := len(g.queues) > 0
		g.ended = !busy && (time.Until(idle) <= 0 || g.ctx.Err() != nil)
		ended := g.ended
		g.unreachable = g.unreachable && busy
		if g.mu.Unlock(); busy || ended {
			return busy
		}
		g.sleep(time.Until(idle))
	}
}

func (g *Group) sleep(d time.Duration) {
	select {
	case <-g.woken:
	case <-time.After(d):
	case <-g.ctx.Done():
	}
}

// gather waits for more writes.
func (g *Group) gather() {
	most, wait := g.key.Rule.MaxWait, g.wait
	g.sinceProbe++
	probe := g.sinceProbe > probeEvery && time.Since(g.probedAt) > probeEvery*most
	if probe {
		wait, g.sinceProbe, g.probedAt = most, 0, time.Now()
	}
	for g.ctx.Err() == nil {
		g.mu.Lock()
		var left time.Duration
		switch heldBack := g.heldBack && !probe; {
		case g.hurried, heldBack && g.returning <= 0:
		case heldBack:
			left = time.Until(g.returnBy)
		default:
			if left = wait - time.Since(g.first); left <= 0 {
				g.learn(wait)
			}
		}
		if g.mu.Unlock(); left <= 0 {
			return
		}
		g.sleep(left)
	}
}

// learn makes the next wait twice as long as the last one had a use for, since producers
// that await their replies send nothing meanwhile. It needs the mutex.
func (g *Group) learn(waited time.Duration) {
	most := g.key.Rule.MaxWait
	if g.wait = min(max(2*g.latest.Sub(g.first), g.wait/2), most); g.wait < most/16 {
		g.wait = 0
	}
	if waited == most && g.arrived <= few {
		g.soon = max(2*most, atOnce)
	} else if waited == most {
		g.soon = max(most/4, atOnce)
	}
}

// noteReply notes the end of a round trip, before its writes are answered.
func (g *Group) noteReply(parts []*merged) {
	g.mu.Lock()
	defer g.mu.Unlock()
	now, took := time.Now(), time.Since(g.sentAt)
	// One slow partition holds up the group's others, which on their own connections it would not.
	// So the group rests for four times the delay, or twice its last rest if it is slow again.
	if took > g.overdue {
		if g.sentAt.Sub(g.restUntil) > g.lastRest/4 { // or else the last rest did not help
			g.lastRest = 0
		}
		g.lastRest = min(max(4*took, 2*g.lastRest), longestRest)
		g.restAtLeast(Busy, g.lastRest)
	}
	g.sentAt, g.returning, g.returnBy = time.Time{}, 0, now.Add(min(took/2, g.key.Rule.MaxWait))
	for _, m := range parts {
		for _, b := range m.batches {
			if b == &b.write.Batches[0] {
				if g.recent.writes++; b.write.heldBack {
					g.returning++
				}
			}
		}
	}
	g.judge(now)
}

// judge sends writes their own way for a while if they have had little company. With one
// request in flight and a further hand-over, a group is slower than they would be by
// themselves. All come back together, so a crowd is noticed. It needs the mutex.
func (g *Group) judge(now time.Time) {
	r := &g.recent
	if r.requests, r.heldBack = r.requests+1, r.heldBack+g.returning; r.requests == 1 {
		r.since = now
	}
	if r.requests < judgedOver {
		return
	}
	var reason Reason
	if r.writes <= judgedOver+judgedOver/10 {
		reason = g.key.alone()
	} else if r.writes <= few*judgedOver && 2*r.heldBack > r.writes {
		reason = Synchronous
	}
	if reason != "" && now.After(g.restUntil) {
		g.restAtLeast(reason, min(restFactor*now.Sub(r.since), g.pool.options.Idle/2))
	}
	*r = recent{}
}
