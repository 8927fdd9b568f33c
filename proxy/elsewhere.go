package proxy

import (
	"net"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/exchange"
)

// sideConn is a client's connection to a second broker. It is kept, since a
// client that needs one may commit after every message.
type sideConn struct {
	address string
	conn    net.Conn
}

func (s *sideConn) close() {
	if s.conn != nil {
		_ = s.conn.Close()
	}
	*s = sideConn{}
}

func (c *conn) AskElsewhere(address string, req kmsg.Request, resp kmsg.Response) error {
	if c.draining {
		return exchange.ErrDraining
	}
	if err := c.awaitQueue(0); err != nil {
		return err
	}
	if c.side.address != address {
		c.side.close()
		conn, err := c.proxy.upstreams.dial(c.ctx, address)
		if err != nil {
			return err
		}
		c.side = sideConn{address, conn}
	}
	err := ask(c.ctx, c.side.conn, c.header.ClientID, req, resp)
	if err != nil {
		c.side.close()
	}
	return err
}
