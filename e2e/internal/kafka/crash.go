package kafka

import (
	"os"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/suite"
)

// Kill ends a broker of a cluster that is not shared, with no warning. The others
// notice after broker.session.timeout.ms. Node 1 would take the controller with it.
func (c *Cluster) Kill(t testing.TB, id int32) {
	t.Helper()
	process := c.Broker(id).process
	process.Signal(os.Kill)
	process.Wait(t)
}

// Revive starts a killed broker on its data, and waits until all know it.
func (c *Cluster) Revive(t testing.TB, id int32) {
	t.Helper()
	b := c.Broker(id)
	b.run(t, c.options.Version)
	b.awaitListening(t, b.Addr)
	// Recovering its logs, on a busy machine, can take as long as a start.
	for start := time.Now(); time.Since(start) < suite.StartPatience && b.process.Exited() == nil; time.Sleep(100 * time.Millisecond) {
		if len(ask[*kmsg.MetadataResponse](t, c.Broker(1), MetadataRequest(9)).Brokers) == len(c.Brokers) {
			break
		}
	}
	c.awaitBrokers(t)
}

// AwaitLeader waits until the first replica leads again, which takes auto.leader.rebalance.enable.
func (p *Partition) AwaitLeader(t testing.TB) {
	t.Helper()
	p.awaitLeader(t)
}
