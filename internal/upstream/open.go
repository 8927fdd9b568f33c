package upstream

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"
)

// A broker that hangs up on a new connection gets these tries, over 1.5 s. It may
// be at its connection limit, and one of kproxy's own checks may be why.
const tries, firstPause = 6, 50 * time.Millisecond

// open returns a connection that is checked, of whichever cluster, or else one
// that nothing has been sent on, for a client to log in.
func (d *Dialer) open(ctx context.Context, to destination) (conn *Conn, err error) {
	defer d.awaitFirstContact(ctx, to.address)()
	guess := d.endpoint(to.address).manner
	for try := range tries {
		if conn, err = d.connect(ctx, to); err == nil {
			if guess == wantsLogin {
				conn.Versions = d.endpoint(to.address).versions
				return conn, nil
			}
			if err = conn.within(ctx, func() error { return conn.greet(ctx, guess) }); err == nil {
				d.noteChecked(conn, false)
				return conn, nil
			}
			conn.Close()
			if guess = nextGuess(guess, conn, err); guess == wantsLogin {
				d.noteWantsLogin(conn)
			}
		}
		if !hungUp(err) || try == tries-1 || !sleep(ctx, firstPause<<try) {
			break
		}
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return nil, d.noteFailure(to.address, err)
}

// nextGuess says how to greet a broker after err has ended a connection to it.
func nextGuess(last manner, conn *Conn, err error) manner {
	switch {
	case errors.Is(err, ErrWantsLogin) && conn.dialer.credentials().Options().SASL == nil:
		return wantsLogin
	case len(conn.Versions) > 0:
		return listsVersions
	case last == predatesVersions:
		return unknown
	default:
		return predatesVersions
	}
}

// connect does TCP and TLS.
func (d *Dialer) connect(ctx context.Context, to destination) (*Conn, error) {
	host, _, _ := net.SplitHostPort(to.target) // dialling finds fault with it
	config, err := d.credentials().Client(host, to.subject)
	if err != nil {
		return nil, err
	}
	conn, err := d.connectTCP(ctx, to)
	if err != nil {
		return nil, err
	}
	if conn.host = host; config == nil {
		return conn, nil
	}
	if config.GetClientCertificate != nil {
		shown, _ := config.GetClientCertificate(nil) // it only returns what it has
		conn.peer.certificate = string(shown.Leaf.RawSubject)
	}
	secured := tls.Client(conn.TCP, config)
	if err := secured.HandshakeContext(ctx); err != nil {
		conn.Close()
		return nil, fmt.Errorf("%w: %s: %w%s", ErrTLS, to.target, err, likelyCause(err))
	}
	conn.Stream = secured
	return conn, nil
}

func (d *Dialer) connectTCP(ctx context.Context, to destination) (*Conn, error) {
	raw, err := (&net.Dialer{Timeout: d.network.Dial}).DialContext(ctx, "tcp", to.address)
	if err != nil {
		return nil, fmt.Errorf("%w: %w: %w", ErrUnreachable, errDial, err)
	}
	d.update(to.address, func(e *endpoint) { e.down = false })
	return &Conn{Stream: raw, TCP: raw.(*net.TCPConn), Address: to.address, dialer: d, peer: Peer{destination: to}}, nil
}

func likelyCause(handshake error) string {
	if _, ok := errors.AsType[*tls.CertificateVerificationError](handshake); ok {
		return "; see upstream.tls.ca_file and upstream.tls.server_name"
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](handshake); ok || hungUp(handshake) {
		return "; its listener may be plain"
	}
	return ""
}

// IsAlert reports whether err is the peer's own TLS alert. Under TLS 1.3 that is
// how a refused certificate shows, after a handshake that seemed to succeed.
func IsAlert(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "remote error"
}

func hungUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// sleep reports whether ctx has lasted.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
