package kafka

import (
	"crypto/rand"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// NewThrottledClient returns a client id with a quota for producing and another for fetching.
func (c *Cluster) NewThrottledClient(t testing.TB, bytesPerSecond float64) string {
	t.Helper()
	id := "throttled-" + rand.Text()
	req := kmsg.NewPtrAlterClientQuotasRequest()
	req.Entries = []kmsg.AlterClientQuotasRequestEntry{{
		Entity: []kmsg.AlterClientQuotasRequestEntryEntity{{Type: "client-id", Name: &id}},
		Ops: []kmsg.AlterClientQuotasRequestEntryOp{
			{Key: "producer_byte_rate", Value: bytesPerSecond},
			{Key: "consumer_byte_rate", Value: bytesPerSecond},
		},
	}}
	MustSucceed(t, "set a quota", ask[*kmsg.AlterClientQuotasResponse](t, c.Broker(1), req).Entries[0].ErrorCode)
	c.AwaitMetadata(t)
	return id
}

// AwaitMetadata waits until node 1 has applied all that the controller has accepted.
func (c *Cluster) AwaitMetadata(t testing.TB) {
	t.Helper()
	// Updates are applied in order, but within one a topic comes before quotas
	// and ACLs. The second topic cannot be in the same one.
	c.NewPartition(t)
	c.NewPartition(t)
}
