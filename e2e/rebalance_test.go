//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/suite"
)

// rawMember is a member of a classic group, with its own version of JoinGroup.
type rawMember struct {
	conn       *kafka.Conn
	join       *kmsg.JoinGroupRequest
	generation int32
}

func TestOldAndCurrentMembersShareAGroup(t *testing.T) {
	t.Parallel()
	cluster := kafka400(t)
	proxy, group := kproxy.Start(t, cluster.Addr(), ""), cluster.NewGroup(t)

	var members []*rawMember
	for _, version := range []int16{0, 9, 1} {
		newcomer := &rawMember{conn: kafka.Dial(t, proxy.Addr), join: joinGroupRequest(version, group)}
		sendFirstJoin(t, newcomer.conn, newcomer.join)
		rejoinWhenTold(t, members)
		members = append(members, newcomer)
		finishRebalance(t, members)
	}
	for len(members) > 1 { // Whoever is left must take over, as the leader too.
		leave := &kmsg.LeaveGroupRequest{Group: group, MemberID: members[0].join.MemberID}
		kafka.MustSucceed(t, "leave", kafka.Do[*kmsg.LeaveGroupResponse](members[0].conn, leave).ErrorCode)
		members = members[1:]
		rejoinWhenTold(t, members)
		finishRebalance(t, members)
	}
}

func rejoinWhenTold(t *testing.T, members []*rawMember) {
	t.Helper()
	for _, m := range members {
		beat := &kmsg.HeartbeatRequest{Group: m.join.Group, Generation: m.generation, MemberID: m.join.MemberID}
		suite.WaitFor(t, func() error {
			if code := kafka.Do[*kmsg.HeartbeatResponse](m.conn, beat).ErrorCode; code != kerr.RebalanceInProgress.Code {
				return fmt.Errorf("the heartbeat of the v%d member has error %d", m.join.Version, code)
			}
			return nil
		})
		m.conn.Send(m.join)
	}
}

// finishRebalance has the leader deal partitions to the members that it is told
// of, and checks that everybody has some and each has one owner.
func finishRebalance(t *testing.T, members []*rawMember) {
	t.Helper()
	const partitions = "012345"
	for _, m := range members {
		joined := awaitJoin(t, m.conn, m.join)
		m.generation = joined.Generation
		sync := &kmsg.SyncGroupRequest{Group: m.join.Group, Generation: m.generation, MemberID: m.join.MemberID}
		for i, peer := range joined.Members {
			share := partitions[i*len(partitions)/len(joined.Members) : (i+1)*len(partitions)/len(joined.Members)]
			sync.GroupAssignment = append(sync.GroupAssignment,
				kmsg.SyncGroupRequestGroupAssignment{MemberID: peer.MemberID, MemberAssignment: []byte(share)})
		}
		m.conn.Send(sync)
	}
	var owned []byte
	for _, m := range members {
		synced := kafka.Receive[*kmsg.SyncGroupResponse](m.conn)
		kafka.MustSucceed(t, "sync", synced.ErrorCode)
		wantEqual(t, fmt.Sprintf("partitions of the v%d member", m.join.Version), len(synced.MemberAssignment), len(partitions)/len(members))
		owned = append(owned, synced.MemberAssignment...)
	}
	slices.Sort(owned)
	wantEqual(t, "owned partitions", string(owned), partitions)
}

func TestRebalanceWaitsOutTheSessionTimeoutOfAV0Member(t *testing.T) {
	t.Parallel()
	const session = 6 * time.Second // the least that a broker allows
	cluster := kafka400(t)
	proxy, group := kproxy.Start(t, cluster.Addr(), ""), cluster.NewGroup(t)
	old, impatient := joinGroupRequest(0, group), joinGroupRequest(1, group)
	old.SessionTimeoutMillis, impatient.RebalanceTimeoutMillis = int32(session.Milliseconds()), 1

	// The group waits for the longest rebalance timeout among its members.
	start := time.Now()
	joinGroup(t, kafka.Dial(t, proxy.Addr), old)
	joinGroup(t, kafka.Dial(t, proxy.Addr), impatient)
	if waited := time.Since(start); waited < session-timerSlack {
		t.Errorf("the group gave up on the v0 member after %v, want %v", waited, session)
	}
}
