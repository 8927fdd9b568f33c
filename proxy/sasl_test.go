package proxy_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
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

func TestKerberosTokensPassUntilARequestComes(t *testing.T) {
	t.Parallel()
	// The client's second token is empty, and its last gets no answer.
	dialogue := [][2]string{{"\x60 a ticket of some length", "\x60 mutual"}, {"", "\x05\x04 layers"}, {"\x05\x04 a chosen layer", ""}}
	r := start(t, proxy.Options{})
	r.broker.Handle(kmsg.SASLHandshake, func(req *brokertest.Request) {
		r.broker.Default(req)
		for _, turn := range dialogue {
			if got, _ := req.Conn.ReadFrame(); string(got) != string(brokertest.Frame([]byte(turn[0]))) {
				t.Errorf("the broker got the token %q", got)
			}
			if turn[1] != "" {
				req.ReplyRaw(brokertest.Frame([]byte(turn[1])))
			}
		}
	})
	c := r.dial()
	c.Do(&kmsg.SASLHandshakeRequest{Mechanism: "GSSAPI"})
	for _, turn := range dialogue {
		if c.SendRaw(brokertest.Frame([]byte(turn[0]))); turn[1] != "" {
			sameBytes(t, "token", c.ReceiveRaw(), brokertest.Frame([]byte(turn[1])))
		}
	}
	if c.Do(brokertest.Empty(kmsg.Metadata, 0)).(*kmsg.MetadataResponse).Brokers[0].Port == r.broker.Port() {
		t.Error("after the login, replies are not rewritten")
	}
}

func TestAnOversizedTokenIsRefusedByItsSize(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{})
	c := r.dial()
	c.Do(&kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"})
	c.SendRaw(brokertest.Frame(make([]byte, 9<<16))[:proxy.WindowBytes])
	c.ExpectClosed()
	r.awaitLog("a SASL token has 589824 bytes")
}

func TestALargeRequestIsNotReadUntilTheBrokerServesItsConnection(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{})
	large := brokertest.Produce(9, make([]byte, 8<<20))
	c := r.dial()
	c.Do(large)
	c.Do(large)
	equal(t, "questions to a broker that serves", r.checks(kmsg.Produce), 1)

	r.broker.Handle(kmsg.Metadata, func(req *brokertest.Request) { req.Conn.Close() }) // as one does before a login
	before := r.metric("network_bytes_total", "peer=client", "flow=received")
	stranger := r.dial()
	_ = stranger.Write(stranger.Encode(large)) // it may be cut off
	stranger.ExpectClosed()
	r.awaitLog("level=WARN", "Produce v9", "may want a login")
	if read := r.metric("network_bytes_total", "peer=client", "flow=received") - before; read > 512<<10 {
		t.Errorf("kproxy read %d bytes from a stranger", read)
	}
}

func TestNoCodecRunsForAConnectionThatTheBrokerDoesNotServe(t *testing.T) {
	t.Parallel()
	for version, o := range map[int16]proxy.Options{2: {}, 9: producing(to(codec.Zstd))} {
		r := start(t, o)
		r.broker.Handle(kmsg.Metadata, func(req *brokertest.Request) { req.Conn.Close() })
		c := r.dial()
		c.Send(brokertest.Produce(version, textFor(version, codec.Gzip)))
		c.ExpectClosed()
		equal(t, "bytes through codecs", r.metric("codec_raw_bytes_total"), 0)
	}
}

func TestKproxysOwnRequestDoesNotOvertakeATokenThatGetsNoAnswer(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{})
	last, got := brokertest.Frame([]byte("\x05\x04 a chosen layer")), make(chan []byte, 1)
	r.broker.Handle(kmsg.SASLHandshake, func(req *brokertest.Request) {
		r.broker.Default(req)
		frame, _ := req.Conn.ReadFrame() // an error shows as no frame
		got <- frame
	})
	r.broker.WantLogin()
	c := r.dial()
	c.Do(&kmsg.SASLHandshakeRequest{Mechanism: "GSSAPI"})
	c.SendRaw(append(last, c.Encode(brokertest.Empty(kmsg.Metadata, 0))...))
	sameBytes(t, "the frame after the handshake", <-got, last)
}
