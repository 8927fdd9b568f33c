package upstream

import (
	"context"
	"fmt"
)

// clusterID is empty for a broker that names none, as those before Kafka 0.10.1.
func (c *Conn) clusterID() string {
	if c.cluster == nil || c.cluster.ClusterID == nil {
		return ""
	}
	return *c.cluster.ClusterID
}

// admit refuses a checked connection that leads to another cluster.
func (d *Dialer) admit(ctx context.Context, c *Conn) error {
	id := c.clusterID()
	if id != "" && d.clusterID.Load() == nil {
		if err := d.chooseCluster(ctx, c); err != nil {
			return err
		}
	}
	if id == "" || id == *d.clusterID.Load() {
		d.noteCluster(c, "")
		return nil
	}
	d.noteCluster(c, id)
	return fmt.Errorf("%w: %s is of another cluster, %s", ErrUnreachable, c.Address, id)
}

// chooseCluster settles on c's cluster, unless a broker that is earlier in the
// bootstrap list names one. So restarts and instances agree, whoever answers first.
func (d *Dialer) chooseCluster(ctx context.Context, c *Conn) error {
	chosen := c
	for _, target := range d.bootstrap {
		if target == c.peer.target || d.clusterID.Load() != nil {
			break
		}
		limited, cancel := context.WithTimeout(ctx, d.network.Precedence)
		earlier, err := d.dialTarget(limited, target, c.peer.subject, d.open)
		if cancel(); err != nil {
			continue
		}
		if earlier.Close(); earlier.clusterID() != "" {
			chosen = earlier
			break
		}
	}
	if ctx.Err() != nil {
		return ctx.Err() // the earlier ones have not had their time
	}
	if id := chosen.clusterID(); d.clusterID.CompareAndSwap(nil, &id) {
		d.log.Info("staying with this cluster", "cluster_id", id, "broker", chosen.peer.target)
	}
	return nil
}

// noteCluster counts a broker of another cluster each time, and logs it once.
// id is that cluster's id, or empty if the broker is let through.
func (d *Dialer) noteCluster(c *Conn, id string) {
	was := d.update(c.Address, func(e *endpoint) { e.foreign = id })
	if id != "" {
		d.metrics.AddUpstreamErrors(ReasonClusterID, 1)
	}
	switch id {
	case was.foreign:
	case "":
		d.log.Info("the broker is no longer of another cluster", "broker", c.peer.target, "address", c.Address)
	default:
		d.log.Error("a broker of another cluster gets no requests; see upstream.bootstrap and upstream.cluster_id",
			"broker", c.peer.target, "address", c.Address, "broker_cluster_id", id, "cluster_id", *d.clusterID.Load())
	}
}
