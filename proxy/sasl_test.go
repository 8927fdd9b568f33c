package proxy_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/brokertest"
	"kproxy/proxy"
)

func TestTokensAfterSaslHandshakeV0PassWithoutAHeader(t *testing.T) {
	t.Parallel()
	for mechanism, answers := range map[string][]string{"PLAIN": {""}, "SCRAM-SHA-256": {"r=nonce", "v=proof"}} {
		r := start(t, proxy.Options{})
		token := brokertest.Frame([]byte("\x00user\x00hunter2"))
		r.broker.Handle(kmsg.SASLHandshake, func(req *brokertest.Request) {
			r.broker.Default(req)
			for _, answer := range answers {
				if got, _ := req.Conn.ReadFrame(); string(got) != string(token) {
					t.Errorf("the broker got the token %q", got)
				}
				req.ReplyRaw(brokertest.Frame([]byte(answer)))
			}
		})
		c := r.dial()
		c.Do(&kmsg.SASLHandshakeRequest{Mechanism: mechanism})
		for _, answer := range answers {
			c.SendRaw(token)
			sameBytes(t, "token", c.ReceiveRaw(), brokertest.Frame([]byte(answer)))
		}
		if c.Do(brokertest.Empty(kmsg.Metadata, 0)).(*kmsg.MetadataResponse).Brokers[0].Port == r.broker.Port() {
			t.Error("after the login, replies are not rewritten")
		}
		c.Close()
		r.awaitClosed(1, "client")
		equal(t, "log lines with the password", r.log.count("hunter2"), 0)
	}
}

func TestNoTokensFollowARefusedHandshake(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{})
	r.broker.Answer(&kmsg.SASLHandshakeResponse{ErrorCode: kerr.UnsupportedSaslMechanism.Code})
	c := r.dial()
	c.Do(&kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"})
	c.Do(ping())
	r.await(1, "requests_total", "api=Heartbeat")
}

func TestAWrongPasswordEndsTheConnection(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{})
	r.broker.Handle(kmsg.SASLHandshake, func(req *brokertest.Request) {
		r.broker.Default(req)
		_, _ = req.Conn.ReadFrame()
		req.Conn.Close()
	})
	c := r.dial()
	c.Do(&kmsg.SASLHandshakeRequest{Mechanism: "SCRAM-SHA-512"})
	c.SendRaw(brokertest.Frame([]byte("n,,n=user")))
	c.ExpectClosed()
	r.awaitClosed(1, "broker")
}
