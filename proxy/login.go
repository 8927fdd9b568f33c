package proxy

import (
	"bytes"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/compat"
	"kproxy/internal/exchange"
	"kproxy/internal/upstream"
	"kproxy/internal/wire"
)

// renewLogin repeats kproxy's own login, if one is due, between two of the
// client's requests. It does so while draining too, for the writes with acks=0.
func (c *conn) renewLogin() error {
	if !c.link.LoginDue() {
		return nil
	}
	return c.link.RenewLogin(c.ctx, func(req kmsg.Request, resp kmsg.Response) error {
		return c.askOwn(wire.Header{Key: kmsg.Key(req.Key()), Version: req.GetVersion()}, req, resp)
	})
}

// Admit checks a broker that could not be checked before the client's login.
func (c *conn) Admit(told compat.Versions, loggedIn bool) error {
	return c.link.Check(c.ctx, func(req kmsg.Request, resp kmsg.Response) error { return c.askOwn(c.header, req, resp) }, told, loggedIn)
}

// askOwn is an exclusive round trip under kproxy's name. The log names cause if it fails.
func (c *conn) askOwn(cause wire.Header, req kmsg.Request, resp kmsg.Response) error {
	request, err := wire.AppendRequest(nil, wire.Header{CorrelationID: cause.CorrelationID, ClientID: upstream.OwnClientID}, nil, req)
	if err != nil {
		return err
	}
	reply, err := c.roundTrip(exchange.Frame{Bytes: request}, pending{key: kmsg.Key(req.Key()), cause: cause})
	if err != nil {
		return err
	}
	defer reply.Lease.Release()
	resp.SetVersion(req.GetVersion())
	if _, err := wire.DecodeReply(bytes.Clone(reply.Bytes), resp); err != nil { // resp outlives the lease
		return fmt.Errorf("%w: %w", exchange.ErrBadReply, err)
	}
	return nil
}
