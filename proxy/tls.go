package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"

	"kproxy/internal/relay"
	"kproxy/internal/wire"
)

// longestHandshake applies where limits.stall_timeout is longer.
const longestHandshake = 10 * time.Second

// arrival is a client that is ready to send requests.
type arrival struct {
	stream net.Conn
	// serverName is the host that it asked for, and subject the identity that it
	// proved. Either may be empty.
	serverName, subject string
}

// handshake does nothing unless the listener has TLS.
func (p *Proxy) handshake(tcp *net.TCPConn) (arrival, error) {
	store := p.credentials.Load()
	config := store.Server()
	if config == nil {
		return arrival{stream: tcp}, nil
	}
	timeout := min(p.limits.StallTimeout, longestHandshake)
	ctx, cancel := context.WithTimeout(p.cut, timeout)
	defer cancel()
	secured := tls.Server(tcp, config)
	switch err := secured.HandshakeContext(ctx); {
	case err == nil:
	case p.cut.Err() != nil:
		return arrival{}, errStopping
	case ctx.Err() != nil:
		return arrival{}, fmt.Errorf("%w: it left the TLS handshake unfinished for %v", relay.ErrStalled, timeout)
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET):
		return arrival{}, err // as a health check does
	default:
		return arrival{}, fmt.Errorf("%w: %w%s", errHandshake, err, whyNoHandshake(err))
	}
	state := secured.ConnectionState()
	subject, err := store.Subject(state)
	return arrival{stream: secured, serverName: state.ServerName, subject: subject}, err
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
