package proxy_test

import (
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/brokertest"
	"kproxy/internal/certtest"
	"kproxy/proxy"
)

// loginRig is a proxy that logs in with PLAIN, at a broker that takes any
// password that begins with "right".
type loginRig struct {
	*rig
	passwordFile string
}

func startLoggingIn(t *testing.T, password string, lifetimeMillis int64) loginRig {
	t.Helper()
	broker := brokertest.Start(t, brokertest.Kafka4())
	var loggedIn sync.Map
	broker.Handle(kmsg.SASLAuthenticate, func(req *brokertest.Request) {
		resp := &kmsg.SASLAuthenticateResponse{SessionLifetimeMillis: lifetimeMillis}
		if strings.HasPrefix(token(req), "\x00app\x00right") {
			loggedIn.Store(req.Conn, true)
		} else {
			resp.ErrorCode = kerr.SaslAuthenticationFailed.Code
		}
		req.Reply(resp)
	})
	for _, key := range []kmsg.Key{kmsg.Metadata, kmsg.Heartbeat, kmsg.Produce} {
		broker.Handle(key, func(req *brokertest.Request) {
			if _, ok := loggedIn.Load(req.Conn); !ok {
				t.Errorf("%s came before a login", key.Name())
			}
			broker.Default(req)
		})
	}
	r := loginRig{passwordFile: filepath.Join(t.TempDir(), "password")}
	certtest.WriteFile(t, r.passwordFile, []byte(password))
	r.rig = startProxy(t, proxy.Options{
		Bootstrap: []string{broker.Addr()},
		Security:  proxy.Security{SASL: &proxy.SASL{Mechanism: "PLAIN", Username: "app", PasswordFile: r.passwordFile}},
	})
	r.broker = broker
	return r
}

func token(req *brokertest.Request) string {
	return string(req.Body.(*kmsg.SASLAuthenticateRequest).SASLAuthBytes)
}

// logins returns the tokens that came on the connection of the latest request of an API.
func (r loginRig) logins(key kmsg.Key) (tokens []string) {
	conn := r.broker.Last(r.T, key).Conn
	for _, req := range r.broker.OwnRequests(kmsg.SASLAuthenticate) {
		if req.Conn == conn {
			tokens = append(tokens, token(req))
		}
	}
	return tokens
}

func TestKproxyLogsInForItsClientsAndForItself(t *testing.T) {
	t.Parallel()
	r := startLoggingIn(t, "right\r\n", 0)
	r.awaitLog("routing to a broker")
	c := r.dial()
	equal(t, "error", produce(c, brokertest.Produce(0, textFor(0, codec.None)))[0].ErrorCode, 0)
	equal(t, "logins", strings.Join(r.logins(kmsg.Produce), " "), "\x00app\x00right")

	own := c.Do(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"}).(*kmsg.SASLHandshakeResponse)
	equal(t, "error for a client's own login", own.ErrorCode, kerr.IllegalSaslState.Code)
	equal(t, "handshakes forwarded", len(r.broker.Requests(kmsg.SASLHandshake)), 0)
}

func TestAWrongPasswordFileIsNamedAndCanBeMended(t *testing.T) {
	t.Parallel()
	r := startLoggingIn(t, "hunter2", 0)
	expectRefused(t, r.dial())
	r.awaitLog("level=ERROR", "reason=broker_login", "SASL_AUTHENTICATION_FAILED", "password_file")
	equal(t, "log lines with the password", r.log.count("hunter2"), 0)

	certtest.WriteFile(t, r.passwordFile, []byte("right"))
	r.awaitLog("reloaded a credential")
	r.dial().Do(ping())
}

func TestALoginIsRenewedBetweenRequestsWithTheCurrentPassword(t *testing.T) {
	t.Parallel()
	r := startLoggingIn(t, "right", 1000)
	c := r.dial()
	c.Do(ping())
	certtest.WriteFile(t, r.passwordFile, []byte("right again"))
	brokertest.Eventually(t, "the login is renewed", func() bool {
		c.Send(ping(), ping())
		c.Receive()
		c.Receive()
		tokens := r.logins(kmsg.Heartbeat)
		return tokens[len(tokens)-1] == "\x00app\x00right again"
	})
}

func TestALoginIsRenewedForWritesDuringADrain(t *testing.T) {
	t.Parallel()
	r := startLoggingIn(t, "right", 1000)
	c := r.dial()
	c.Do(ping())
	done := r.shutDown(t.Context())
	c.ExpectClosed()
	sent, before := 0, len(r.logins(kmsg.Heartbeat))
	brokertest.Eventually(t, "the login is renewed", func() bool {
		c.Send(brokertest.OneWay(9, text(codec.None, 0, 1)))
		sent++
		return len(r.logins(kmsg.Heartbeat)) > before
	})
	c.Close()
	equal(t, "Shutdown", <-done, nil)
	equal(t, "writes forwarded", len(r.broker.Requests(kmsg.Produce)), sent)
}
