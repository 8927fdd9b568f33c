package exchange

import (
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/compat"
	"kproxy/internal/relay"
	"kproxy/internal/upstream"
	"kproxy/internal/wire"
)

// login is how far a client's own SASL login has come.
type login struct {
	// begun is set by a handshake, whatever comes of it.
	begun bool
	// tokens is how many are still to come with no header, or untilRequest.
	tokens int
}

// untilRequest is for GSSAPI, whose tokens vary in number, and whose last gets no answer.
const untilRequest = -1

// precedesLogin reports whether a broker takes an API from a client that has not logged in.
func precedesLogin(key kmsg.Key) bool {
	return key == kmsg.ApiVersions || key == kmsg.SASLHandshake || key == kmsg.SASLAuthenticate
}

// awaitLogin returns once the broker is known to serve this connection, and to be of
// the right cluster. That comes before kproxy spends memory or a codec on it, too.
func (x *exchange) awaitLogin() error {
	c := x.client
	if err := x.renewLogin(); err != nil || c.broker.Checked() || precedesLogin(x.header.Key) {
		return err
	}
	var told compat.Versions
	if versions := c.told.Load(); versions != nil {
		told = *versions
	}
	if err := c.broker.Check(c.conn.Context(), x.askOwn, told, c.login.begun); err != nil {
		return fmt.Errorf("before %s v%d: %w", x.header.Key.Name(), x.header.Version, err)
	}
	return nil
}

// renewLogin repeats kproxy's own login, if one is due.
func (x *exchange) renewLogin() error {
	if !x.client.broker.LoginDue() {
		return nil
	}
	return x.client.broker.RenewLogin(x.client.conn.Context(), x.askOwn)
}

func (x *exchange) askOwn(req kmsg.Request, resp kmsg.Response) error {
	return x.askAs(upstream.OwnClientID, req, decodeInto(resp, req.GetVersion()))
}

// saslHandshake follows a login. After v1 the tokens travel in ordinary
// requests. After v0 they have no header, and nothing marks the last.
func (x *exchange) saslHandshake(f *relay.Frame) error {
	c, req := x.client, kmsg.NewPtrSASLHandshakeRequest()
	if _, err := x.holdRequest(f, req); err != nil {
		return err
	}
	x.shared.Clients.Login(x.who, req.Mechanism)
	if x.shared.OwnLogin {
		return x.refuseLogin()
	}
	if c.login.begun = true; req.Version != 0 {
		return x.forward(f, nil, relay.Pass)
	}
	x.count()
	return x.ask(req, func(f *relay.Frame) error {
		resp := kmsg.NewPtrSASLHandshakeResponse()
		if _, err := holdReply(f, resp, 0); err != nil {
			return err
		}
		switch {
		case resp.ErrorCode != 0:
		case req.Mechanism == "PLAIN", req.Mechanism == "OAUTHBEARER":
			c.login.tokens = 1
		case strings.HasPrefix(req.Mechanism, "SCRAM-"):
			c.login.tokens = 2
		default:
			c.login.tokens = untilRequest
			c.conn.AllowUnasked(true)
		}
		return f.Pass(nil)
	})
}

// isToken reports whether f is a token with no header.
func (c *Client) isToken(f *relay.Frame) bool {
	if c.login.tokens == untilRequest && wire.MayBeRequest(f.Head()) {
		c.login.tokens = 0
		c.conn.AllowUnasked(false)
	}
	return c.login.tokens != 0
}

func (c *Client) saslToken(f *relay.Frame) error {
	if size := f.Size - wire.SizeLen; size > maxBeforeLogin {
		return fmt.Errorf("%w: a SASL token has %d bytes, where the limit before a login is %d", wire.ErrMalformed, size, maxBeforeLogin)
	}
	if c.login.tokens == untilRequest {
		return c.conn.Forward(f, nil, nil)
	}
	c.login.tokens--
	f.Header = wire.Header{Key: kmsg.SASLAuthenticate, Headerless: true}
	return c.conn.Forward(f, nil, relay.Pass)
}

// refuseLogin answers as a listener without SASL does. The broker would take
// the login for a renewal of kproxy's, by the wrong principal.
func (x *exchange) refuseLogin() error {
	x.client.log.Warn("a client tried a SASL login of its own, but upstream.sasl logs in for all; turn SASL off in that client", "client_id", x.header.ClientID)
	resp := kmsg.NewPtrSASLHandshakeResponse()
	resp.Version, resp.ErrorCode = x.header.Version, kerr.IllegalSaslState.Code
	return x.answer(resp)
}
