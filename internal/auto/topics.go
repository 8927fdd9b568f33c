package auto

import "time"

const (
	// A topic is judged after this many bytes.
	trialBytes = 256 << 10
	smallBytes = 4 << 10
	// worthwhile is the least share of a topic's bytes that is worth the CPU.
	worthwhile = 0.03
	restPeriod = 30 * time.Second

	// Producers can name any topic. Forgetting them all costs only new trials.
	maxTopics, maxTopicLen = 2000, 249
)

// Topic is a topic in one direction: merging can make one shrink on Fetch that
// does not on Produce.
type Topic struct {
	// Name is empty if only the ID is known.
	Name  string
	ID    [16]byte
	Fetch bool
}

// kind sets a topic's small portions apart. That single records do not shrink,
// for a consumer that keeps up, says nothing about another consumer's backlog.
type kind struct {
	Topic
	small bool
}

func kindOf(topic Topic, size int) kind {
	if topic.Name != "" {
		topic.ID = [16]byte{} // it comes with some versions only
	}
	return kind{topic, size < smallBytes}
}

// trial is what compressing a topic has gained lately.
type trial struct {
	in, out   int
	restUntil time.Time
}

func (t *trial) resting(now time.Time) bool { return t != nil && now.Before(t.restUntil) }

// Shrank reports what a level from Choose made of a topic's bytes. A topic that
// gains nothing, such as one with encrypted values, is left alone for a while.
func (c *Controller) Shrank(topic Topic, in, out int, now time.Time) {
	if in == 0 || len(topic.Name) > maxTopicLen {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	key := kindOf(topic, in)
	t := c.topics[key]
	if t == nil {
		if len(c.topics) >= maxTopics {
			clear(c.topics)
		}
		t = new(trial)
		c.topics[key] = t
	}
	if t.in, t.out = t.in+in, t.out+out; t.in < trialBytes {
		return
	}
	if float64(t.in-t.out) < worthwhile*float64(t.in) {
		*t = trial{restUntil: now.Add(restPeriod)}
	} else {
		*t = trial{}
	}
}
