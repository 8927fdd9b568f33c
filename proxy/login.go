package proxy

import (
	"bytes"

	"github.com/twmb/franz-go/pkg/kmsg"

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
		header := wire.Header{Key: kmsg.Key(req.Key()), Version: req.GetVersion(), ClientID: upstream.OwnClientID}
		request, err := wire.AppendRequest(nil, header, nil, req)
		if err != nil {
			return err
		}
		reply, err := c.roundTrip(exchange.Frame{Bytes: request}, pending{key: header.Key, cause: header})
		if err != nil {
			return err
		}
		defer reply.Lease.Release()
		resp.SetVersion(req.GetVersion())
		_, err = wire.DecodeReply(bytes.Clone(reply.Bytes), resp) // resp outlives the lease
		return err
	})
}
