package brokertest

import (
	"crypto/tls"
	"testing"
)

// StartTLS is Start with a TLS listener.
func StartTLS(tb testing.TB, release Release, config *tls.Config) *Broker {
	tb.Helper()
	return serve(tb, release, tls.NewListener(listen(tb, "127.0.0.1:0"), config))
}

// DialTLS is Dial over TLS. The handshake happens with the first request.
func DialTLS(tb testing.TB, address string, config *tls.Config) *Client {
	tb.Helper()
	c := Dial(tb, address)
	c.Conn = newConn(tls.Client(c.raw, config))
	return c
}

// PeerName returns the common name in the other end's certificate, if it has shown one.
func (c *Conn) PeerName() string {
	if secured, ok := c.raw.(*tls.Conn); ok && len(secured.ConnectionState().PeerCertificates) > 0 {
		return secured.ConnectionState().PeerCertificates[0].Subject.CommonName
	}
	return ""
}
