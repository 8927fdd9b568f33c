package proxy

import (
	"context"
	"errors"
	"time"

	"kproxy/internal/credentials"
	"kproxy/internal/relay"
	"kproxy/internal/upstream"
)

const (
	refreshEvery = 30 * time.Second
	firstRetry   = 250 * time.Millisecond
	// A broker that is down should be found soon after it starts. One that wants a
	// login logs each of kproxy's attempts as a failure, so those grow rare.
	longestRetryWhenDown    = 2 * time.Second
	longestRetryWhenRefused = 10 * time.Minute
)

var errNoCertificate = errors.New("every upstream certificate is some client's, and kproxy borrows none")

// discover keeps a route to every broker without waiting for a client to ask
// for Metadata: after a restart, clients come straight to the addresses that
// they know. The other modes have no routes, and only report a broker that is down.
func (r *router) discover(listed bool) {
	ctx := r.proxy.stopping
	retry, reported := firstRetry, ""
	for {
		err := relay.Recovering(func() error { return r.refresh(ctx) })
		wait, lost := retry, r.proxy.dialer.Lost()
		switch {
		case ctx.Err() != nil, err == nil && !r.Mode.routesNodes():
			return
		case err == nil:
			wait, retry, reported = refreshEvery, firstRetry, ""
		case errors.Is(err, errNoRoute), errors.Is(err, relay.ErrPanic):
			wait = refreshEvery
			if reported != err.Error() {
				reported = err.Error()
				r.proxy.log.Error("clients cannot be served", "error", err)
			}
		case errors.Is(err, upstream.ErrTLS), upstream.IsAlert(err), errors.Is(err, upstream.ErrLogin), errors.Is(err, upstream.ErrProtocol):
			retry, lost = min(2*retry, refreshEvery), nil
			if reported == "" {
				reported = err.Error()
				r.proxy.log.Error("clients cannot be served", "error", err)
			}
		case errors.Is(err, upstream.ErrWantsLogin) && !errors.Is(err, upstream.ErrUnreachable), errors.Is(err, errNoCertificate):
			retry, lost = min(2*retry, longestRetryWhenRefused), nil
			if reported == "" && !listed && r.Mode.routesNodes() {
				reported = err.Error()
				r.proxy.log.Warn("cannot list the brokers, perhaps for want of a login; set upstream.brokers, or after a restart "+
					"clients cannot reach them until one bootstraps again", "error", err)
			}
		default: // it is down, silent or of another cluster, which the dialer has logged
			wait, retry = min(retry, longestRetryWhenDown), min(2*retry, longestRetryWhenDown)
		}
		if !pause(ctx, firstRetry, nil) || !pause(ctx, wait-firstRetry, lost) {
			return
		}
	}
}

// pause waits for d or a signal, and reports whether ctx still lasts.
func pause(ctx context.Context, d time.Duration, signal <-chan struct{}) bool {
	select {
	case <-ctx.Done():
		return false
	case <-signal:
	case <-time.After(d):
	}
	return true
}

// refresh asks only the configured brokers: an address that was learnt may have
// passed to another cluster since.
func (r *router) refresh(ctx context.Context) error {
	if credentials.HasIdentities(r.proxy.credentials.Load().Options()) {
		return errNoCertificate
	}
	ctx, cancel := context.WithTimeout(ctx, refreshEvery)
	defer cancel()
	dial := r.proxy.dialer.DialChecked
	if !r.Mode.routesNodes() {
		dial = r.proxy.dialer.Dial
	}
	conn, err := dial(ctx, r.bootstrap, "")
	if err != nil {
		return err
	}
	if conn.Close(); !r.Mode.routesNodes() {
		return nil
	}
	return r.routeAll(conn.Brokers())
}
