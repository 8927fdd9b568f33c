//go:build e2e

package e2e

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/suite"
)

// While its writes are merged, a client's own connection to the broker carries nothing.
func TestBusyMergedClientOutlivesTheBrokersIdleLimit(t *testing.T) {
	t.Parallel()
	cluster := impatientBroker(t)
	proxy, l := kproxy.Start(t, cluster.Addr(), mergingWrites), newLedger(t, cluster.NewPartition(t))
	writers := dialWriters(t, proxy.Addr, "writer", 4)
	wantServed := func() {
		for _, w := range writers {
			wantEqual(t, w.name+" gets Metadata", w.Alive(), true)
		}
	}
	// Writers that awaited each reply would be sent back to their own connections.
	write := func() {
		sendEach(l, writers)
		round(l, writers)()
	}
	wantServed()
	l.writeUntil(write, acrossWriters)

	// A direct connection that fell idle later shows when the broker has acted.
	witness := kafka.Dial(t, cluster.Addr())
	kafka.Do[*kmsg.MetadataResponse](witness, kafka.MetadataRequest(9))
	suite.WaitFor(t, func() error {
		if write(); !witness.Closed() {
			return errors.New("the broker has closed no idle connection")
		}
		return nil
	})
	l.writeUntil(write, acrossWriters)
	wantServed()
	wantEqual(t, "writes sent back as synchronous", proxy.Metric(t, "kproxy_merge_skipped_total reason=synchronous"), 0)
	wantEqual(t, "dropped connections", droppedConnections(t, proxy), 0)
}
