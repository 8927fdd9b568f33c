//go:build e2e

package bench

import (
	"kproxy/e2e/internal/kafka"
)

// backlog is the stretch of a topic that consumers read in a round.
type backlog struct {
	partitions []*kafka.Partition
	batches    []encoded
	producer   producer
	conn       *conn
	// lapRaw and lapStored are the bytes of all the batches, and lapRecords their records.
	lapRaw, lapStored, lapRecords float64
	// starts has, for each partition, the offset of each batch and then that of the end.
	starts [][]int64
	sent   int
}

func (r *run) newBacklog(cluster *kafka.Cluster, l load) *backlog {
	b := &backlog{partitions: r.topic(cluster, l.partitions, nil), batches: r.batches(l.size, l.from)}
	b.producer = newProducer(namedProduceVersion, b.partitions, b.batches)
	b.conn = r.dial(direct(cluster, false), 1)[0]
	for _, e := range b.batches {
		b.lapRaw, b.lapStored, b.lapRecords = b.lapRaw+e.raw, b.lapStored+float64(len(e.bytes)), b.lapRecords+float64(e.records)
	}
	for range b.partitions {
		b.starts = append(b.starts, []int64{0})
	}
	return b
}

// fetchRecords is somewhat more than the records in one partition of a Fetch reply.
func (b *backlog) fetchRecords() int64 { return int64(1.2 * mib * b.lapRecords / b.lapStored) }

// renew appends raw bytes, or enough for that many readers to fetch once each,
// and makes them the stretch to read. Their offsets are new, so no cache has them.
func (r *run) renew(b *backlog, raw float64, readers int) {
	perBatch := b.lapRaw / float64(len(b.batches))
	n := int(min(raw, 1<<30) / perBatch / float64(len(b.partitions)))
	n = max(n, readers*(2+int(1.1*float64(b.fetchRecords())*float64(len(b.batches))/b.lapRecords)))
	r.together([]*conn{b.conn}, func(_ int, c *conn) (work, error) {
		return b.producer.pump(c, b.sent, inFlight, func(sent int) bool { return sent < n })
	})
	for j, old := range b.starts {
		starts := []int64{old[len(old)-1]}
		for i := range n {
			starts = append(starts, starts[i]+b.batches[(b.sent+i+j)%len(b.batches)].records)
		}
		b.starts[j] = starts
	}
	b.sent += n
}

// cursor is a reader's place in every partition, and where its share ends.
type cursor struct{ at, end []int64 }

// share returns a cursor on the ith of n equal parts of the stretch.
func (b *backlog) share(i, n int) (c cursor) {
	for _, starts := range b.starts {
		batches := len(starts) - 1
		c.at, c.end = append(c.at, starts[batches*i/n]), append(c.end, starts[batches*(i+1)/n])
	}
	return c
}

// withRoom returns the partitions in which another fetch would stay inside the cursor's share.
func (b *backlog) withRoom(c cursor) (partitions []int) {
	for j := range c.at {
		if c.end[j]-c.at[j] >= b.fetchRecords() {
			partitions = append(partitions, j)
		}
	}
	return partitions
}
