package upstream

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"kproxy/internal/credentials"
)

// refusedPeriods is how many periods pass between checks of a broker that refuses
// kproxy's certificate or login. It logs each as a failure.
const refusedPeriods = 6

// Watch checks every address of every bootstrap broker until ctx ends. Clients
// cannot be relied on for that: there may be none, and they avoid a broker that failed.
func (d *Dialer) Watch(ctx context.Context) {
	var watchers sync.WaitGroup
	for _, target := range d.bootstrap {
		watchers.Go(func() {
			for wait := time.Duration(0); sleep(ctx, wait); {
				next := time.Now().Add(d.network.Period)
				if err := d.visitAll(ctx, target); (errors.Is(err, ErrTLS) || errors.Is(err, ErrLogin)) && !hungUp(err) {
					next = time.Now().Add(refusedPeriods * d.network.Period)
				}
				wait = time.Until(next)
			}
		})
	}
	watchers.Wait()
}

// visitAll returns nil if any of target's addresses is well.
func (d *Dialer) visitAll(ctx context.Context, target string) error {
	addresses, err := d.resolve(ctx, target)
	results := make(chan error)
	for _, address := range addresses {
		go func() { results <- d.visit(ctx, destination{target: target, address: address}) }()
	}
	answered := false
	for range addresses {
		failure := <-results
		answered, err = answered || failure == nil, moreTelling(err, failure)
	}
	if answered {
		err = nil
	}
	if ctx.Err() == nil {
		d.noteTarget(target, addresses, err)
	}
	return err
}

func (d *Dialer) visit(ctx context.Context, to destination) error {
	limited, cancel := context.WithTimeout(ctx, d.network.Silence)
	defer cancel()
	conn, err := d.knock(limited, to)
	switch {
	case err == nil && conn.Checked():
		return d.admit(ctx, conn)
	case err == nil:
		d.noteAnswer(to.address)
		// Only a client can find out more, so what the last one found stands.
		if d.endpoint(to.address).foreign != "" {
			d.metrics.AddUpstreamErrors(ReasonClusterID, 1)
		}
	case ctx.Err() == nil && limited.Err() != nil:
		d.noteSilent(to.address)
	}
	return err
}

// knock gets as much of an answer as a broker gives without logging a failed
// login. The connection that it returns is closed.
func (d *Dialer) knock(ctx context.Context, to destination) (*Conn, error) {
	if credentials.HasIdentities(d.credentials().Options()) {
		return d.knockWithoutTLS(ctx, to)
	}
	conn, err := d.open(ctx, to)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if conn.Checked() {
		return conn, nil
	}
	if err = conn.within(ctx, func() error { return conn.askVersions(conn.ask) }); err == nil {
		d.update(to.address, func(e *endpoint) { e.versions = conn.Versions })
	} else if ctx.Err() == nil {
		err = d.noteFailure(to.address, err)
	}
	return conn, err
}

// knockWithoutTLS is for when every certificate is some client's. A broker that
// is running answers a half-close by hanging up.
func (d *Dialer) knockWithoutTLS(ctx context.Context, to destination) (*Conn, error) {
	conn, err := d.connectTCP(ctx, to)
	if err != nil {
		return nil, d.noteFailure(to.address, err)
	}
	defer conn.Close()
	return conn, conn.within(ctx, func() error {
		_ = conn.TCP.CloseWrite() // a reset is as good an answer
		_, _ = io.Copy(io.Discard, conn.TCP)
		return nil
	})
}
