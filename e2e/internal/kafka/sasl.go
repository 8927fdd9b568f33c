package kafka

import (
	"encoding/binary"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// The users of a Secure cluster.
const (
	// Admin may do everything.
	Admin = "admin"
	// Guest may do only what an ACL allows.
	Guest = "guest"
	// Password is that of both.
	Password = "correct-horse-battery"
)

// Mechanism is a way to log in.
type Mechanism string

// The mechanisms of every SASL listener. Only Admin has SCRAM credentials.
const (
	Plain    Mechanism = "PLAIN"
	Scram256 Mechanism = "SCRAM-SHA-256"
	Scram512 Mechanism = "SCRAM-SHA-512"
	// OAuth takes Kafka's unsecured JWT, in which the user is the subject.
	OAuth Mechanism = "OAUTHBEARER"
)

var secureSettings = map[string]string{
	"authorizer.class.name":       "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
	"super.users":                 "User:ANONYMOUS;User:" + Admin,
	"delegation.token.secret.key": "only for tests",
	"sasl.enabled.mechanisms":     fmt.Sprintf("%s,%s,%s,%s", Plain, Scram256, Scram512, OAuth),
	"ssl.principal.mapping.rules": "RULE:^CN=(.*)$/$1/",
}

var loginModules = map[Mechanism]string{
	Plain:    fmt.Sprintf("plain.PlainLoginModule required user_%s=%[3]q user_%[2]s=%[3]q", Admin, Guest, Password),
	Scram256: "scram.ScramLoginModule required",
	Scram512: "scram.ScramLoginModule required",
	OAuth:    `oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker"`,
}

// scramArguments have StorageTool store Admin's credentials.
var scramArguments = []string{
	"--add-scram", fmt.Sprintf("%s=[name=%s,password=%s]", Scram256, Admin, Password),
	"--add-scram", fmt.Sprintf("%s=[name=%s,password=%s]", Scram512, Admin, Password),
}

// Login logs in with PLAIN, after a SaslHandshake of the given version.
func (c *Conn) Login(handshake int16, user string) {
	c.t.Helper()
	_, err := c.TryLogin(handshake, Plain, user, Password)
	c.check(err)
}

// TryLogin logs in with PLAIN or SCRAM, and returns the tokens that both sides sent.
func (c *Conn) TryLogin(handshake int16, mechanism Mechanism, user, password string) (tokens [][]byte, err error) {
	c.t.Helper()
	hello := Do[*kmsg.SASLHandshakeResponse](c, &kmsg.SASLHandshakeRequest{Version: handshake, Mechanism: string(mechanism)})
	if err := kerr.ErrorForCode(hello.ErrorCode); err != nil {
		return nil, err
	}
	session, token, err := map[Mechanism]sasl.Mechanism{
		Plain:    plain.Auth{User: user, Pass: password}.AsMechanism(),
		Scram256: scram.Auth{User: user, Pass: password}.AsSha256Mechanism(),
		Scram512: scram.Auth{User: user, Pass: password}.AsSha512Mechanism(),
	}[mechanism].Authenticate(c.t.Context(), "")
	for done := false; !done && err == nil; {
		var answer []byte
		answer, err = c.exchangeToken(handshake, token)
		tokens = append(tokens, token, answer)
		if err == nil {
			done, token, err = session.Challenge(answer)
		}
	}
	return tokens, err
}

func (c *Conn) exchangeToken(handshake int16, token []byte) ([]byte, error) {
	c.t.Helper()
	if handshake > 0 {
		resp := Do[*kmsg.SASLAuthenticateResponse](c, &kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: token})
		return resp.SASLAuthBytes, kerr.ErrorForCode(resp.ErrorCode)
	}
	if err := c.write(append(binary.BigEndian.AppendUint32(nil, uint32(len(token))), token...)); err != nil {
		return nil, err
	}
	return c.readFrame()
}
