package proxy

import (
	"crypto/tls"
	"net"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"kproxy/internal/metrics"
)

// socket is a connection that counts its bytes as they pass.
type socket struct {
	// conn is tcp, or TLS on the same socket.
	conn           net.Conn
	tcp            *tcpConn
	first          [1]byte
	peer           metrics.Peer
	metrics        *metrics.Metrics
	received, sent prometheus.Counter
}

func newSocket(conn net.Conn, tcp *net.TCPConn, m *metrics.Metrics, peer metrics.Peer) *socket {
	s := &socket{conn: conn, tcp: newTCPConn(tcp), peer: peer, metrics: m}
	if conn == tcp {
		s.conn = s.tcp
	}
	s.received, s.sent = m.NetworkBytes(peer)
	return s
}

// writeError says which peer a write failed on, since a goroutine reads from
// one and may write to both.
type writeError struct {
	peer metrics.Peer
	err  error
}

func (e *writeError) Error() string { return e.err.Error() }
func (e *writeError) Unwrap() error { return e.err }

func (s *socket) Read(p []byte) (int, error) {
	n, err := s.conn.Read(p)
	s.received.Add(float64(n))
	return n, err
}

func (s *socket) await() (*windowBuffer, int, error) {
	if s.encrypted() {
		return awaitByByte(s, &s.first)
	}
	buf, n, err := s.tcp.await()
	s.received.Add(float64(n))
	return buf, n, err
}

func (s *socket) Write(p []byte) (int, error) {
	start := time.Now()
	n, err := s.conn.Write(p)
	return n, s.wrote(int64(n), start, err)
}

// writePieces takes one system call for them all, unless they must be encrypted.
func (s *socket) writePieces(pieces net.Buffers) error {
	start, to := time.Now(), s.conn
	if !s.encrypted() {
		to = s.tcp.TCPConn
	}
	n, err := pieces.WriteTo(to)
	return s.wrote(n, start, err)
}

func (s *socket) wrote(n int64, start time.Time, err error) error {
	s.sent.Add(float64(n))
	if s.peer == metrics.Client {
		s.metrics.AddClientWriteWait(time.Since(start))
	}
	if err != nil {
		return &writeError{s.peer, err}
	}
	return nil
}

func (s *socket) encrypted() bool { return s.conn != s.tcp }

// Closing fails only on a connection that has ended already, which its reader
// finds out anyway.

// close never waits, as closing TLS may.
func (s *socket) close() { _ = s.tcp.Close() }

func (s *socket) closeRead() {
	if s.tcp.CloseRead() != nil {
		s.close()
	}
}

func (s *socket) closeWrite() {
	if secured, ok := s.conn.(*tls.Conn); ok {
		_ = secured.CloseWrite()
	}
	_ = s.tcp.CloseWrite()
}
