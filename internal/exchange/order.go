package exchange

import (
	"hash/maphash"
	"maps"
	"time"

	"kproxy/internal/merge"
	"kproxy/internal/relay"
)

const (
	// maxOrdered bounds the partitions that one connection's order is kept by.
	maxOrdered = 1024
	// A connection that has had to leave its group stays out for nine times what it
	// has lately waited, so that keeping order takes at most a tenth of its time.
	stayOutFactor, longestStayOut = 9, 10 * time.Second
)

var orderSeed = maphash.MakeSeed()

// order keeps a connection's writes from overtaking each other. They go two ways, through
// a group or on its own broker connection, so before a partition changes ways, what it
// was sent the other way must have been answered. Any other request counts as a write
// to every partition.
type order struct {
	conn *relay.Conn
	// ways has each partition's latest write, by a hash: two that collide only wait for each other.
	ways map[uint64]way
	// merged is the latest write through a group, listed the latest in ways, and
	// unlisted the latest request that is not in ways.
	merged, listed, unlisted relay.Mark
	// version is that of the writes in ways, since it decides how topics are named.
	version int16
	waited  time.Duration
	// outUntil is when the connection may merge again.
	outUntil time.Time
}

type way struct {
	// group is nil for the connection's own.
	group *merge.Group
	mark  relay.Mark
}

func hashOf(p merge.Partition) uint64 { return maphash.Comparable(orderSeed, p) }

// forgetAnswered makes room for n more partitions, if it can.
func (o *order) forgetAnswered(n int) {
	if answered := o.conn.Answered(); answered >= o.listed {
		clear(o.ways)
	} else if len(o.ways)+n > maxOrdered {
		maps.DeleteFunc(o.ways, func(_ uint64, w way) bool { return w.mark <= answered })
	}
}

// fits reports whether a write's partitions can be listed beside those that are.
func (o *order) fits(version int16, partitions []uint64) bool {
	return len(o.ways)+len(partitions) <= maxOrdered && (len(o.ways) == 0 || version == o.version)
}

// awaitGroup returns once a write may be given to group.
func (o *order) awaitGroup(version int16, partitions []uint64, group *merge.Group) error {
	if o.forgetAnswered(len(partitions)); o.conn.Latest() != o.listed || !o.fits(version, partitions) {
		o.unlisted = o.conn.Latest()
	}
	other := o.latestOther(partitions, group)
	err := o.await(max(o.unlisted, other.mark), other.group != nil)
	o.forgetAnswered(len(partitions))
	return err
}

// awaitOwn returns once a request may go on the connection's own. partitions is nil
// if they are not known. forced is false if the connection is only staying out.
func (o *order) awaitOwn(version int16, partitions []uint64, forced bool) error {
	mark := o.merged
	if o.forgetAnswered(len(partitions)); partitions != nil && o.fits(version, partitions) {
		mark = o.latestOther(partitions, nil).mark
		defer o.list(version, partitions, nil)
	}
	return o.await(mark, forced)
}

// latestOther returns the latest write to any of the partitions that did not go through group.
func (o *order) latestOther(partitions []uint64, group *merge.Group) (latest way) {
	for _, p := range partitions {
		if w := o.ways[p]; w.group != group && w.mark > latest.mark {
			latest = w
		}
	}
	return latest
}

// await waits for a reply. leaves is true if that is to leave a group.
func (o *order) await(mark relay.Mark, leaves bool) error {
	if mark <= o.conn.Answered() {
		return nil
	}
	start := time.Now()
	err := o.conn.AwaitReply(mark)
	if o.waited += time.Since(start); leaves {
		o.outUntil, o.waited = time.Now().Add(min(stayOutFactor*o.waited, longestStayOut)), 0
	}
	return err
}

// list notes the write that is to be queued next.
func (o *order) list(version int16, partitions []uint64, group *merge.Group) {
	if o.conn.Latest() != o.listed {
		o.unlisted = o.conn.Latest()
	}
	if o.listed, o.version = o.conn.Latest()+1, version; group != nil {
		o.merged = o.listed
	}
	if o.ways == nil {
		o.ways = map[uint64]way{}
	}
	for _, p := range partitions {
		o.ways[p] = way{group, o.listed}
	}
}
