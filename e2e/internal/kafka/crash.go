package kafka

import (
	"os"
	"testing"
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
	c.Broker(id).run(t, c.options.Version)
	c.awaitBrokers(t)
}

// AwaitLeader waits until the first replica leads again, which takes auto.leader.rebalance.enable.
func (p *Partition) AwaitLeader(t testing.TB) {
	t.Helper()
	p.awaitLeader(t)
}
