package traffic

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"kproxy/e2e/internal/checker"
	"kproxy/e2e/internal/client"
	"kproxy/e2e/internal/suite"
)

// SessionTimeout is how long a member whose goodbye was lost keeps its partitions. The brokers must allow it.
const SessionTimeout = 2 * time.Second

// commitsInAVisit is how long a visitor stays.
const commitsInAVisit = 4

// A group has one member that stays, and visitors that come and go one after
// another, so that faults meet it in every stage of a rebalance.
type group struct {
	traffic  *Traffic
	name     string
	protocol kgo.Opt
	// finish ends the members.
	finish context.CancelFunc

	// These are guarded by traffic.mu.
	events []checker.Event
	visits int
	ended  map[int32]bool // the partitions whose last record has come
}

func (tr *Traffic) startGroup(name string, protocol kgo.Opt) {
	ctx, finish := context.WithCancel(tr.ctx)
	g := &group{traffic: tr, name: name, protocol: protocol, finish: finish, ended: map[int32]bool{}}
	tr.groups = append(tr.groups, g)
	tr.advance(name, 0)
	tr.consumers.Go(func() { g.runMember(ctx, 0, math.MaxInt) })
	tr.consumers.Go(func() {
		for n := uint64(1); ctx.Err() == nil; n++ {
			g.runMember(ctx, n, commitsInAVisit)
			tr.mu.Lock()
			g.visits++
			tr.mu.Unlock()
		}
	})
}

// runMember commits only some polls, so that a rebalance has records to deliver again.
func (g *group) runMember(ctx context.Context, n uint64, commits int) {
	tr, member := g.traffic, fmt.Sprint(g.name, "-", n)
	rng := rand.New(rand.NewPCG(tr.Seed, n))
	c := tr.franz(g.name, g.protocol, kgo.ConsumerGroup(tr.Topic+"-"+g.name), kgo.ConsumeTopics(tr.Topic),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(200*time.Millisecond), alwaysRetry,
		kgo.SessionTimeout(SessionTimeout), kgo.RebalanceTimeout(SessionTimeout), kgo.HeartbeatInterval(200*time.Millisecond),
		// Else it could commit a partition that has since gone to another, and so move that one's commit back.
		kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll(),
		kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, assigned map[string][]int32) {
			for _, partition := range assigned[tr.Topic] {
				g.note(checker.Event{Step: checker.Assigned, Member: member, Partition: partition})
			}
		}))
	defer c.CloseAllowingRebalance()
	for commits > 0 && ctx.Err() == nil {
		fetches := c.PollFetches(ctx)
		fetches.EachError(func(_ string, _ int32, err error) {
			// After a lost session it joins again by itself.
			if _, lost := errors.AsType[*kgo.ErrGroupSession](err); !lost && ctx.Err() == nil {
				tr.fail(member, err)
				g.finish()
			}
		})
		records := fetches.Records()
		g.noteRecords(checker.Delivered, member, records)
		if len(records) > 0 && rng.IntN(3) > 0 && c.CommitRecords(ctx, records...) == nil {
			g.noteRecords(checker.Committed, member, records)
			tr.advance(g.name, 1)
			commits--
		}
		c.AllowRebalance()
	}
}

func (g *group) noteRecords(step checker.Step, member string, records []*kgo.Record) {
	for _, r := range records {
		g.note(checker.Event{Step: step, Member: member, Partition: r.Partition, Record: client.FromFranz(r)})
	}
}

func (g *group) note(e checker.Event) {
	g.traffic.mu.Lock()
	defer g.traffic.mu.Unlock()
	g.events = append(g.events, e)
	if checker.ID(e.Record) == lastID(int(e.Partition)) {
		if g.ended[e.Partition] = true; len(g.ended) == g.traffic.Partitions {
			g.finish()
		}
	}
}

// AwaitRebalance waits until a visitor to each group has been given partitions, committed them, and left.
func (tr *Traffic) AwaitRebalance() {
	tr.t.Helper()
	visits := func() (counts []int) {
		tr.mu.Lock()
		defer tr.mu.Unlock()
		for _, g := range tr.groups {
			counts = append(counts, g.visits)
		}
		return counts
	}
	before := visits()
	suite.WaitFor(tr.t, func() error {
		for i, n := range visits() {
			if n == before[i] {
				return fmt.Errorf("%s does not rebalance: visitor %d has not committed and left", tr.groups[i].name, n+1)
			}
		}
		return nil
	})
}

// Groups returns what happened in each group. It is for after Finish.
func (tr *Traffic) Groups() map[string][]checker.Event {
	events := map[string][]checker.Event{}
	for _, g := range tr.groups {
		events[g.name] = slices.Clip(g.events)
	}
	return events
}
