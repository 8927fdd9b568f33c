//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
)

func TestOldOffsetRequestsAgreeWithKafka39(t *testing.T) {
	t.Parallel()
	wantSameAsKafka39(t, func(t *testing.T, x *play) {
		empty, p := x.partition(), x.partition()
		p.Append(t, batch.New(batch.V2, batch.None, x.records(10)))
		p.Trim(t, 4)
		targets := []*kafka.Partition{empty, p, {Topic: p.Topic, Index: 9}, {Topic: x.name()}}
		x.cluster.NewGroup(t) // The coordinator must be up.
		group := x.name()

		for _, target := range targets {
			x.noteReply("earliest", kafka.ListOffsetsRequest(0, target, kafka.EarliestOffset))
			x.noteReply("latest", kafka.ListOffsetsRequest(0, target, kafka.LatestOffset))
			for version := range int16(2) {
				for _, epoch := range []int32{-1, 0, 5} {
					x.noteReply("end of an epoch", epochEndRequest(version, target, epoch))
				}
			}
			x.noteReply("commit", kafka.OffsetCommitRequest(1, group, target, x.rng.Int64N(1000), "metadata"))
			x.noteReply("long metadata", kafka.OffsetCommitRequest(1, group, target, 1, strings.Repeat("x", 5000)))
			x.noteReply("committed", kafka.OffsetFetchRequest(1, group, target))
		}
		for _, group := range []string{group, x.name()} {
			stranger := kafka.OffsetCommitRequest(1, group, p, 1, "")
			stranger.Generation, stranger.MemberID = 3, "stranger"
			x.noteReply("commit by a stranger", stranger)
		}
	})
}

func TestRefusedOldJoinAgreesWithKafka39(t *testing.T) {
	t.Parallel()
	wantSameAsKafka39(t, func(t *testing.T, x *play) {
		x.cluster.NewGroup(t) // The coordinator must be up.
		for version := range int16(2) {
			short, stranger := joinGroupRequest(version, x.name()), joinGroupRequest(version, x.name())
			short.SessionTimeoutMillis, stranger.MemberID = 1, "stranger"
			x.noteReply("short session", short)
			x.noteReply("unknown member", stranger)
			x.noteReply("no group", joinGroupRequest(version, ""))
		}
	})
}

func TestOldAdminRequestsAgreeWithKafka39(t *testing.T) {
	t.Parallel()
	wantSameAsKafka39(t, func(t *testing.T, x *play) {
		for version := range int16(2) {
			name, replicated, misconfigured := x.name(), createTopicRequest(version, x.name()), createTopicRequest(version, x.name())
			replicated.Topics[0].ReplicationFactor, misconfigured.Topics[0].Configs[0].Name = 3, "no.such.setting"
			x.noteReply("create", createTopicRequest(version, name))
			x.noteReply("create again", createTopicRequest(version, name))
			x.noteReply("bad name", createTopicRequest(version, "no spaces"))
			x.noteReply("bad setting", misconfigured)
			// The message is the broker's, and differs by release.
			x.note("too many replicas: %d", kafka.Do[*kmsg.CreateTopicsResponse](x.conn, replicated).Topics[0].ErrorCode)
			x.noteReply("delete", deleteTopicRequest(0, name))
			x.noteReply("delete again", deleteTopicRequest(0, name))
		}

		p, unknown := x.topic(compactingTopic)[0], &kafka.Partition{Topic: x.name()}
		x.noteReply("setting", describeConfigsRequest(0, p.Topic, "cleanup.policy"))
		x.noteReply("unknown topic", describeConfigsRequest(0, unknown.Topic))
		x.noteReply("unknown folder", moveLogRequest(0, p, "/no/such/folder"))
		for _, target := range []*kafka.Partition{p, unknown} {
			x.noteReply("marker", commitMarkerRequest(0, target, batch.Producer{ID: 1 << 40}))
		}

		topic, direct := x.name(), kafka.Dial(t, x.cluster.Addr())
		grantBothPatterns(t, direct, topic)
		x.noteReply("grant again", createACLRequest(0, topic, kmsg.ACLResourcePatternTypeLiteral))
		x.noteReply("grant on no name", createACLRequest(0, "", kmsg.ACLResourcePatternTypeLiteral))
		x.noteReply("list", describeACLsRequest(0, topic, kmsg.ACLResourcePatternTypeLiteral))
		x.noteReply("revoke", deleteACLsRequest(0, topic))
		x.noteReply("revoke nothing", deleteACLsRequest(0, x.name()))

		for _, req := range []kmsg.Request{
			&kmsg.CreateDelegationTokenRequest{}, &kmsg.DescribeDelegationTokenRequest{},
			&kmsg.RenewDelegationTokenRequest{}, &kmsg.ExpireDelegationTokenRequest{},
		} {
			x.noteReply("with no login", req)
		}
	})
}

func TestOldRequestsWithoutRightsAgreeWithKafka39(t *testing.T) {
	t.Parallel()
	wantSameAsKafka39(t, func(t *testing.T, x *play) {
		p := x.partition()
		p.Append(t, batch.New(batch.V2, batch.None, x.records(1)))
		x.conn = kafka.Dial(t, x.route(x.cluster.Broker(1).SASLAddr))
		x.conn.Login(0, kafka.Guest)

		x.noteProduce("denied", kafka.ProduceRequest(0, p, x.messageSet(batch.V0, batch.None, x.records(1))))
		x.noteFetch(p, 0, 0)
		for _, req := range []kmsg.Request{
			kafka.ListOffsetsRequest(0, p, kafka.LatestOffset),
			epochEndRequest(0, p, 0),
			kafka.OffsetCommitRequest(1, x.name(), p, 1, ""),
			joinGroupRequest(0, x.name()),
			createTopicRequest(0, x.name()),
			deleteTopicRequest(0, p.Topic),
			describeConfigsRequest(0, p.Topic),
			&kmsg.DescribeLogDirsRequest{},
			moveLogRequest(0, p, "/no/such/folder"),
		} {
			x.noteReply("denied", req)
		}
		x.noteStored("after all that", p)
	})
}
