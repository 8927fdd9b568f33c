//go:build e2e

package e2e

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
)

// Version 0 kept offsets in ZooKeeper, so its clients ask whichever broker they like.
func TestOffsetRequestsOfVersion0FindTheCoordinator(t *testing.T) {
	t.Parallel()
	cluster := kafka.Start(t, kafka.Options{Version: kafka.Latest, Brokers: 3, Secure: true})
	p := cluster.NewPartition(t)
	proxy := kproxy.Start(t, cluster.Addr(), "")
	kafka.Do[*kmsg.MetadataResponse](kafka.Dial(t, proxy.Addr), kafka.MetadataRequest(0, p.Topic))
	none := storedOffset{offset: -1, code: kerr.UnknownTopicOrPartition.Code}

	// Nobody knows yet which broker it will be, so all are asked at once.
	t.Run("before the cluster has one", func(t *testing.T) {
		var commits, fetches []*kafka.Conn
		for _, b := range cluster.Brokers {
			commits, fetches = append(commits, kafka.Dial(t, proxy.Broker(b.ID))), append(fetches, kafka.Dial(t, proxy.Broker(b.ID)))
		}
		for i := range cluster.Brokers {
			commits[i].Send(kafka.OffsetCommitRequest(0, fmt.Sprint("first-", i), p, int64(i), ""))
			fetches[i].Send(kafka.OffsetFetchRequest(0, "unused", p))
		}
		for i := range cluster.Brokers {
			kafka.MustSucceed(t, "commit", kafka.Receive[*kmsg.OffsetCommitResponse](commits[i]).Topics[0].Partitions[0].ErrorCode)
			wantEqual(t, "offset of an unused group", storedOffsetIn(kafka.Receive[*kmsg.OffsetFetchResponse](fetches[i])), none)
			wantEqual(t, "committed", fetchOffset(fetches[i], 0, fmt.Sprint("first-", i), p), storedOffset{offset: int64(i)})
		}
	})

	group := cluster.NewGroup(t)
	found := kafka.Do[*kmsg.FindCoordinatorResponse](kafka.Dial(t, cluster.Addr()), &kmsg.FindCoordinatorRequest{CoordinatorKey: group})
	coordinator, other := cluster.Broker(found.NodeID), cluster.Broker(found.NodeID%3+1)

	t.Run("from another broker", func(t *testing.T) {
		conn, want := kafka.Dial(t, proxy.Broker(other.ID)), storedOffset{offset: 7, metadata: "seven"}
		wantEqual(t, "before a commit", fetchOffset(conn, 0, group, p), none)
		kafka.MustSucceed(t, "commit", commitOffset(conn, 0, group, p, want))
		wantEqual(t, "at the coordinator", fetchOffset(kafka.Dial(t, coordinator.Addr), 5, group, p), want)
		wantEqual(t, "on a new connection", fetchOffset(kafka.Dial(t, proxy.Broker(other.ID)), 0, group, p), want)
		wantEqual(t, "error of v1, whose clients find it themselves", commitOffset(conn, 1, group, p, want), kerr.NotCoordinator.Code)
	})

	for handshake := range int16(2) {
		t.Run(fmt.Sprint("but not after SaslHandshake v", handshake), func(t *testing.T) {
			login := func(proxy *kproxy.Proxy, clientID string) *kafka.Conn {
				conn := kafka.Dial(t, proxy.Addr)
				conn.ClientID = &clientID
				conn.Login(handshake, kafka.Admin)
				return conn
			}
			right, want := login(kproxy.Start(t, coordinator.SASLAddr, ""), "lucky"), storedOffset{offset: 10 + int64(handshake)}
			kafka.MustSucceed(t, "commit at the coordinator", commitOffset(right, 0, group, p, want))

			wrong := kproxy.Start(t, other.SASLAddr, "")
			wantEqual(t, "error of a commit", commitOffset(login(wrong, "committer"), 0, group, p, storedOffset{offset: 99}), kerr.NotCoordinator.Code)
			wrong.AwaitLog(t, "committer", "OffsetCommit", group, "NOT_COORDINATOR", "SASL login")
			wantEqual(t, "error of a fetch", fetchOffset(login(wrong, "reader"), 0, group, p).code, kerr.NotCoordinator.Code)
			wrong.AwaitLog(t, "reader", "OffsetFetch", group, "NOT_COORDINATOR", "SASL login")
			wantEqual(t, "at the coordinator", fetchOffset(right, 0, group, p), want)
		})
	}
}
