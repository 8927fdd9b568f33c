package analyze

import (
	"kproxy/codec"
	"kproxy/rewrite"
)

// lingerBatchBytes is Java's default batch.size, which ends a batch before linger.ms does.
const lingerBatchBytes = 16 << 10

// measureLinger fills in what the producers that kproxy cannot merge would write
// if they waited themselves.
func (t *topic) measureLinger(m *meter, runs []run) {
	l := linger{Millis: gatherWait.Milliseconds()}
	producers := map[int64]bool{}
	for _, r := range runs {
		for _, writes := range r.byProducer() {
			producers[writes[0].ProducerID()] = true
			for _, g := range m.gather(writes, window{maxBytes: lingerBatchBytes, fromFirstRecord: true}) {
				l.add(m, g)
			}
		}
	}
	if l.Producers = len(producers); l.Producers > 0 {
		t.Linger = &l
	}
}

func (l *linger) add(m *meter, g group) {
	for _, b := range g.writes {
		l.BatchesToday++
		l.BytesToday += len(b.Batch)
	}
	first, batch := g.writes[0], [][]byte{g.merged}
	if len(g.writes) == 1 {
		batch[0] = first.Batch // at the producer's own level
	}
	l.Batches++
	l.Bytes += m.size(batch, choice{first.Codec(), 0}.target(rewrite.MergeNone))
	l.ZstdBytes += m.size(batch, choice{codec.Zstd, 0}.target(rewrite.MergeNone))
}

// byProducer returns the batches with a usable time of each producer id. A marker
// starts another list, since no batch spans two transactions.
func (r run) byProducer() (lists []run) {
	if r.coarse() {
		return nil
	}
	current := map[int64]int{}
	for _, b := range r {
		switch {
		case b.Control():
			delete(current, b.ProducerID())
		case b.Sequenced() && b.records > 0 && b.MaxTimestamp() >= 0:
			i, ok := current[b.ProducerID()]
			if !ok {
				i, lists = len(lists), append(lists, nil)
				current[b.ProducerID()] = i
			}
			lists[i] = append(lists[i], b)
		}
	}
	return lists
}

// gathers reports whether waiting would join any batches. l may be nil.
func (l *linger) gathers() bool { return l != nil && l.Batches < l.BatchesToday }
