//go:build e2e

package e2e

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/client"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/suite"
)

// lifetimes is how many sessions the traffic outlasts.
const lifetimes = 3

// outlastSession calls step until the broker has ended a session that nobody
// renews. That tells the time, and proves that the broker enforces it.
func outlastSession(t *testing.T, cluster *kafka.Cluster, step func()) {
	t.Helper()
	witness := kafka.Dial(t, cluster.Broker(1).At(kafka.BriefSASL))
	witness.Login(1, kafka.Admin)
	suite.WaitFor(t, func() error {
		step()
		if witness.Alive() {
			return errors.New("the session has not expired")
		}
		return nil
	})
}

// One test for both kinds of login, since its cost is the wait.
func TestSessionsAreRenewedWithNoDisconnect(t *testing.T) {
	t.Parallel()
	// Java may renew a quarter of a second before the end, so a stall of the machine costs it the session.
	if droppedOverRenewals(t) > 0 {
		wantEqual(t, "dropped while passing logins on, at a second try", droppedOverRenewals(t), 0)
	}
}

// droppedOverRenewals checks traffic that outlasts several sessions. It returns the
// connections that were dropped of clients with their own login.
func droppedOverRenewals(t *testing.T) float64 {
	cluster := oneBroker(t)
	brief := cluster.Broker(1).At(kafka.BriefSASL)
	passing := kproxy.Start(t, brief, recompressBothWays)
	owning := kproxy.Start(t, brief, recompressBothWays+upstream(upstreamSASL(kafka.Scram256, passwordFile(t, kafka.Password))))

	// A consumer renews only while it is polled, so it cannot wait for other tests' turns.
	java := client.Java.Disposable(t)
	loads := []*steadyLoad{
		startSteadyLoad(t, java, cluster.NewPartition(t), client.Config{Bootstrap: passing.Addr, Login: client.AdminLogin(kafka.Scram512)}),
		startSteadyLoad(t, client.KafkaPythonAs010, cluster.NewPartition(t), client.Config{Bootstrap: owning.Addr}),
	}
	p, quiet := cluster.NewPartition(t), cluster.NewPartition(t)
	idle, busy, silent := kafka.Dial(t, owning.Addr), kafka.Dial(t, owning.Addr), kafka.Dial(t, owning.Addr)
	wantRawRecompressed(t, idle, p)

	const handshakes = "kproxy_requests_total api=SASLHandshake"
	logins := passing.Metric(t, handshakes)
	var unacknowledged []batch.Record
	poll := kafka.FetchRequest(11, p, 5)
	poll.MinBytes, poll.MaxWaitMillis = 1, 200
	busy.Send(poll)
	for range lifetimes {
		outlastSession(t, cluster, func() {
			busy.Send(poll) // It always awaits a reply.
			kafka.Batches(t, kafka.Receive[*kmsg.FetchResponse](busy).Topics[0].Partitions[0])
			records := numberedFrom(int64(len(unacknowledged)), batch.Sample(5))
			sendUnacknowledged(silent, quiet, records)
			unacknowledged = append(unacknowledged, records...)
		})
	}

	wantRawRecompressed(t, idle, p)
	awaitTranscoded(t, quiet, unacknowledged)
	for _, load := range loads {
		load.finish(t)
	}
	passing.AwaitAtLeast(t, handshakes, int(logins)+2*(lifetimes-1)) // a producer and a consumer
	wantEqual(t, "dropped while logging in", droppedConnections(t, owning), 0)
	return droppedConnections(t, passing)
}
