package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/compat"
)

// broker is one broker process, for as long as some client is connected to it.
// With no connection open, nothing would show that it had been upgraded.
type broker struct {
	links int // guarded by Dialer.mu

	probing sync.Mutex
	known   atomic.Pointer[compat.Versions]
}

// Link is a client's connection to a broker.
type Link struct {
	*Conn
	// Address is the broker's IP address and port.
	Address string

	broker *broker
}

// Connect is Dial for a client's requests. The caller must release the link.
func (d *Dialer) Connect(ctx context.Context, targets []string, subject string) (*Link, error) {
	conn, err := d.Dial(ctx, targets, subject)
	if err != nil {
		d.ReportLost()
		return nil, err
	}
	l := &Link{Conn: conn, Address: conn.TCP.RemoteAddr().String()}
	d.mu.Lock()
	defer d.mu.Unlock()
	if l.broker = d.brokers[l.Address]; l.broker == nil {
		l.broker = &broker{}
		d.brokers[l.Address] = l.broker
	}
	l.broker.links++
	if conn.served != nil {
		l.LearnVersions(conn.served)
	}
	return l, nil
}

// Release closes the link.
func (l *Link) Release() {
	l.Close()
	d := l.dialer
	d.mu.Lock()
	defer d.mu.Unlock()
	if l.broker.links--; l.broker.links == 0 {
		delete(d.brokers, l.Address)
	}
}

// DialOther opens a connection to another broker for the same client, and so
// with the same rights.
func (l *Link) DialOther(ctx context.Context, address string) (*Conn, error) {
	return l.dialer.dialOne(ctx, address, l.subject)
}

// LearnVersions records what the broker has told a client.
func (l *Link) LearnVersions(v compat.Versions) { l.broker.known.Store(&v) }

// ForgetVersions is for a broker that has hung up: it may come back as another release.
func (l *Link) ForgetVersions() { l.broker.known.Store(nil) }

// Versions returns what the broker serves. It asks on a connection of its own,
// since before a login a client's connection is allowed only one ApiVersions
// request, and that is the client's.
func (l *Link) Versions(ctx context.Context) (compat.Versions, error) {
	l.broker.probing.Lock()
	defer l.broker.probing.Unlock()
	if known := l.broker.known.Load(); known != nil {
		return *known, nil
	}
	// Kafka 0.8 hangs up on the question, but so may any broker, at its connection
	// limit say. Taking that for the answer would cost old clients their writes.
	const tries, firstPause = 4, 50 * time.Millisecond
	versions, err := l.probe(ctx)
	for try := 1; try < tries && err != nil && !errors.Is(err, os.ErrDeadlineExceeded) && sleep(ctx, firstPause<<try); try++ {
		versions, err = l.probe(ctx)
	}
	switch {
	case ctx.Err() != nil, errors.Is(err, ErrUnreachable), errors.Is(err, ErrTLS):
		return nil, cmp.Or(ctx.Err(), err)
	case err != nil && l.Stream != l.TCP && !errors.Is(err, os.ErrDeadlineExceeded):
		// Kafka 0.8 has no TLS. This client's certificate may be what the broker
		// refuses, and that must not become the answer for all the others.
		return nil, fmt.Errorf("%w: %s: %w", ErrTLS, l.Address, err)
	case err != nil:
		l.dialer.metrics.AddUpstreamErrors(ReasonProbe, 1)
		l.dialer.log.Warn("the broker did not list its API versions, so requests go to it untranslated", "broker", l.Address, "error", err)
	}
	l.LearnVersions(versions)
	return versions, nil
}

func (l *Link) probe(ctx context.Context) (compat.Versions, error) {
	conn, err := l.dialer.open(ctx, l.Address, l.host, l.subject)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return conn.askVersions(ctx)
}

func (c *Conn) askVersions(ctx context.Context) (compat.Versions, error) {
	resp := kmsg.NewPtrApiVersionsResponse()
	if err := c.ask(ctx, OwnClientID, kmsg.NewPtrApiVersionsRequest(), resp); err != nil {
		return nil, err
	}
	if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
		return nil, err
	}
	return compat.VersionsOf(resp), nil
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
