package kafka

import (
	"crypto/rand"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/suite"
)

// NewProducer returns a new identity for idempotent batches, at sequence 0.
func (c *Cluster) NewProducer(t testing.TB) batch.Producer {
	t.Helper()
	var resp *kmsg.InitProducerIDResponse
	suite.WaitFor(t, func() error { // A new broker has no ids to give yet.
		resp = ask[*kmsg.InitProducerIDResponse](t, c.Broker(1), kmsg.NewPtrInitProducerIDRequest())
		return kerr.ErrorForCode(resp.ErrorCode)
	})
	return batch.Producer{ID: resp.ProducerID, Epoch: resp.ProducerEpoch}
}

// NewGroup returns an unused group id, once its coordinator is ready for it.
func (c *Cluster) NewGroup(t testing.TB) string {
	t.Helper()
	group := "group-" + rand.Text()
	find := kmsg.NewPtrFindCoordinatorRequest()
	find.CoordinatorKey = group
	offsets := kmsg.NewPtrOffsetFetchRequest()
	offsets.Version, offsets.Group = 2, group
	suite.WaitFor(t, func() error {
		found := ask[*kmsg.FindCoordinatorResponse](t, c.Broker(1), find)
		if err := kerr.ErrorForCode(found.ErrorCode); err != nil {
			return err
		}
		return kerr.ErrorForCode(ask[*kmsg.OffsetFetchResponse](t, c.Broker(found.NodeID), offsets).ErrorCode)
	})
	return group
}

// NewShareGroup is NewGroup for a share group that starts at the beginning of the log.
func (c *Cluster) NewShareGroup(t testing.TB) string {
	t.Helper()
	const setting, earliest = "share.auto.offset.reset", "earliest"
	group := c.NewGroup(t)

	alter := kmsg.NewPtrIncrementalAlterConfigsRequest()
	alter.Resources = []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig,
		ResourceName: group,
		Configs:      []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: setting, Value: new(earliest)}},
	}}
	MustSucceed(t, "set "+setting, ask[*kmsg.IncrementalAlterConfigsResponse](t, c.Broker(1), alter).Resources[0].ErrorCode)
	// Brokers apply metadata in order: one that serves a later topic has the setting too.
	c.NewPartition(t)
	return group
}
