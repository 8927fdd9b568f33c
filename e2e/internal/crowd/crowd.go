package crowd

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"kproxy/e2e/internal/suite"
)

// Pace is a client's bytes per second. The zero value is as fast as it can.
type Pace int

// Stopped is the pace of a client that stops inside a frame, until Finish.
const Stopped Pace = -1

// Crowd is many clients at the same job. None connects again once it is closed.
type Crowd struct {
	members   []member
	cancel    context.CancelFunc
	finishing context.Context
	finish    context.CancelFunc
	done      chan struct{}
}

type member struct {
	index     int
	ctx       context.Context
	finishing context.Context
	// ready waits for all the others, so that they start together.
	ready func()
	// progress is the size of the values that it has read, or had acknowledged.
	progress atomic.Int64
	err      error
}

// crowdPatience is long because a crowd shares a few cores.
const crowdPatience = 5 * suite.Patience

// start returns once every member is ready, or has failed.
func start(t testing.TB, n int, job func(*member) error) *Crowd {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 2*crowdPatience)
	c := &Crowd{members: make([]member, n), cancel: cancel, done: make(chan struct{})}
	c.finishing, c.finish = context.WithCancel(ctx)
	t.Cleanup(func() { c.Stop() })

	var preparing, working sync.WaitGroup
	preparing.Add(n)
	// A broker lets only 50 connections wait to be accepted.
	turns := make(chan struct{}, 16)
	for i := range c.members {
		m := &c.members[i]
		prepared := sync.OnceFunc(func() { <-turns; preparing.Done() })
		m.index, m.ctx, m.finishing = i, ctx, c.finishing
		m.ready = func() { prepared(); preparing.Wait() }
		working.Go(func() {
			turns <- struct{}{}
			defer prepared()
			if err := job(m); ctx.Err() == nil {
				m.err = err
			}
		})
	}
	go func() { working.Wait(); close(c.done) }()
	defer time.AfterFunc(crowdPatience, cancel).Stop()
	if preparing.Wait(); ctx.Err() != nil {
		t.Fatalf("%d clients were not ready after %v", n, crowdPatience)
	}
	return c
}

// more reports whether the member should begin another request.
func (m *member) more() bool { return m.finishing.Err() == nil }

// pause lasts as long as n bytes take at a pace, or until Finish.
func (m *member) pause(n int, pace Pace) {
	var due <-chan time.Time
	if pace != Stopped {
		due = time.After(time.Duration(n) * time.Second / time.Duration(pace))
	}
	select {
	case <-due:
	case <-m.finishing.Done():
	}
}

// step is how much moves between two pauses.
func (p Pace) step() int { return int(p) / 20 }

// Outcome is what became of a crowd.
type Outcome struct {
	// Least and Total are the bytes of values read or acknowledged: by the client that had fewest, and by all.
	Least, Total int64
	// Closed counts the clients that lost their connection.
	Closed int
	// Damage is the first wrong record or refused write.
	Damage error

	loss error
}

// Progress returns Least and Total so far.
func (c *Crowd) Progress() (least, total int64) {
	least = math.MaxInt64
	for i := range c.members {
		n := c.members[i].progress.Load()
		least, total = min(least, n), total+n
	}
	return least, total
}

// AwaitProgress waits until every client has got somewhere.
func (c *Crowd) AwaitProgress(t testing.TB) {
	t.Helper()
	suite.WaitFor(t, func() error {
		if least, total := c.Progress(); least == 0 {
			return fmt.Errorf("a client has made no progress, and the others %d bytes", total)
		}
		return nil
	})
}

// Stop closes every connection, whatever it is in the middle of.
func (c *Crowd) Stop() (o Outcome) {
	c.cancel()
	<-c.done
	o.Least, o.Total = c.Progress()
	for i := range c.members {
		if err := c.members[i].err; lost(err) {
			o.Closed, o.loss = o.Closed+1, err
		} else {
			o.Damage = cmp.Or(o.Damage, err)
		}
	}
	return o
}

// Finish has each client complete the requests that it has begun, at full speed.
func (c *Crowd) Finish(t testing.TB) Outcome {
	t.Helper()
	c.finish()
	return c.End(t)
}

// End waits for clients whose job has an end.
func (c *Crowd) End(t testing.TB) Outcome {
	t.Helper()
	select {
	case <-c.done:
	case <-time.After(crowdPatience):
		t.Fatalf("the clients have not ended after %v: %+v", crowdPatience, c.Stop())
	}
	return c.Stop()
}

// Wait is End for clients that must all succeed.
func (c *Crowd) Wait(t testing.TB) Outcome {
	t.Helper()
	return c.End(t).MustSucceed(t)
}

// MustSucceed fails the test if a client was closed or wronged.
func (o Outcome) MustSucceed(t testing.TB) Outcome {
	t.Helper()
	if o.Damage != nil {
		t.Fatal(o.Damage)
	}
	if o.Closed > 0 {
		t.Fatalf("%d clients lost their connection, one with: %v", o.Closed, o.loss)
	}
	return o
}
