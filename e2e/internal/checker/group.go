package checker

import (
	"cmp"
	"slices"

	"kproxy/e2e/internal/batch"
)

// Step is something that happens to a group's member.
type Step int

// The steps.
const (
	// Assigned comes before the member asks where the partition was committed.
	Assigned Step = iota
	Delivered
	// Committed is a commit of Record and all before it, once it is acknowledged.
	Committed
)

// Event is one step on one partition. Assigned has no Record.
type Event struct {
	Step      Step
	Member    string
	Partition int32
	batch.Record
}

// Redelivered is a record that a group was given again after it had committed it.
const Redelivered Kind = "delivered again after its commit"

// An assignment is one member's time with one partition.
type assignment struct {
	// floor is the commit at its start. Later ones do not bind it: a member that
	// was expelled reads on until it finds out.
	floor int64
	// next is the place in the log of the record that is due, or 0 before the first.
	next int
}

// CheckGroup returns all that is wrong with the events of a group that read to
// the end of log, which Check has found sound. Only a new assignment may go
// back, and only as far as the last commit.
func CheckGroup(log View, events []Event) []Violation {
	var c check
	for partition, records := range log {
		c.groupPartition(int32(partition), records, events)
	}
	return c.violations
}

func (c *check) groupPartition(partition int32, log []batch.Record, events []Event) {
	var committed int64
	assignments := map[string]*assignment{} // by member
	delivered := make([]bool, len(log))
	for _, e := range events {
		if e.Partition != partition {
			continue
		}
		switch e.Step {
		case Assigned:
			assignments[e.Member] = &assignment{floor: committed}
		case Committed:
			committed = max(committed, e.Offset+1)
		case Delivered:
			i, found := slices.BinarySearchFunc(log, e.Offset, func(r batch.Record, offset int64) int { return cmp.Compare(r.Offset, offset) })
			if !found || assignments[e.Member] == nil {
				c.report(Invented, "%s got %v, which is not in partition %d, or that is not its own", e.Member, e.Record, partition)
				continue
			}
			delivered[i] = true
			c.delivery(assignments[e.Member], e, log, i)
		}
	}
	for i, r := range log {
		if !delivered[i] {
			c.report(Lost, "no member got %v of partition %d", r, partition)
		}
	}
}

// delivery judges e, which has the offset of log[i].
func (c *check) delivery(a *assignment, e Event, log []batch.Record, i int) {
	switch {
	case !e.Equal(log[i]):
		c.report(Changed, "%s got %v of partition %d, want %v", e.Member, e.Record, e.Partition, log[i])
	case e.Offset < a.floor:
		c.report(Redelivered, "%s got %v of partition %d, which was committed up to %d", e.Member, e.Record, e.Partition, a.floor)
	case i < a.next:
		c.report(Repeated, "%s got %v of partition %d again, with no rebalance", e.Member, e.Record, e.Partition)
	case i > a.next && a.next > 0:
		c.report(Lost, "%s was not given %v of partition %d", e.Member, log[a.next], e.Partition)
	}
	a.next = max(a.next, i+1)
}
