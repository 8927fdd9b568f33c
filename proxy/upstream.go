package proxy

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/compat"
	"kproxy/internal/wire"
	"kproxy/metrics"
)

const (
	dialTimeout = 5 * time.Second
	// askTimeout bounds kproxy's own requests. Kafka 0.9 meets ApiVersions with silence.
	askTimeout  = 5 * time.Second
	maxOwnReply = 64 << 20
	ownClientID = "kproxy"
)

// upstreams dials brokers, and knows what the connected ones serve.
type upstreams struct {
	log     *slog.Logger
	metrics *metrics.Metrics
	// lost is a hint that a broker could not be reached, and may have moved.
	lost chan struct{}
	turn atomic.Uint32

	mu      sync.Mutex
	brokers map[string]*broker // by IP address and port, since one name may stand for many
	down    map[string]bool    // by the address dialled
}

// broker is one broker process, for as long as some client is connected to it.
// With no connection open, nothing would show that it had been upgraded.
type broker struct {
	upstreams *upstreams
	address   string
	links     int // guarded by upstreams.mu

	probing sync.Mutex
	known   atomic.Pointer[compat.Versions]
}

// link is one connection to a broker.
type link struct {
	*broker
	conn net.Conn
}

func newUpstreams(log *slog.Logger, m *metrics.Metrics) *upstreams {
	return &upstreams{log: log, metrics: m, lost: make(chan struct{}, 1), brokers: map[string]*broker{}, down: map[string]bool{}}
}

// connect links a client to one of targets. The caller must release the link.
func (u *upstreams) connect(ctx context.Context, targets []string) (*link, error) {
	conn, err := u.dialAny(ctx, targets)
	if err != nil {
		select {
		case u.lost <- struct{}{}:
		default:
		}
		return nil, err
	}
	address := conn.RemoteAddr().String()
	u.mu.Lock()
	defer u.mu.Unlock()
	b := u.brokers[address]
	if b == nil {
		b = &broker{upstreams: u, address: address}
		u.brokers[address] = b
	}
	b.links++
	return &link{b, conn}, nil
}

func (l *link) release() {
	u := l.upstreams
	u.mu.Lock()
	defer u.mu.Unlock()
	if l.links--; l.links == 0 {
		delete(u.brokers, l.address)
	}
}

// dialAny takes the targets in turn, and those that were down last.
func (u *upstreams) dialAny(ctx context.Context, targets []string) (conn net.Conn, err error) {
	var up, down []string
	first := int(u.turn.Add(1) % uint32(len(targets)))
	u.mu.Lock()
	for i := range targets {
		if target := targets[(first+i)%len(targets)]; u.down[target] {
			down = append(down, target)
		} else {
			up = append(up, target)
		}
	}
	u.mu.Unlock()
	for _, target := range append(up, down...) {
		if conn, err = u.dial(ctx, target); err == nil {
			break
		}
	}
	return conn, err
}

// dial logs an outage once when it begins, and once when it ends.
func (u *upstreams) dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", address)
	if err != nil && ctx.Err() != nil {
		return nil, ctx.Err()
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	wasDown := u.down[address]
	if err != nil {
		u.metrics.AddUpstreamErrors(upstreamDial, 1)
		if u.down[address] = true; !wasDown {
			u.log.Warn("cannot reach the broker; kproxy will keep trying", "broker", address, "error", err)
		}
		return nil, fmt.Errorf("%w: %w", errUnreachable, err)
	}
	if delete(u.down, address); wasDown {
		u.log.Info("the broker is reachable", "broker", address)
	}
	return conn, nil
}

// versions asks on a connection of its own, since before a login a client's
// connection is allowed only one ApiVersions request, and that is the client's.
func (b *broker) versions(ctx context.Context) (compat.Versions, error) {
	b.probing.Lock()
	defer b.probing.Unlock()
	if known := b.known.Load(); known != nil {
		return *known, nil
	}
	// Kafka 0.8 hangs up on the question, but so may any broker, at its connection
	// limit say. Taking that for the answer would cost old clients their writes.
	const tries, firstPause = 4, 50 * time.Millisecond
	versions, err := b.probe(ctx)
	for try := 1; try < tries && err != nil && !errors.Is(err, os.ErrDeadlineExceeded) && pause(ctx, firstPause<<try, nil); try++ {
		versions, err = b.probe(ctx)
	}
	if ctx.Err() != nil || errors.Is(err, errUnreachable) {
		return nil, cmp.Or(ctx.Err(), err)
	}
	if err != nil {
		b.upstreams.metrics.AddUpstreamErrors(upstreamProbe, 1)
		b.upstreams.log.Warn("the broker did not list its API versions, so requests go to it untranslated", "broker", b.address, "error", err)
	}
	b.known.Store(&versions)
	return versions, nil
}

func (b *broker) probe(ctx context.Context) (compat.Versions, error) {
	conn, err := b.upstreams.dial(ctx, b.address)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	resp := kmsg.NewPtrApiVersionsResponse()
	if err := ask(ctx, conn, ownClientID, kmsg.NewPtrApiVersionsRequest(), resp); err != nil {
		return nil, err
	}
	if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
		return nil, err
	}
	return compat.VersionsOf(resp), nil
}

// ask makes one round trip on a connection of kproxy's own.
func ask(ctx context.Context, conn net.Conn, clientID string, req kmsg.Request, resp kmsg.Response) error {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()

	frame, err := wire.AppendRequest(nil, wire.Header{ClientID: clientID}, nil, req)
	if err != nil {
		return err
	}
	if _, err := conn.Write(frame); err != nil {
		return err
	}
	r := bufio.NewReader(conn)
	n, err := wire.PeekLen(r, maxOwnReply)
	if err != nil {
		return err
	}
	frame = make([]byte, n)
	if _, err := io.ReadFull(r, frame); err != nil {
		return err
	}
	resp.SetVersion(req.GetVersion())
	_, err = wire.DecodeReply(frame, resp)
	return err
}
