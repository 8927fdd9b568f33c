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
)

// Group is a queue of writes that may share batches. It has one request in flight,
// and what arrives meanwhile goes with the next.
type Group struct {
	pool    *Pool
	key     Key
	sender  Sender
	created time.Time
	// connected is closed after the first attempt.
	connected chan struct{}
	woken     chan struct{}

	mu sync.Mutex
	// queues are of the partitions that have a batch to send.
	queues map[Partition]*queue
	// queued is the memory of the writes since the last request, the first and the latest of which came then.
	queued        int
	first, latest time.Time
	// hurried ends a wait, and so does heldBack unless it is a probe.
	hurried, heldBack bool
	// returning counts the held-back producers that have just been answered. They are
	// awaited until returnBy, or else they and the others would take turns for ever.
	returning int
	returnBy  time.Time
	// sentAt is zero unless a request is in flight.
	sentAt time.Time
	// Until restUntil it takes no writes, for restReason.
	restUntil  time.Time
	restReason Reason
	ended      bool

	// These belong to the group's goroutine.
	wait       time.Duration
	probedAt   time.Time
	sinceProbe int
	mergedAt   time.Time
	limits     topicLimits
}

// queue is a partition's batches, in the order in which they are to be stored.
type queue struct {
	batches []*Batch
	bytes   int
}

func newGroup(p *Pool, key Key, sender Sender) *Group {
	now := time.Now()
	return &Group{
		pool: p, key: key, sender: sender, created: now, connected: make(chan struct{}), woken: make(chan struct{}, 1),
		queues: map[Partition]*queue{}, wait: key.Rule.MaxWait, mergedAt: now,
	}
}

// refusal needs the mutex.
func (g *Group) refusal() Reason {
	switch {
	case g.ended:
		return NoConnection
	case time.Until(g.restUntil) > 0:
		return g.restReason
	case g.queued >= g.maxQueued(), !g.sentAt.IsZero() && time.Since(g.sentAt) > g.pool.options.Overdue:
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
	g.latest, g.queued = w.added, g.queued+w.cost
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
	g.restUntil, g.restReason = time.Now().Add(d), reason
}

func (g *Group) run() {
	defer g.sender.Close()
	o := &g.pool.options
	ctx, cancel := context.WithTimeout(g.pool.ctx, o.Idle)
	if relay.Recovering(func() error { return g.sender.Connect(ctx) }) != nil {
		g.rest(NoConnection, o.Idle)
	}
	cancel()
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
		g.ended = !busy && (time.Until(idle) <= 0 || g.pool.ctx.Err() != nil)
		ended := g.ended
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
	case <-g.pool.ctx.Done():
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
	for g.pool.ctx.Err() == nil {
		g.mu.Lock()
		left, used, learns := wait-time.Since(g.first), g.latest.Sub(g.first), true
		switch heldBack := g.heldBack && !probe; {
		case g.hurried, heldBack && g.returning <= 0:
			left, learns = 0, false
		case heldBack:
			left, learns = time.Until(g.returnBy), false
		}
		if g.mu.Unlock(); left <= 0 {
			if learns {
				g.learn(used)
			}
			return
		}
		g.sleep(left)
	}
}

// learn makes the next wait twice as long as the last one had a use for. Producers
// that await their replies send nothing meanwhile.
func (g *Group) learn(used time.Duration) {
	most := g.key.Rule.MaxWait
	if g.wait = min(max(2*used, g.wait/2), most); g.wait < most/16 {
		g.wait = 0
	}
}

// noteReply notes the end of a round trip, before its writes are answered.
func (g *Group) noteReply(parts []*merged) {
	g.mu.Lock()
	defer g.mu.Unlock()
	now, took := time.Now(), time.Since(g.sentAt)
	// One slow partition holds up the group's others, which on their own connections it would not.
	if took > g.pool.options.Overdue {
		g.restUntil, g.restReason = now.Add(min(4*took, longestRest)), Busy
	}
	g.sentAt, g.returning, g.returnBy = time.Time{}, 0, now.Add(min(took/2, g.key.Rule.MaxWait))
	for _, m := range parts {
		for _, b := range m.batches {
			if b.write.heldBack && b == &b.write.Batches[0] {
				g.returning++
			}
		}
	}
}
