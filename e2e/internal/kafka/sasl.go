package kafka

import (
	"encoding/binary"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// The users of a Secure cluster. Each one's password is its name.
const (
	// Admin may do everything.
	Admin = "admin"
	// Guest may do only what an ACL allows.
	Guest = "guest"
)

// saslPortOffset puts the SASL listeners in the upper half of a cluster's ports.
const saslPortOffset = 7

var secureSettings = map[string]string{
	"authorizer.class.name":       "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
	"super.users":                 "User:ANONYMOUS;User:" + Admin,
	"delegation.token.secret.key": "only for tests",
	"sasl.enabled.mechanisms":     "PLAIN",
	"listener.name.sasl_plaintext.plain.sasl.jaas.config": fmt.Sprintf(
		"org.apache.kafka.common.security.plain.PlainLoginModule required user_%[1]s=%[1]q user_%[2]s=%[2]q;", Admin, Guest),
}

// Login logs in with PLAIN, after a SaslHandshake of the given version.
func (c *Conn) Login(handshake int16, user string) {
	c.t.Helper()
	hello := &kmsg.SASLHandshakeRequest{Version: handshake, Mechanism: "PLAIN"}
	MustSucceed(c.t, "SASL handshake", Do[*kmsg.SASLHandshakeResponse](c, hello).ErrorCode)
	token := []byte("\x00" + user + "\x00" + user)
	if handshake > 0 {
		MustSucceed(c.t, "log in", Do[*kmsg.SASLAuthenticateResponse](c, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: token}).ErrorCode)
		return
	}
	c.check(c.write(append(binary.BigEndian.AppendUint32(nil, uint32(len(token))), token...)))
	_, err := c.readFrame()
	c.check(err)
}
