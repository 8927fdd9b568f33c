//go:build !linux

package sock

import "net"

type tcpConn struct {
	*net.TCPConn
	first [1]byte
}

func newTCPConn(conn *net.TCPConn) *tcpConn { return &tcpConn{TCPConn: conn} }

func (c *tcpConn) await() (*[]byte, int, error) { return awaitByByte(c, &c.first) }

// The kernel is not asked here. These are the answers that lose nothing: a drain
// treats what it holds as having come too late.

func (c *tcpConn) unread() int     { return 0 }
func (c *tcpConn) unsent() int     { return 0 }
func (c *tcpConn) gather(int) bool { return true }
func (c *tcpConn) hungUp() bool    { return false }
func (c *tcpConn) acknowledge()    {}
