// Package upstream opens connections to brokers: TCP, TLS, kproxy's own login,
// and a check of what the broker serves and which cluster it is of.
//
// Each connection is checked by itself, so no client depends on what another
// has found. What is remembered of an address only decides the order in which
// brokers are tried, and in which questions are put.
package upstream

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"kproxy/internal/credentials"
	"kproxy/internal/metrics"
)

// The steps at which opening a connection can fail.
var (
	ErrUnreachable = errors.New("cannot reach the broker")
	ErrTLS         = errors.New("TLS with the broker failed")
	ErrLogin       = errors.New("kproxy's own login failed")
	ErrProtocol    = errors.New("cannot read what the broker answers")
	// ErrWantsLogin marks a broker that lists its versions, and hangs up on the next request.
	ErrWantsLogin = errors.New("the broker hung up on a request for Metadata")

	// errDial comes with ErrUnreachable, which also covers a broker that hangs up on
	// every connection, or is of another cluster.
	errDial = errors.New("no connection")
)

// The reasons in upstream_errors_total.
const (
	ReasonDial       = "dial"
	ReasonTLS        = "tls"
	ReasonLogin      = "login"
	ReasonProbe      = "probe"
	ReasonDisconnect = "disconnect"
	ReasonProtocol   = "protocol"
	ReasonSilent     = "silent"
	ReasonClusterID  = "cluster_id"
)

// Options configure a Dialer.
type Options struct {
	Bootstrap []string
	// ClusterID defaults to the first that is learnt.
	ClusterID string
	// Credentials is called for each connection.
	Credentials func() *credentials.Store
	Log         *slog.Logger
	Metrics     *metrics.Metrics
	Network     Network
}

// Network is what tests replace.
type Network struct {
	Lookup func(ctx context.Context, host string) ([]string, error)
	// Dial bounds looking a name up, and connecting.
	Dial time.Duration
	// HeadStart is how long one broker is waited for before the next is tried too.
	HeadStart time.Duration
	// Precedence is how long a bootstrap broker has to name the cluster, before
	// one that is later in the list may.
	Precedence time.Duration
	// A broker that leaves a check unanswered for Silence is silent. Those of the
	// bootstrap list are checked every Period.
	Silence, Period time.Duration
}

// DefaultNetwork finds a bootstrap broker silent within 13 s.
func DefaultNetwork() Network {
	return Network{
		Lookup: net.DefaultResolver.LookupHost,
		Dial:   5 * time.Second, HeadStart: time.Second, Precedence: 3 * time.Second, Silence: 8 * time.Second, Period: 5 * time.Second,
	}
}

// Dialer is safe for concurrent use.
type Dialer struct {
	log         *slog.Logger
	metrics     *metrics.Metrics
	credentials func() *credentials.Store
	network     Network
	bootstrap   []string
	lost        chan struct{}
	turn        atomic.Uint32
	// clusterID is set once.
	clusterID atomic.Pointer[string]

	mu        sync.Mutex
	targets   map[string]target   // by the host and port that are dialled
	endpoints map[string]endpoint // by IP address and port, since one name may stand for many
}

// NewDialer returns a Dialer, whose Watch the caller runs.
func NewDialer(o Options) *Dialer {
	for _, reason := range []string{ReasonDial, ReasonTLS, ReasonLogin, ReasonProbe, ReasonDisconnect, ReasonProtocol, ReasonSilent, ReasonClusterID} {
		o.Metrics.AddUpstreamErrors(reason, 0)
	}
	d := &Dialer{
		log: o.Log, metrics: o.Metrics, credentials: o.Credentials, network: o.Network, bootstrap: slices.Clone(o.Bootstrap),
		lost: make(chan struct{}, 1), targets: map[string]target{}, endpoints: map[string]endpoint{},
	}
	if o.ClusterID != "" {
		d.clusterID.Store(&o.ClusterID)
	}
	return d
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

// Dial returns a connection to one of targets, which it takes in turn. subject
// is the identity of the client that it is for, if clients have their own.
//
// A broker that has accepted the connection is waited for until ctx ends. The
// connection is Checked, unless the broker seems to want the client's login first.
func (d *Dialer) Dial(ctx context.Context, targets []string, subject string) (*Conn, error) {
	if d.clusterID.Load() != nil { // until then, the first in the list is to name it
		first := int(d.turn.Add(1) % uint32(len(targets)))
		targets = slices.Concat(targets[first:], targets[:first])
	}
	return firstOf(ctx, targets, d.targetStanding, d.network.HeadStart, func(ctx context.Context, target string) (*Conn, error) {
		return d.dialTarget(ctx, target, subject, d.openAdmitted)
	})
}

// DialChecked is Dial for a connection on which no client will log in.
func (d *Dialer) DialChecked(ctx context.Context, targets []string, subject string) (*Conn, error) {
	conn, err := d.Dial(ctx, targets, subject)
	if err != nil {
		return nil, err
	}
	return checked(ctx, conn)
}

// DialPeer is DialChecked for the same broker as another connection's, with the same rights.
func (d *Dialer) DialPeer(ctx context.Context, peer Peer) (*Conn, error) {
	conn, err := d.openAdmitted(ctx, peer.destination)
	if err != nil {
		return nil, err
	}
	if conn.peer != peer {
		conn.Close()
		return nil, errors.New("kproxy's certificate now names another principal")
	}
	return checked(ctx, conn)
}

func checked(ctx context.Context, conn *Conn) (*Conn, error) {
	if err := conn.within(ctx, func() error { return conn.Check(ctx, conn.ask, nil, false) }); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// destination is one address of a target, and whom the connection is for.
type destination struct{ target, address, subject string }

type openFunc func(context.Context, destination) (*Conn, error)

// dialTarget returns a connection to one of the addresses that target stands for.
func (d *Dialer) dialTarget(ctx context.Context, target, subject string, open openFunc) (conn *Conn, err error) {
	addresses, err := d.resolve(ctx, target)
	if err == nil {
		// A third is about what Go's own dialer gives an address family that may not work.
		conn, err = firstOf(ctx, addresses, d.addressStanding, d.network.HeadStart/3, func(ctx context.Context, address string) (*Conn, error) {
			return open(ctx, destination{target, address, subject})
		})
	}
	if ctx.Err() == nil {
		d.noteTarget(target, addresses, err)
	}
	return conn, err
}

func (d *Dialer) resolve(ctx context.Context, target string) ([]string, error) {
	host, port, err := net.SplitHostPort(target)
	if err != nil || host == "" {
		return []string{target}, nil // dialling makes of it what it can
	}
	ctx, cancel := context.WithTimeout(ctx, d.network.Dial)
	defer cancel()
	ips, err := d.network.Lookup(ctx, host)
	if err != nil {
		return nil, fmt.Errorf("%w: %w: %w", ErrUnreachable, errDial, err)
	}
	addresses := make([]string, len(ips))
	for i, ip := range ips {
		addresses[i] = net.JoinHostPort(ip, port)
	}
	return addresses, nil
}

// openAdmitted is open for a broker that must be of the cluster.
func (d *Dialer) openAdmitted(ctx context.Context, to destination) (*Conn, error) {
	silence := time.AfterFunc(d.network.Silence, func() { d.noteSilent(to.address) })
	conn, err := d.open(ctx, to)
	silence.Stop()
	if err != nil || !conn.Checked() {
		return conn, err
	}
	if err := d.admit(ctx, conn); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}
