package exchange

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// precedesLogin reports whether a broker takes an API from a client that has not logged in.
func precedesLogin(key kmsg.Key) bool {
	return key == kmsg.ApiVersions || key == kmsg.SASLHandshake || key == kmsg.SASLAuthenticate
}

// saslHandshake follows a login. After v1 the tokens travel in ordinary
// requests. After v0 they have no header, and nothing marks the last.
func (x *exchange) saslHandshake() error {
	req, resp := kmsg.NewPtrSASLHandshakeRequest(), kmsg.NewPtrSASLHandshakeResponse()
	in, err := x.read(req)
	if err != nil {
		return err
	}
	x.Clients.Login(x.who, req.Mechanism)
	if x.OwnLogin {
		in.Lease.Release()
		return x.refuseLogin()
	}
	x.loggedIn = true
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

// refuseLogin answers as a listener without SASL does. The broker would take
// the login for a renewal of kproxy's, by the wrong principal.
func (x *exchange) refuseLogin() error {
	x.log.Warn("a client tried a SASL login of its own, but upstream.sasl logs in for all; turn SASL off in that client", "client_id", x.header.ClientID)
	resp := kmsg.NewPtrSASLHandshakeResponse()
	resp.Version, resp.ErrorCode = x.header.Version, kerr.IllegalSaslState.Code
	return x.answer(resp, 0)
}
