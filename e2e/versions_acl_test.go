//go:build e2e

package e2e

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/suite"
)

// The trials of the APIs of ACLs. Version 0 knows only literal names.

const guestPrincipal = "User:" + kafka.Guest

func createACLRequest(version int16, topic string, pattern kmsg.ACLResourcePatternType) *kmsg.CreateACLsRequest {
	return &kmsg.CreateACLsRequest{Version: version, Creations: []kmsg.CreateACLsRequestCreation{{
		ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: topic, ResourcePatternType: pattern,
		Principal: guestPrincipal, Host: "*", Operation: kmsg.ACLOperationRead, PermissionType: kmsg.ACLPermissionTypeAllow,
	}}}
}

func describeACLsRequest(version int16, topic string, pattern kmsg.ACLResourcePatternType) *kmsg.DescribeACLsRequest {
	return &kmsg.DescribeACLsRequest{
		Version: version, ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: &topic, ResourcePatternType: pattern,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}
}

func deleteACLsRequest(version int16, topic string) *kmsg.DeleteACLsRequest {
	return &kmsg.DeleteACLsRequest{Version: version, Filters: []kmsg.DeleteACLsRequestFilter{{
		ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: &topic, ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}}}
}

// grantBothPatterns gives a name a literal ACL and a prefixed one.
func grantBothPatterns(t *testing.T, direct *kafka.Conn, topic string) {
	t.Helper()
	for _, pattern := range []kmsg.ACLResourcePatternType{kmsg.ACLResourcePatternTypeLiteral, kmsg.ACLResourcePatternTypePrefixed} {
		kafka.MustSucceed(t, "grant", kafka.Do[*kmsg.CreateACLsResponse](direct, createACLRequest(3, topic, pattern)).Results[0].ErrorCode)
		awaitACLs(t, direct, topic, pattern, 1)
	}
}

func awaitACLs(t *testing.T, direct *kafka.Conn, topic string, pattern kmsg.ACLResourcePatternType, want int) {
	t.Helper()
	suite.WaitFor(t, func() error {
		if got := kafka.Do[*kmsg.DescribeACLsResponse](direct, describeACLsRequest(3, topic, pattern)).Resources; len(got) != want {
			return fmt.Errorf("%v ACLs of %s: got %+v, want %d", pattern, topic, got, want)
		}
		return nil
	})
}

func tryCreateACLs(t *testing.T, x trial) {
	topic := kafka.TopicName("acl")
	resp := kafka.Do[*kmsg.CreateACLsResponse](x.proxied, createACLRequest(x.version, topic, kmsg.ACLResourcePatternTypeLiteral))
	kafka.MustSucceed(t, "create", resp.Results[0].ErrorCode)
	awaitACLs(t, x.direct, topic, kmsg.ACLResourcePatternTypeLiteral, 1)
}

func tryDescribeACLs(t *testing.T, x trial) {
	topic := kafka.TopicName("acl")
	grantBothPatterns(t, x.direct, topic)
	resp := kafka.Do[*kmsg.DescribeACLsResponse](x.proxied, describeACLsRequest(x.version, topic, kmsg.ACLResourcePatternTypeLiteral))
	kafka.MustSucceed(t, "describe", resp.ErrorCode)
	wantEqual(t, "resources", len(resp.Resources), 1)
	wantEqual(t, "principal", resp.Resources[0].ACLs[0].Principal, guestPrincipal)
}

func tryDeleteACLs(t *testing.T, x trial) {
	topic := kafka.TopicName("acl")
	grantBothPatterns(t, x.direct, topic)
	result := kafka.Do[*kmsg.DeleteACLsResponse](x.proxied, deleteACLsRequest(x.version, topic)).Results[0]
	kafka.MustSucceed(t, "delete", result.ErrorCode)
	wantEqual(t, "deleted", len(result.MatchingACLs), 1)
	awaitACLs(t, x.direct, topic, kmsg.ACLResourcePatternTypeLiteral, 0)
	awaitACLs(t, x.direct, topic, kmsg.ACLResourcePatternTypePrefixed, 1)
}
