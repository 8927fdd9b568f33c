//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"testing"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/checker"
	"kproxy/e2e/internal/traffic"
)

// It is not parallel: three brokers and their clients need the cores to recover in time.
func TestNoAcknowledgedRecordIsHarmedByFaults(t *testing.T) {
	startFaultCluster(t, 1).run(t, func(r *faultRig) {
		faults := append(r.fatalFaults(), r.survivableFaults()...)
		if r.tlsConfig != "" { // The slowest fault by far is left to the soak.
			faults = slices.DeleteFunc(faults, func(f fault) bool { return f.name == brokerCrash })
		}
		r.inflict(faults)
		r.judgeRecords()
	})
}

// judgeRecords ends the traffic, and checks all that the consumers saw.
func (r *faultRig) judgeRecords() {
	t := r.t
	t.Helper()
	r.front.Set(t)
	r.back.Set(t)
	history, readings := r.traffic.Finish()
	direct := r.traffic.ReadFrom(r.cluster.Addr())
	r.wantNoComplaints()

	wantSound(t, "read directly", history, direct.View)
	for name, reading := range readings {
		wantSound(t, name, history, reading.View)
		for partition, records := range reading.View {
			wantRecords(t, fmt.Sprintf("%s against a direct read of partition %d", name, partition), records, direct.View[partition])
		}
	}
	for name, events := range r.traffic.Groups() {
		wantSoundGroup(t, name, direct.View, events)
		wantPlantedGroupFaultsCaught(t, direct.View, events)
	}
	wantRewritten(t, direct, readings[traffic.Franz])
	r.wantWritesMerged()
	wantPlantedFaultsCaught(t, history, readings[traffic.Franz].View)

	records := map[checker.Outcome]int{}
	for _, w := range history {
		records[w.Outcome] += len(w.Records)
	}
	t.Logf("records: %d acknowledged, %d aborted, %d of unknown outcome", records[checker.Acknowledged], records[checker.Aborted],
		records[checker.Unknown]+records[checker.UnknownInOrder])
}

func wantSound(t *testing.T, what string, history checker.History, view checker.View) {
	t.Helper()
	if violations := checker.Check(history, view); len(violations) > 0 {
		t.Fatalf("%s: %d violations, first %v", what, len(violations), violations[:min(len(violations), 5)])
	}
}

func wantSoundGroup(t *testing.T, name string, log checker.View, events []checker.Event) {
	t.Helper()
	if violations := checker.CheckGroup(log, events); len(violations) > 0 {
		t.Fatalf("%s: %d violations, first %v", name, len(violations), violations[:min(len(violations), 5)])
	}
	steps := map[checker.Step]int{}
	for _, e := range events {
		steps[e.Step]++
	}
	t.Logf("%s: %d assignments, %d records delivered again", name, steps[checker.Assigned], steps[checker.Delivered]-len(slices.Concat(log...)))
}

// wantRewritten goes by what franz-go received, not by kproxy's own count.
func wantRewritten(t *testing.T, direct, proxied *traffic.Reading) {
	t.Helper()
	for _, rule := range faultRules {
		if direct.Batches(rule.produce) == 0 {
			t.Errorf("no batch was stored as %v", rule.produce)
		}
	}
	wantEqual(t, "batches stored as the producers' gzip", direct.Batches(batch.Gzip), 0)
	if proxied.Batches(faultFetchCodec) == 0 {
		t.Errorf("no batch was delivered as %v", faultFetchCodec)
	}
	stored, delivered := direct.Batches(batch.Codecs...), proxied.Batches(batch.Codecs...)
	t.Logf("batches: %d stored, %d delivered", stored, delivered)
	if delivered >= stored {
		t.Error("no batches were merged")
	}
}

// wantWritesMerged goes by the logs, in which only kproxy can have put two producers in one batch.
func (r *faultRig) wantWritesMerged() {
	r.t.Helper()
	shared := 0
	for _, p := range r.partitions {
		p.AwaitLeader(r.t)
		for _, b := range p.Stored(r.t) {
			if slices.ContainsFunc(b.Records, func(record batch.Record) bool { return traffic.Sender(record) != traffic.Sender(b.Records[0]) }) {
				wantEqual(r.t, "producer id of a shared batch", b.Producer, batch.NoProducer)
				shared++
			}
		}
	}
	r.t.Logf("batches that several producers share: %d", shared)
	if shared == 0 {
		r.t.Error("no writes were merged across connections")
	}
}

