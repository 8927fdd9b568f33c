// Package checker judges what a read_committed consumer saw by what producers were told.
package checker

import (
	"fmt"
	"slices"

	"kproxy/e2e/internal/batch"
)

// Outcome is what a producer knows of a write.
type Outcome int

// The outcomes.
const (
	// Unknown may show or not, but only as a whole, and only once.
	Unknown Outcome = iota
	// Acknowledged must show. For a transaction it is the commit that counts.
	Acknowledged
	// Aborted must not show: no commit was ever asked for.
	Aborted
	// UnknownInOrder is Unknown for a producer that is one connection and never
	// retries: if it shows, it keeps its place.
	UnknownInOrder
)

// NoOffset stands for an offset that the producer was not told.
const NoOffset = -1

// Sent is a record that a producer sent, with the offset that was acknowledged.
type Sent struct {
	Partition int32
	batch.Record
}

// Write is all or nothing: a transaction, or one record outside any.
type Write struct {
	Producer string
	Outcome  Outcome
	Records  []Sent
}

// History holds all writes, each producer's in the order that it sent them.
type History []Write

// View holds each partition's records, in the order that a consumer got them.
type View [][]batch.Record

// Kind is a way to break Kafka's promises.
type Kind string

// The kinds.
const (
	Lost         Kind = "lost"
	Repeated     Kind = "repeated"
	Reordered    Kind = "reordered"
	Changed      Kind = "changed"
	Moved        Kind = "not where it was acknowledged"
	AbortedShown Kind = "aborted but shown"
	Torn         Kind = "part of a transaction"
	Invented     Kind = "never sent"
)

// Violation is one broken promise.
type Violation struct {
	Kind   Kind
	Detail string
}

const idHeader = "id"

// Label gives a record the id that Check knows it by, which must be unique in its history.
func Label(r batch.Record, id string) batch.Record {
	r.Headers = append(slices.Clip(r.Headers), batch.Header{Key: idHeader, Value: []byte(id)})
	return r
}

// ID returns a record's label, or "".
func ID(r batch.Record) string {
	for _, h := range r.Headers {
		if h.Key == idHeader {
			return string(h.Value)
		}
	}
	return ""
}

// entry is a sent record's place in the history.
type entry struct {
	Sent
	write    *Write
	position int
	shown    bool
}

type check struct {
	entries    map[string]*entry
	violations []Violation
}

// Check returns all that is wrong with a view that was read to the end, after every write had ended.
func Check(history History, view View) []Violation {
	c := check{entries: map[string]*entry{}}
	for i, w := range history {
		for _, sent := range w.Records {
			id := ID(sent.Record)
			if id == "" || c.entries[id] != nil {
				panic(fmt.Sprintf("the history's record %v has no id of its own", sent))
			}
			c.entries[id] = &entry{Sent: sent, write: &history[i], position: len(c.entries)}
		}
	}
	for partition, records := range view {
		c.partition(int32(partition), records)
	}
	for _, w := range history {
		c.outcome(w)
	}
	return c.violations
}

func (c *check) partition(partition int32, records []batch.Record) {
	latest := map[string]*entry{} // by producer
	for i, got := range records {
		e := c.entries[ID(got)]
		switch {
		case e == nil:
			c.report(Invented, "partition %d has %v", partition, got)
			continue
		case e.shown:
			c.report(Repeated, "partition %d has %v again", partition, got)
			continue
		}
		e.shown = true
		c.compare(e.Sent, Sent{partition, got})

		if i > 0 && got.Offset <= records[i-1].Offset {
			c.report(Reordered, "partition %d has %v after offset %d", partition, got, records[i-1].Offset)
		}
		// A write that its producer gave up on may arrive after later ones.
		before := latest[e.write.Producer]
		if before != nil && before.position > e.position && (e.write.Outcome == Acknowledged || e.write.Outcome == UnknownInOrder || e.write == before.write) {
			c.report(Reordered, "partition %d has %v after %v", partition, got, before.Record)
		}
		latest[e.write.Producer] = e
	}
}

func (c *check) compare(sent, got Sent) {
	if got.Partition != sent.Partition || sent.Offset != NoOffset && got.Offset != sent.Offset {
		c.report(Moved, "partition %d has %v, want offset %d of partition %d", got.Partition, got.Record, sent.Offset, sent.Partition)
	}
	if sent.Offset = got.Offset; !got.Equal(sent.Record) {
		c.report(Changed, "partition %d has %v, want %v", got.Partition, got.Record, sent.Record)
	}
}

func (c *check) outcome(w Write) {
	shown := func(s Sent) bool { return c.entries[ID(s.Record)].shown }
	someShown := slices.ContainsFunc(w.Records, shown)
	for _, s := range w.Records {
		switch {
		case w.Outcome == Acknowledged && !shown(s):
			c.report(Lost, "partition %d lacks %v", s.Partition, s.Record)
		case w.Outcome == Aborted && shown(s):
			c.report(AbortedShown, "partition %d has %v", s.Partition, s.Record)
		case (w.Outcome == Unknown || w.Outcome == UnknownInOrder) && someShown && !shown(s):
			c.report(Torn, "partition %d lacks %v", s.Partition, s.Record)
		}
	}
}

func (c *check) report(kind Kind, format string, args ...any) {
	c.violations = append(c.violations, Violation{kind, fmt.Sprintf(format, args...)})
}
