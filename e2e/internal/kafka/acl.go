package kafka

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Allow lets a user of a Secure cluster do something to a topic or a group.
func (c *Cluster) Allow(t testing.TB, user string, operation kmsg.ACLOperation, kind kmsg.ACLResourceType, name string) {
	t.Helper()
	req := &kmsg.CreateACLsRequest{Version: 3, Creations: []kmsg.CreateACLsRequestCreation{{
		ResourceType: kind, ResourceName: name, ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
		Principal: "User:" + user, Host: "*", Operation: operation, PermissionType: kmsg.ACLPermissionTypeAllow,
	}}}
	MustSucceed(t, "allow "+user, ask[*kmsg.CreateACLsResponse](t, c.Broker(1), req).Results[0].ErrorCode)
	// Brokers apply metadata in order: one that serves a later topic has the ACL too.
	c.NewPartition(t)
}
