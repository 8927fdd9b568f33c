package exchange

import "time"

// skipLifetime is how long a skip outlasts its last use. A log that nobody has
// watched may have been replaced. But a consumer that always came back too late
// would start over each time, so this is above what a group allows between polls.
const skipLifetime = 10 * time.Minute

// skippedOffsets remembers, for a connection, the runs of offsets that hold nothing that
// formats v0 and v1 can deliver. The consumer cannot be told, so it keeps asking
// for the start of the run.
type skippedOffsets map[topicPartition]skip

type skip struct {
	from, to int64
	used     time.Time
}

// position returns the offset to read from, for a consumer that has asked for a.
func (s skippedOffsets) position(a *requestedPartition) int64 {
	run, ok := s[a.key()]
	if !ok || run.from != a.FetchOffset {
		return a.FetchOffset
	}
	return run.to
}

func (s skippedOffsets) record(a *requestedPartition, to int64) {
	s[a.key()] = skip{from: a.FetchOffset, to: to, used: time.Now()}
}

// forget drops a partition's skip, and reports whether it was in use.
func (s skippedOffsets) forget(a *requestedPartition) bool {
	inUse := s.position(a) != a.FetchOffset
	delete(s, a.key())
	return inUse
}

// expire drops the skips that are stale. It is for the start of a fetch.
func (s skippedOffsets) expire() {
	for key, run := range s {
		if time.Since(run.used) > skipLifetime {
			delete(s, key)
		}
	}
}

// renew notes that a fetch has ended without the broker objecting to its skips.
func (s skippedOffsets) renew(parts []requestedPartition) {
	for _, a := range parts {
		if to := s.position(&a); to != a.FetchOffset {
			s.record(&a, to)
		} else {
			delete(s, a.key())
		}
	}
}
