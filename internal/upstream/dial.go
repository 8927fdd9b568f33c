// Package upstream opens connections to brokers: TCP, TLS and kproxy's own
// login. It also knows which API versions the connected brokers serve.
package upstream

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"kproxy/internal/credentials"
	"kproxy/internal/metrics"
)

const (
	dialTimeout      = 5 * time.Second
	handshakeTimeout = 10 * time.Second
)

// The steps at which opening a connection can fail.
var (
	ErrUnreachable = errors.New("cannot reach the broker")
	ErrTLS         = errors.New("TLS with the broker failed")
	ErrLogin       = errors.New("kproxy's own login failed")
)

// The reasons in upstream_errors_total.
const (
	ReasonDial       = "dial"
	ReasonTLS        = "tls"
	ReasonLogin      = "login"
	ReasonProbe      = "probe"
	ReasonDisconnect = "disconnect"
	ReasonProtocol   = "protocol"
)

// Dialer is safe for concurrent use.
type Dialer struct {
	log         *slog.Logger
	metrics     *metrics.Metrics
	credentials func() *credentials.Store
	lost        chan struct{}
	turn        atomic.Uint32

	mu        sync.Mutex
	clusterID string
	brokers   map[string]*broker // by IP address and port, since one name may stand for many
	down      map[string]bool    // by the address dialled
}

// NewDialer returns a Dialer that calls current for each connection.
func NewDialer(log *slog.Logger, m *metrics.Metrics, current func() *credentials.Store, clusterID string) *Dialer {
	for _, reason := range []string{ReasonDial, ReasonTLS, ReasonLogin, ReasonProbe, ReasonDisconnect, ReasonProtocol} {
		m.AddUpstreamErrors(reason, 0)
	}
	return &Dialer{
		log: log, metrics: m, credentials: current, clusterID: clusterID,
		lost: make(chan struct{}, 1), brokers: map[string]*broker{}, down: map[string]bool{},
	}
}

// Lost hints that a client's broker could not be reached, and may have moved.
func (d *Dialer) Lost() <-chan struct{} { return d.lost }

// ReportLost sends that hint.
func (d *Dialer) ReportLost() {
	select {
	case d.lost <- struct{}{}:
	default:
	}
}

// Dial returns a connection to one of targets that is ready for requests. It
// takes them in turn, and those that were down last. subject is the identity of
// the client that it is for, if clients have their own.
func (d *Dialer) Dial(ctx context.Context, targets []string, subject string) (conn *Conn, err error) {
	var up, down []string
	first := int(d.turn.Add(1) % uint32(len(targets)))
	d.mu.Lock()
	for i := range targets {
		if target := targets[(first+i)%len(targets)]; d.down[target] {
			down = append(down, target)
		} else {
			up = append(up, target)
		}
	}
	d.mu.Unlock()
	for _, target := range append(up, down...) {
		conn, failure := d.dialOne(ctx, target, subject)
		if failure == nil {
			return conn, nil
		}
		// That another broker is down must not hide why this one refused.
		if err == nil || errors.Is(err, ErrUnreachable) {
			err = failure
		}
	}
	return nil, err
}

func (d *Dialer) dialOne(ctx context.Context, target, subject string) (*Conn, error) {
	host, _, _ := net.SplitHostPort(target) // dialling finds fault with it
	conn, err := d.open(ctx, target, host, subject)
	if err != nil {
		return nil, err
	}
	if err := conn.logIn(ctx); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// open connects to address, which must prove to be host.
func (d *Dialer) open(ctx context.Context, address, host, subject string) (*Conn, error) {
	config, err := d.credentials().Client(host, subject)
	if err != nil {
		return nil, err
	}
	tcp, err := d.dialTCP(ctx, address)
	if err != nil {
		return nil, err
	}
	conn := &Conn{Stream: tcp, TCP: tcp, dialer: d, host: host, subject: subject}
	if config == nil {
		return conn, nil
	}
	secured := tls.Client(tcp, config)
	limited, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	if err := secured.HandshakeContext(limited); err != nil {
		conn.Close()
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		d.metrics.AddUpstreamErrors(ReasonTLS, 1)
		return nil, fmt.Errorf("%w: %s: %w%s", ErrTLS, address, err, likelyCause(err))
	}
	conn.Stream = secured
	return conn, nil
}

func likelyCause(handshake error) string {
	if _, ok := errors.AsType[*tls.CertificateVerificationError](handshake); ok {
		return "; see upstream.tls.ca_file and upstream.tls.server_name"
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](handshake); ok || errors.Is(handshake, io.EOF) || errors.Is(handshake, syscall.ECONNRESET) {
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

// dialTCP logs an outage once when it begins, and once when it ends.
func (d *Dialer) dialTCP(ctx context.Context, address string) (*net.TCPConn, error) {
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", address)
	if err != nil && ctx.Err() != nil {
		return nil, ctx.Err()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	wasDown := d.down[address]
	if err != nil {
		d.metrics.AddUpstreamErrors(ReasonDial, 1)
		if d.down[address] = true; !wasDown {
			d.log.Warn("cannot reach the broker; kproxy will keep trying", "broker", address, "error", err)
		}
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	if delete(d.down, address); wasDown {
		d.log.Info("the broker is reachable", "broker", address)
	}
	return conn.(*net.TCPConn), nil
}
