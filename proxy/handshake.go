package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"syscall"
	"time"

	"kproxy/internal/relay"
	"kproxy/internal/wire"
)

// longestHandshake applies where limits.stall_timeout is longer.
const longestHandshake = 10 * time.Second

// arrival is a client that is ready to send requests.
type arrival struct {
	address netip.AddrPort
	stream  net.Conn
	// serverName is the host that it asked for, and subject the identity that it
	// proved. Either may be empty.
	serverName, subject string
}

// handshake takes what comes before a client's requests: a PROXY protocol header and TLS, where
// the listener has those. Even on error it returns an address.
func (p *Proxy) handshake(tcp *net.TCPConn) (a arrival, err error) {
	timeout := min(p.limits.StallTimeout, longestHandshake)
	ctx, cancel := context.WithTimeout(p.cut, timeout)
	defer cancel()
	// A peer that stays silent must not hold up a drain.
	defer context.AfterFunc(p.stopping, func() { time.AfterFunc(2*p.relays.DrainGrace, cancel) })()
	spare, step := context.AfterFunc(ctx, func() { _ = tcp.Close() }), "PROXY protocol header"
	if a.address, err = p.clientOf(tcp); err == nil {
		step, err = "TLS handshake", p.secure(tcp, &a)
	}
	switch {
	case spare():
		return a, err
	case p.stopping.Err() != nil:
		return a, errStopping
	default:
		return a, fmt.Errorf("%w: it left the %s unfinished for %v", relay.ErrStalled, step, timeout)
	}
}

func (p *Proxy) secure(tcp *net.TCPConn, a *arrival) error {
	store := p.credentials.Load()
	config := store.Server()
	if a.stream = tcp; config == nil {
		return nil
	}
	secured := tls.Server(tcp, config)
	switch err := secured.HandshakeContext(context.Background()); { // the caller bounds it
	case err == nil:
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET):
		return err // as a health check does
	default:
		return fmt.Errorf("%w: %w%s", errHandshake, err, whyNoHandshake(err))
	}
	state := secured.ConnectionState()
	subject, err := store.Subject(state)
	a.stream, a.serverName, a.subject = secured, state.ServerName, subject
	return err
}

func whyNoHandshake(err error) string {
	if refused, ok := errors.AsType[*tls.CertificateVerificationError](err); ok && len(refused.UnverifiedCertificates) > 0 {
		cert := refused.UnverifiedCertificates[0]
		return fmt.Sprintf("; the client shows %q from %q; see listen.tls.client_ca_file", cert.Subject, cert.Issuer)
	}
	record, ok := errors.AsType[tls.RecordHeaderError](err)
	if !ok || record.Conn == nil { // which is set if the very first bytes were not TLS
		return ""
	}
	if wire.IsHTTP(record.RecordHeader[:]) {
		return "; the peer speaks plain HTTP, and this port is Kafka over TLS"
	}
	return "; the peer speaks plain text, and this port wants TLS (security.protocol SSL or SASL_SSL)"
}
