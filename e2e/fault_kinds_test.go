//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"kproxy/e2e/internal/links"
	"kproxy/e2e/internal/suite"
)

// A fault returns once there is proof that it has struck.
type fault struct {
	name   string
	strike func()
}

const brokerCrash = "kill a broker"

// inflict strikes with each fault once, in the seed's order, and has all clients recover in between.
func (r *faultRig) inflict(faults []fault) {
	r.t.Helper()
	r.rng.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
	for _, f := range faults {
		r.t.Log(time.Now().Format(time.TimeOnly), f.name)
		f.strike()
		r.traffic.AwaitProgress()
		r.awaitMergedWrites()
	}
}

// awaitMergedWrites makes sure that the next fault strikes a kproxy that is merging.
func (r *faultRig) awaitMergedWrites() {
	r.t.Helper()
	const in, out = "kproxy_merge_batches_total peer=client", "kproxy_merge_batches_total peer=broker"
	// The order of the scrapes errs on the safe side.
	before := -r.proxy.Metric(r.t, out) + r.proxy.Metric(r.t, in)
	const longestRest = time.Minute // of a group whose broker was slow
	r.proxy.WaitUpTo(r.t, longestRest+suite.Patience, func() error {
		if r.proxy.Metric(r.t, in)-r.proxy.Metric(r.t, out) <= before {
			return errors.New("no more writes have been merged")
		}
		return nil
	})
}

// fatalFaults end the kproxy process.
func (r *faultRig) fatalFaults() []fault {
	return []fault{
		{"kill kproxy", func() { r.restartProxy(os.Kill, -1) }},
		{"drain kproxy", func() { r.restartProxy(syscall.SIGTERM, 0) }},
		{"hand kproxy over", func() { r.wantNoComplaints(); r.proxy.HandOver(r.t) }},
	}
}

// survivableFaults leave it running. Links stay slow or sliced until their next fault, so faults overlap.
func (r *faultRig) survivableFaults() []fault {
	faults := []fault{
		{"reload on SIGHUP", func() { r.reload(true) }},
		{"reload on a change of the file", func() { r.reload(false) }},
		{brokerCrash, r.crashBroker},
		{"move the leaders", r.moveLeaders},
		{"rebalance the groups", r.traffic.AwaitRebalance},
	}
	for _, side := range []struct {
		name string
		*links.Links
	}{{"clients'", r.front}, {"brokers'", r.back}} {
		faults = append(faults,
			fault{"slow the " + side.name + " links", func() { side.Set(r.t, links.Slow(time.Duration(10+r.rng.IntN(30))*time.Millisecond)...) }},
			fault{"slice the " + side.name + " links", func() { side.Set(r.t, links.Slice(100+r.rng.IntN(300))...) }},
			fault{"reset the " + side.name + " links in requests", func() { r.reset(side.Links, links.Requests) }},
			fault{"reset the " + side.name + " links in replies", func() { r.reset(side.Links, links.Replies) }},
		)
	}
	return faults
}

func (r *faultRig) restartProxy(signal os.Signal, wantStatus int) {
	r.t.Helper()
	r.wantNoComplaints()
	wantEqual(r.t, fmt.Sprint("exit status when ", signal), r.proxy.Stop(r.t, signal), wantStatus)
	if log := r.proxy.Log(); strings.Contains(log, "shutdown.drain is over") {
		r.t.Fatalf("the drain had to cut connections:\n%s", log)
	}
	r.proxy.Run(r.t)
}

func (r *faultRig) reload(signal bool) {
	r.t.Helper()
	r.reloads++
	written := fmt.Sprint("kproxy_batches_total direction=produce peer=broker codec=", faultRules[r.reloads%len(faultRules)].produce)
	before := int(r.proxy.Metric(r.t, written))
	r.proxy.Configure(r.t, r.config())
	if signal {
		r.proxy.Signal(syscall.SIGHUP)
	}
	r.proxy.AwaitAtLeast(r.t, written, before+10)
	r.proxy.AwaitLog(r.t, "reloaded the configuration")
}

// crashBroker spares node 1, the only controller.
func (r *faultRig) crashBroker() {
	r.t.Helper()
	id := 2 + r.rng.Int32N(2)
	r.partitions[id-1].AwaitLeader(r.t)
	r.cluster.Kill(r.t, id)
	r.traffic.AwaitProgress()
	r.cluster.Revive(outliving{r.t, r.cluster.owner}, id)
	for _, p := range r.partitions {
		p.AwaitInSync(r.t)
	}
}

// moveLeaders moves each to the next broker, and back to where crashBroker expects it.
func (r *faultRig) moveLeaders() {
	r.t.Helper()
	for _, step := range []int32{1, 0} {
		for _, p := range r.partitions {
			p.MoveLeader(r.t, 1+(p.Index+step)%3)
		}
		r.traffic.AwaitProgress()
	}
}

// outliving is a subtest whose processes and files last as long as its owner.
type outliving struct {
	testing.TB
	owner testing.TB
}

func (o outliving) Cleanup(f func()) { o.owner.Cleanup(f) }

func (o outliving) TempDir() string { return o.owner.TempDir() }

// reset breaks connections as they work, until kproxy has lost several that began under the fault.
func (r *faultRig) reset(side *links.Links, stream links.Stream) {
	r.t.Helper()
	const closed = "kproxy_connections_closed_total"
	size := 1500 + r.rng.IntN(3000)
	if r.tlsConfig != "" {
		size += 2000 // for the handshake
	}
	side.Set(r.t, links.Reset(stream, size)...)
	defer side.Set(r.t) // after a failure too, or the clients could not close
	earlier := r.proxy.Metric(r.t, "kproxy_connections") + r.proxy.Metric(r.t, closed)
	r.proxy.AwaitAtLeast(r.t, closed, int(earlier)+20)
	// A merged write that is stored but unanswered is where a resend would show, and its small replies
	// take longest to reach the limit. Only under TLS do the brokers, on other links, replicate meanwhile.
	if side == r.back && stream == links.Replies && r.tlsConfig != "" {
		r.traffic.AwaitLostReply()
	}
}

// wantNoComplaints catches what clients would hide by trying again. No fault here damages a byte.
func (r *faultRig) wantNoComplaints() {
	r.t.Helper()
	for _, selector := range []string{
		"kproxy_rewrite_errors_total",
		"kproxy_rewrite_skipped_total reason=crc",
		"kproxy_rewrite_skipped_total reason=malformed",
		"kproxy_connections_closed_total reason=panic",
		"kproxy_connections_closed_total reason=bad_request",
		"kproxy_connections_closed_total reason=bad_reply",
	} {
		wantEqual(r.t, selector, r.proxy.Metric(r.t, selector), 0)
	}
}
