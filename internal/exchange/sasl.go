package exchange

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// saslHandshake follows a login. After v1 the tokens travel in ordinary
// requests. After v0 they have no header, and nothing marks the last.
func (x *exchange) saslHandshake() error {
	req, resp := kmsg.NewPtrSASLHandshakeRequest(), kmsg.NewPtrSASLHandshakeResponse()
	in, err := x.read(req)
	if err != nil {
		return err
	}
	x.loggedIn = true
	x.Clients.Login(x.who, req.Mechanism)
	if req.Version != 0 {
		return x.counted().Send(in.Frame, nil)
	}
	in.Lease.Release()
	reply, err := x.do(req, resp)
	if err != nil {
		return err
	}
	if err := x.counted().Answer(reply.Frame); err != nil || resp.ErrorCode != 0 {
		return err
	}
	var tokens int
	switch {
	case req.Mechanism == "PLAIN", req.Mechanism == "OAUTHBEARER":
		tokens = 1
	case strings.HasPrefix(req.Mechanism, "SCRAM-"):
		tokens = 2
	default: // GSSAPI's vary in number, and its last gets no answer
		return x.relay.StreamTokensUntilRequest()
	}
	for range tokens {
		if err := x.relay.StreamToken(); err != nil {
			return err
		}
	}
	return nil
}
