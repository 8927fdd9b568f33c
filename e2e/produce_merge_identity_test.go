//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/suite"
)

func TestMergedWritesKeepEachCertificatesRights(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	proxy := startMapping(t, cluster, mergingWrites)
	hers, both := newLedger(t, partitionOf(t, cluster, "alice")), newLedger(t, partitionOf(t, cluster, "alice"))
	cluster.Allow(t, "bob", kmsg.ACLOperationWrite, kmsg.ACLResourceTypeTopic, both.Topic)
	cluster.AwaitMetadata(t)
	as := func(user string) []*rawWriter {
		return newWriters(user, 3, func() *kafka.Conn { return proxy.dialAs(t, user, proxy.Addr) })
	}
	alice, bob := as("alice"), as("bob")

	// Each leads in turn, so that neither can ride on a batch that the other began.
	for _, order := range [][]*rawWriter{slices.Concat(alice, bob), slices.Concat(bob, alice)} {
		hers.writeUntil(func() {
			sendEach(hers, order)
			wantAcknowledged(t, alice...)
			for _, w := range bob {
				answer, _ := w.receive()
				wantEqual(t, "error of bob's write", answer.ErrorCode, kerr.TopicAuthorizationFailed.Code)
			}
		}, within("alice"))
		both.writeUntil(round(both, order), within("alice"), within("bob"))
	}
	both.wantNone("principals", acrossTeams)
}

func TestClientWithItsOwnLoginMergesOnlyWithItselfThroughRenewals(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	proxy, l := kproxy.Start(t, cluster.Broker(1).At(kafka.BriefSASL), mergingWrites), newLedger(t, cluster.NewPartition(t))
	writers := dialWriters(t, proxy.Addr, "admin", 2)
	for _, w := range writers {
		w.Login(1, kafka.Admin)
	}

	loggedIn := time.Now()
	write := func() {
		for range 4 {
			sendEach(l, writers)
		}
		// A broker allows one renewal a second.
		if time.Since(loggedIn) < 1100*time.Millisecond {
			wantAcknowledged(t, writers...)
			return
		}
		// The handshake comes on the heels of writes. One that it overtook would end the connection.
		for _, w := range writers {
			w.Send(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: string(kafka.Plain)})
		}
		wantAcknowledged(t, writers...)
		for _, w := range writers {
			kafka.MustSucceed(t, "handshake", kafka.Receive[*kmsg.SASLHandshakeResponse](w.Conn).ErrorCode)
			token := &kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: fmt.Appendf(nil, "\x00%s\x00%s", kafka.Admin, kafka.Password)}
			kafka.MustSucceed(t, "renew", kafka.Do[*kmsg.SASLAuthenticateResponse](w.Conn, token).ErrorCode)
		}
		loggedIn = time.Now()
	}
	kinds := []func(sharing) bool{withItself(writers[0].name), withItself(writers[1].name)}
	l.writeUntil(write, kinds...)
	outlastSession(t, cluster, write)
	l.writeUntil(write, kinds...)
	l.wantNone("connections", acrossWriters)
}

func TestKproxysLoginMergesAcrossConnectionsThroughRenewals(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	yaml := mergingWrites + upstream(upstreamSASL(kafka.Scram256, passwordFile(t, kafka.Password)))
	proxy, l := kproxy.Start(t, cluster.Broker(1).At(kafka.BriefSASL), yaml), newLedger(t, cluster.NewPartition(t))
	writers := dialWriters(t, proxy.Addr, "writer", 4)
	l.writeUntil(round(l, writers), acrossWriters)
	outlastSession(t, cluster, round(l, writers))
	l.writeUntil(round(l, writers), acrossWriters)
	for _, w := range writers {
		wantEqual(t, w.name+" is served on its own connection too", w.Alive(), true)
	}
}

func TestQuotaThrottlesEveryMergedWriterOfItsClientIDAndNoOther(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	proxy, l := kproxy.Start(t, cluster.Addr(), mergingWrites), newLedger(t, cluster.NewPartition(t))
	free, spent, tries := dialWriters(t, proxy.Addr, "free", 3), cluster.NewPartition(t), 0

	suite.WaitFor(t, func() error {
		tries++
		team, id := fmt.Sprint("limited", tries), cluster.NewThrottledClient(t, quotaBytesPerSecond)
		limited, direct := dialWriters(t, proxy.Addr, team, 3), kafka.Dial(t, cluster.Addr())
		for _, w := range limited {
			w.ClientID = &id
		}
		// This is just more than the broker's window allows, so that throttles are brief.
		records := batch.Sample(1)
		records[0].Value, direct.ClientID = make([]byte, 11*quotaBytesPerSecond), &id
		direct.MustProduce(9, spent, batch.New(batch.V2, batch.None, records).Encode())

		sendEach(l, slices.Concat(limited, free))
		var throttles []int32
		for _, w := range slices.Concat(limited, free) {
			answer, millis := w.receive()
			kafka.MustSucceed(t, "a write of "+w.name, answer.ErrorCode)
			throttles = append(throttles, millis)
		}
		wantEqual(t, "throttle of another client id", slices.Max(throttles[len(limited):]), 0)
		throttles = throttles[:len(limited)]
		if !slices.ContainsFunc(l.check(), func(s sharing) bool { return s.teams()[team] == len(limited) }) || slices.Max(throttles) == 0 {
			return fmt.Errorf("no batch of all the limited writers was throttled: %v", throttles)
		}
		wantEqual(t, "shortest throttle in a batch", slices.Min(throttles), slices.Max(throttles))
		round(l, slices.Concat(limited, free))() // The broker has muted the connection that they share.
		return nil
	})
	l.writeUntil(round(l, free), within("free"))
	l.wantNone("client ids", acrossTeams)
}
