package exchange

import "time"

// jumpLifetime is how long a jump outlasts its last use. A log that nobody has
// watched may have been replaced. But a consumer that always came back too late
// would start over each time, so this is above what a group allows between polls.
const jumpLifetime = 10 * time.Minute

// jumps remembers, for a connection, the runs of offsets that hold nothing that
// formats v0 and v1 can deliver. The consumer cannot be told, so it keeps asking
// for the start of the run.
type jumps map[topicPartition]jump

type jump struct {
	from, to int64
	used     time.Time
}

// position returns the offset to read from, for a consumer that has asked for a.
func (js jumps) position(a *asked) int64 {
	j, ok := js[a.key()]
	if !ok || j.from != a.FetchOffset {
		return a.FetchOffset
	}
	return j.to
}

func (js jumps) record(a *asked, to int64) {
	js[a.key()] = jump{from: a.FetchOffset, to: to, used: time.Now()}
}

// forget drops a partition's jump, and reports whether it was in use.
func (js jumps) forget(a *asked) bool {
	inUse := js.position(a) != a.FetchOffset
	delete(js, a.key())
	return inUse
}

// expire drops the jumps that are stale. It is for the start of a fetch.
func (js jumps) expire() {
	for key, j := range js {
		if time.Since(j.used) > jumpLifetime {
			delete(js, key)
		}
	}
}

// renew notes that a fetch has ended without the broker objecting to its jumps.
func (js jumps) renew(parts []asked) {
	for _, a := range parts {
		if to := js.position(&a); to != a.FetchOffset {
			js.record(&a, to)
		} else {
			delete(js, a.key())
		}
	}
}
