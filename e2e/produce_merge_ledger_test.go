//go:build e2e

package e2e

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/suite"
)

// What the tests of merged writes share.

// mergingWrites has the longest wait, in which writes meet even on a busy machine.
const mergingWrites = "rules: [{produce: {codec: zstd, merge: non_idempotent, max_wait: 100ms}}]\n"

// ledger holds what was acknowledged for one partition, to be compared with its log.
type ledger struct {
	t *testing.T
	*kafka.Partition
	// restamped is for a client that sets timestamps itself, in whole seconds.
	restamped bool

	entries map[int64]ledgerEntry // by offset
	latest  map[string]int64      // by writer
	writes  int
}

type ledgerEntry struct {
	batch.Record
	writer string
	write  int
}

// sharing counts the writes that each writer has in one stored batch.
type sharing map[string]int

func acrossWriters(s sharing) bool { return len(s) > 1 }

// withItself matches a batch that has several writes of one writer.
func withItself(writer string) func(sharing) bool {
	return func(s sharing) bool { return s[writer] > 1 }
}

func newLedger(t *testing.T, p *kafka.Partition) *ledger {
	return &ledger{t: t, Partition: p, entries: map[int64]ledgerEntry{}, latest: map[string]int64{}}
}

// note enters a writer's next write, whose records have their acknowledged offsets.
func (l *ledger) note(writer string, records ...batch.Record) {
	l.t.Helper()
	l.writes++
	for _, r := range records {
		if other, taken := l.entries[r.Offset]; taken {
			l.t.Fatalf("one offset was acknowledged to %s for %v, and to %s for %v", other.writer, other.Record, writer, r)
		}
		if latest, ok := l.latest[writer]; ok && r.Offset < latest {
			l.t.Fatalf("%s was told of %v after offset %d", writer, r, latest)
		}
		l.entries[r.Offset], l.latest[writer] = ledgerEntry{r, writer, l.writes}, r.Offset
	}
}

// check reads the log directly. It must hold each acknowledged record at its offset, and no other.
func (l *ledger) check() (batches []sharing) {
	l.t.Helper()
	stored := l.Stored(l.t)
	var want []batch.Record
	for _, offset := range slices.Sorted(maps.Keys(l.entries)) {
		want = append(want, l.entries[offset].Record)
	}
	got := batch.Records(stored)
	for i := range min(len(got), len(want)) {
		if l.restamped && got[i].Timestamp > want[i].Timestamp && got[i].Timestamp%1000 == 0 {
			want[i].Timestamp = got[i].Timestamp
		}
	}
	wantRecords(l.t, "stored against acknowledged", got, want)

	for _, b := range stored {
		shared, seen := sharing{}, map[int]bool{}
		for _, r := range batch.Records([]batch.Batch{b}) {
			if e := l.entries[r.Offset]; !seen[e.write] {
				seen[e.write] = true
				shared[e.writer]++
			}
		}
		batches = append(batches, shared)
	}
	return batches
}

// writeUntil calls write until the log has gained three batches of each kind.
// Whether two writes meet is up to the clock, so no single round can be held to it.
func (l *ledger) writeUntil(write func(), kinds ...func(sharing) bool) {
	l.t.Helper()
	const enough = 3
	before := len(l.check())
	suite.WaitFor(l.t, func() error {
		write()
		gained := l.check()[before:]
		for i, kind := range kinds {
			if n := len(slices.DeleteFunc(slices.Clone(gained), func(s sharing) bool { return !kind(s) })); n < enough {
				return fmt.Errorf("%d of %d new batches are merged in way %d; the last are %v", n, len(gained), i, gained[max(0, len(gained)-8):])
			}
		}
		return nil
	})
}

// wantNone fails if a stored batch is of that kind.
func (l *ledger) wantNone(what string, kind func(sharing) bool) {
	l.t.Helper()
	batches := l.check()
	if i := slices.IndexFunc(batches, kind); i >= 0 {
		l.t.Fatalf("batch %d mixes %s: %v", i, what, batches[i])
	}
}