// wantPlantedFaultsCaught shows that this very history gives the checker enough to go on.
func wantPlantedFaultsCaught(t *testing.T, history checker.History, view checker.View) {
	t.Helper()
	first := func(outcome checker.Outcome) checker.Sent {
		i := slices.IndexFunc(history, func(w checker.Write) bool { return w.Outcome == outcome && w.Records[0].Offset != checker.NoOffset })
		if i < 0 {
			t.Fatalf("no write of outcome %d reached a log", outcome)
		}
		return history[i].Records[0]
	}
	victim, aborted := first(checker.Acknowledged), first(checker.Aborted)
	p := victim.Partition
	i := slices.IndexFunc(view[p], victim.Equal)

	for kind, plant := range map[checker.Kind]func(checker.View){
		checker.Lost:         func(v checker.View) { v[p] = slices.Delete(v[p], i, i+1) },
		checker.Repeated:     func(v checker.View) { v[p] = slices.Insert(v[p], i, v[p][i]) },
		checker.Reordered:    func(v checker.View) { v[p][i], v[p][i+1] = v[p][i+1], v[p][i] },
		checker.Changed:      func(v checker.View) { v[p][i].Timestamp++ },
		checker.Moved:        func(v checker.View) { v[p][i].Offset++ },
		checker.AbortedShown: func(v checker.View) { v[aborted.Partition] = append(v[aborted.Partition], aborted.Record) },
	} {
		var planted checker.View
		for _, records := range view {
			planted = append(planted, slices.Clone(records))
		}
		plant(planted)
		if !slices.ContainsFunc(checker.Check(history, planted), func(v checker.Violation) bool { return v.Kind == kind }) {
			t.Errorf("the checker missed a record that was %s", kind)
		}
	}
}

// wantPlantedGroupFaultsCaught does the same for a group. It plants them at a
// real handover: the first delivery of an assignment that began after a commit.
func wantPlantedGroupFaultsCaught(t *testing.T, log checker.View, events []checker.Event) {
	t.Helper()
	i, committed := findHandover(t, events)
	victim := events[i]
	for kind, plant := range map[checker.Kind]func([]checker.Event) []checker.Event{
		checker.Redelivered: func(e []checker.Event) []checker.Event {
			return slices.Insert(e, i, checker.Event{Step: checker.Delivered, Member: victim.Member, Partition: victim.Partition, Record: committed})
		},
		checker.Lost: func(e []checker.Event) []checker.Event {
			return slices.DeleteFunc(e, func(e checker.Event) bool { return checker.ID(e.Record) == checker.ID(victim.Record) })
		},
		checker.Repeated: func(e []checker.Event) []checker.Event { return slices.Insert(e, i, victim) },
		checker.Changed:  func(e []checker.Event) []checker.Event { e[i].Timestamp++; return e },
	} {
		if !slices.ContainsFunc(checker.CheckGroup(log, plant(slices.Clone(events))), func(v checker.Violation) bool { return v.Kind == kind }) {
			t.Errorf("the checker missed a group's record that was %s", kind)
		}
	}
}

func findHandover(t *testing.T, events []checker.Event) (delivery int, committed batch.Record) {
	t.Helper()
	commits := map[int32]batch.Record{}
	for i, e := range events {
		if e.Step == checker.Committed {
			commits[e.Partition] = e.Record
		} else if last, ok := commits[e.Partition]; ok && e.Step == checker.Assigned {
			if j := slices.IndexFunc(events[i:], func(d checker.Event) bool {
				return d.Step == checker.Delivered && d.Member == e.Member && d.Partition == e.Partition
			}); j >= 0 {
				return i + j, last
			}
		}
	}
	t.Fatal("no partition was handed over after a commit")
	return 0, batch.Record{}
}
