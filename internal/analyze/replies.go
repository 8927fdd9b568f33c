package analyze

import (
	"slices"
	"time"
)

// What merging saves depends on how many batches one Fetch reply holds. The
// functions here cut a sample into the replies that a consumer would get.

const (
	// fetchBytes is most consumers' default limit for one partition.
	fetchBytes = 1 << 20
	// maxWait and minBytes are those of waitRule. The latter is the most that
	// kproxy asks for under fetchBytes, so that it is the wait that ends a reply.
	maxWait  = 100 * time.Millisecond
	minBytes = fetchBytes / 2
)

// alone gives each batch a reply of its own, as in the request that produced it.
func alone(runs []run) (replies [][]byte) {
	for _, r := range runs {
		for _, b := range r {
			replies = append(replies, b.Batch)
		}
	}
	return replies
}

// catchingUp fills every reply, as a backlog does.
func catchingUp(runs []run) (replies [][]byte) {
	for _, r := range runs {
		var reply []byte
		for _, b := range r {
			if len(reply) > 0 && len(reply)+len(b.Batch) > fetchBytes {
				replies, reply = append(replies, reply), nil
			}
			reply = append(reply, b.Batch...)
		}
		replies = append(replies, reply)
	}
	return replies
}

// tailing gives each reply what arrives within one maxWait, or until it holds
// minBytes. A batch without a timestamp comes alone.
func tailing(runs []run) (replies [][]byte) {
	for _, r := range runs {
		var reply []byte
		var current int64
		for i, at := range r.arrivals() {
			wait := at / maxWait.Milliseconds()
			if i > 0 && (wait != current || len(reply) >= minBytes || at < 0) {
				replies, reply = append(replies, reply), nil
			}
			reply, current = append(reply, r[i].Batch...), wait
		}
		replies = append(replies, reply)
	}
	return replies
}

// arrivals returns when each batch reached the broker, in milliseconds, or a
// negative number. Sorting keeps the bursts and the pauses, and keeps a
// producer whose clock is wrong from making up either.
func (r run) arrivals() []int64 {
	times := make([]int64, len(r))
	for i, b := range r {
		times[i] = b.MaxTimestamp()
	}
	slices.Sort(times)
	return times
}

// recordsPerSecond returns the mean rate of one partition, or zero if the
// timestamps do not tell.
func recordsPerSecond(runs []run) float64 {
	var records, seconds float64
	for _, r := range runs {
		// A marker has the broker's time, which may be years from the records' own.
		r = slices.DeleteFunc(slices.Clone(r), func(b batch) bool { return b.records == 0 })
		times := r.arrivals()
		first := slices.IndexFunc(times, func(at int64) bool { return at >= 0 })
		if first < 0 {
			continue
		}
		seconds += float64(times[len(times)-1]-times[first]) / 1000
		for _, b := range r[first+1:] { // the first one's came before its time
			records += float64(b.records)
		}
	}
	if seconds == 0 {
		return 0
	}
	return records / seconds
}
