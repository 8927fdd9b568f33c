//go:build e2e

package e2e

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/kafka"
)

// The trials of the APIs of groups.

// storedOffset is a partition's part of an OffsetFetch reply.
type storedOffset struct {
	offset   int64
	metadata string
	code     int16
}

func storedOffsetIn(resp *kmsg.OffsetFetchResponse) storedOffset {
	var p kmsg.OffsetFetchResponseTopicPartition
	if resp.Version < 8 {
		p = resp.Topics[0].Partitions[0]
	} else {
		p = kmsg.OffsetFetchResponseTopicPartition(resp.Groups[0].Topics[0].Partitions[0])
	}
	return storedOffset{p.Offset, *p.Metadata, p.ErrorCode}
}

func fetchOffset(conn *kafka.Conn, version int16, group string, p *kafka.Partition) storedOffset {
	return storedOffsetIn(kafka.Do[*kmsg.OffsetFetchResponse](conn, kafka.OffsetFetchRequest(version, group, p)))
}

// commitOffset returns the partition's error code.
func commitOffset(conn *kafka.Conn, version int16, group string, p *kafka.Partition, o storedOffset) int16 {
	req := kafka.OffsetCommitRequest(version, group, p, o.offset, o.metadata)
	return kafka.Do[*kmsg.OffsetCommitResponse](conn, req).Topics[0].Partitions[0].ErrorCode
}

func tryOffsetCommit(t *testing.T, x trial) {
	p, group, want := x.cluster.NewPartition(t), x.cluster.NewGroup(t), storedOffset{offset: 7, metadata: "seven"}
	kafka.MustSucceed(t, "commit", commitOffset(x.proxied, x.version, group, p, want))
	wantEqual(t, "stored", fetchOffset(x.direct, 5, group, p), want)
}

func tryOffsetFetch(t *testing.T, x trial) {
	p, group, want := x.cluster.NewPartition(t), x.cluster.NewGroup(t), storedOffset{offset: 7, metadata: "seven"}
	none := storedOffset{offset: -1}
	if x.version == 0 {
		none.code = kerr.UnknownTopicOrPartition.Code // as from ZooKeeper
	}
	wantEqual(t, "before a commit", fetchOffset(x.proxied, x.version, group, p), none)
	kafka.MustSucceed(t, "commit", commitOffset(x.direct, 7, group, p, want))
	wantEqual(t, "after it", fetchOffset(x.proxied, x.version, group, p), want)
}

func tryJoinGroup(t *testing.T, x trial) {
	req := joinGroupRequest(x.version, x.cluster.NewGroup(t))
	req.Protocols[0].Metadata = []byte("subscription")
	joined := joinGroup(t, x.proxied, req)
	wantEqual(t, "generation", joined.Generation, 1)
	wantEqual(t, "leader", joined.LeaderID, req.MemberID)
	wantEqual(t, "members", len(joined.Members), 1)
	wantEqual(t, "subscription", string(joined.Members[0].ProtocolMetadata), "subscription")
}

// sendFirstJoin sends a new member's JoinGroup. Only from v4 does that take a
// round trip for a member id.
func sendFirstJoin(t *testing.T, conn *kafka.Conn, req *kmsg.JoinGroupRequest) {
	t.Helper()
	if req.Version >= 4 {
		resp := kafka.Do[*kmsg.JoinGroupResponse](conn, req)
		wantEqual(t, "error of the first join", resp.ErrorCode, kerr.MemberIDRequired.Code)
		req.MemberID = resp.MemberID
	}
	conn.Send(req)
}

// awaitJoin receives the reply to req, and gives req the member's id.
func awaitJoin(t *testing.T, conn *kafka.Conn, req *kmsg.JoinGroupRequest) *kmsg.JoinGroupResponse {
	t.Helper()
	joined := kafka.Receive[*kmsg.JoinGroupResponse](conn)
	kafka.MustSucceed(t, "join", joined.ErrorCode)
	req.MemberID = joined.MemberID
	return joined
}

func joinGroup(t *testing.T, conn *kafka.Conn, req *kmsg.JoinGroupRequest) *kmsg.JoinGroupResponse {
	t.Helper()
	sendFirstJoin(t, conn, req)
	return awaitJoin(t, conn, req)
}
