package kafka

import (
	"context"
	"crypto/tls"
	"net/netip"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/suite"
)

// DialTLS is Dial over TLS.
func DialTLS(t testing.TB, addr netip.AddrPort, config *tls.Config) *Conn {
	t.Helper()
	c, err := dialTLS(addr, config)
	if err != nil {
		t.Fatal(err)
	}
	c.t = t
	t.Cleanup(c.Close)
	return c
}

// ProbeTLS returns nil if a new connection gets an answer to ApiVersions. A
// handshake proves too little: TLS 1.3 ends it before the client is judged.
func ProbeTLS(addr netip.AddrPort, config *tls.Config) error {
	c, err := dialTLS(addr, config)
	if err != nil {
		return err
	}
	defer c.Close()
	_ = c.send(kmsg.NewPtrApiVersionsRequest()) // The read fails too, and with the peer's alert.
	_, err = c.readFrame()
	return err
}

func dialTLS(addr netip.AddrPort, config *tls.Config) (*Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), suite.Patience)
	defer cancel()
	conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", addr.String())
	if err != nil {
		return nil, err
	}
	return &Conn{tcp: conn.(*tls.Conn)}, nil
}
