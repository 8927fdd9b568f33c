//go:build !linux

package proxy

import "net"

type tcpConn struct {
	*net.TCPConn
	first [1]byte
}

func newTCPConn(conn *net.TCPConn) *tcpConn { return &tcpConn{TCPConn: conn} }

func (c *tcpConn) await() (*windowBuffer, int, error) { return awaitByByte(c, &c.first) }

// unread cannot ask the kernel here. A drain then treats what that holds as
// having come too late, which is safe.
func (c *tcpConn) unread() int { return 0 }
