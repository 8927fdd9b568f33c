// Package auto picks the zstd level for codec auto: the strongest that keeps all
// codec work within a budget of cores. It runs no goroutine, and learns the time
// from its callers.
package auto

import (
	"sync"
	"time"
)

// rungs are the choices, cheapest first. Weight is a rough guess at the relative
// cost, for predicting a rung from the one in use. The levels above these run at
// tens of MB/s, which would hold back a client long before they used up a core.
var rungs = [...]struct {
	level  int
	weight float64
}{{0, 0}, {1, 1}, {3, 1.4}, {7, 3}}

const (
	window = 500 * time.Millisecond
	// The level falls at once when use passes downAt of the budget. It rises when
	// a stronger one would have stayed under upAt for a whole hold.
	downAt, upAt = 0.85, 0.5
	// A hold doubles each time that a rise has to be taken back soon after.
	firstHold, longestHold = 5 * time.Second, 5 * time.Minute
	// While batches go on as they came, a few are compressed now and then. The
	// traffic may have become cheaper, and nothing else would show it.
	probeEvery, probeBytes = 10 * time.Second, 2 << 20
)

// Controller is one proxy's choice. It is safe for concurrent use.
type Controller struct {
	cores float64

	mu   sync.Mutex
	rung int
	// cost is CPU seconds for each byte offered, at a weight of one.
	cost float64

	// The current window.
	began        time.Time
	cpu, autoCPU time.Duration
	// offered is what came to Choose, and done what autoCPU was spent on.
	offered, done int
	probeLeft     int
	nextProbe     time.Time

	// calmRung is the strongest that every window since calmSince had room for.
	calmRung  int
	calmSince time.Time
	hold      time.Duration
	rose      time.Time

	topics map[kind]*trial
}

// New returns a Controller for a budget of cores. It starts at the strongest level.
func New(cores float64, now time.Time) *Controller {
	return &Controller{cores: cores, rung: len(rungs) - 1, began: now, hold: firstHold, topics: map[kind]*trial{}}
}

// Choose returns the level for size bytes of a topic, or 0 to leave them alone.
func (c *Controller) Choose(topic Topic, size int, now time.Time) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.adjust(now)
	if c.topics[kindOf(topic, size)].resting(now) {
		return 0
	}
	if c.offered += size; c.rung == 0 && size <= c.probeLeft && size > 0 {
		c.probeLeft -= size
		return rungs[1].level
	}
	return rungs[c.rung].level
}

// Spent accounts for the codec work on one frame. chosen is how many of its bytes
// were at a level from Choose; work on other frames counts against the budget too.
func (c *Controller) Spent(cpu time.Duration, chosen int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cpu += cpu; chosen > 0 {
		c.autoCPU, c.done = c.autoCPU+cpu, c.done+chosen
	}
}

// State returns the level in force, and how many topics are being left alone.
func (c *Controller) State(now time.Time) (level, resting int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.adjust(now)
	for _, t := range c.topics {
		if t.resting(now) {
			resting++
		}
	}
	return rungs[c.rung].level, resting
}

// adjust closes the window if it is over, and moves the level.
func (c *Controller) adjust(now time.Time) {
	seconds := now.Sub(c.began).Seconds()
	if seconds < window.Seconds() {
		return
	}
	if c.done > 0 {
		c.cost = c.autoCPU.Seconds() / float64(c.done) / rungs[max(c.rung, 1)].weight
	}
	switch room := c.strongest(upAt, seconds); {
	case c.rung > 0 && c.cpu.Seconds() > downAt*c.cores*seconds:
		c.fall(min(c.rung-1, c.strongest(downAt, seconds)), now)
	case room <= c.rung:
		c.calmRung = 0
	case c.calmRung == 0:
		c.calmRung, c.calmSince = room, c.began
	default:
		c.calmRung = min(c.calmRung, room)
	}
	if c.calmRung > 0 && now.Sub(c.calmSince) >= c.hold {
		c.rung, c.calmRung, c.rose = c.calmRung, 0, now
	}
	c.began, c.cpu, c.autoCPU, c.offered, c.done, c.probeLeft = now, 0, 0, 0, 0, 0
	if c.rung == 0 && !now.Before(c.nextProbe) {
		c.probeLeft, c.nextProbe = probeBytes, now.Add(probeEvery)
	}
}

// strongest returns the rung at which the window would have stayed within a
// share of the budget.
func (c *Controller) strongest(share, seconds float64) int {
	left := share*c.cores*seconds - (c.cpu - c.autoCPU).Seconds()
	rung := len(rungs) - 1
	for rung > 0 && float64(c.offered)*c.cost*rungs[rung].weight > left {
		rung--
	}
	return rung
}

func (c *Controller) fall(to int, now time.Time) {
	switch lasted := now.Sub(c.rose); {
	case c.rose.IsZero(): // this fall takes back no rise
	case lasted < 2*longestHold:
		c.hold = min(2*c.hold, longestHold)
	default:
		c.hold = firstHold
	}
	c.rung, c.calmRung, c.rose, c.nextProbe = to, 0, time.Time{}, now.Add(probeEvery)
}
