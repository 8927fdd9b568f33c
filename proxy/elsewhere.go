package proxy

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/exchange"
	"kproxy/internal/upstream"
)

// elsewherePatience leaves time to look for the coordinator again, which may have moved.
const elsewherePatience = 5 * time.Second

// sideConn is a client's connection to a second broker. It is kept, since a
// client that needs one may commit after every message.
type sideConn struct {
	address string
	conn    *upstream.Conn
}

func (s *sideConn) close() {
	if s.conn != nil {
		s.conn.Close()
	}
	*s = sideConn{}
}

func (c *conn) AskElsewhere(address string, req kmsg.Request, resp kmsg.Response) error {
	if c.draining.Load() {
		return exchange.ErrDraining
	}
	if err := c.awaitQueue(0); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.ctx, elsewherePatience)
	defer cancel()
	if c.side.address != address {
		c.side.close()
		conn, err := c.link.DialOther(ctx, address)
		if err != nil {
			return err
		}
		c.side = sideConn{address, conn}
	}
	err := c.side.conn.Ask(ctx, c.header.ClientID, req, resp)
	if err != nil {
		c.side.close()
	}
	return err
}
