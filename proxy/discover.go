package proxy

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	refreshEvery = 30 * time.Second
	firstRetry   = 250 * time.Millisecond
	// A broker that is down should be found soon after it starts. One that wants a
	// login logs each of kproxy's attempts as a failure, so those grow rare.
	longestRetryWhenDown    = 2 * time.Second
	longestRetryWhenRefused = 10 * time.Minute
)

// discover keeps every broker's port open without waiting for a client to ask
// for Metadata: after a restart, clients come straight to the ports they know.
// The other modes have no such ports, and only report a broker that is down.
func (r *router) discover(bootstrap []string) {
	ctx := r.proxy.stopping
	retry, reported := firstRetry, ""
	for {
		err := r.refresh(ctx, bootstrap)
		wait, lost := retry, r.proxy.upstreams.lost
		switch {
		case ctx.Err() != nil, err == nil && r.Mode != Ports:
			return
		case err == nil:
			wait, retry, reported = refreshEvery, firstRetry, ""
		case errors.Is(err, errUnreachable):
			retry = min(2*retry, longestRetryWhenDown)
		case errors.Is(err, errNoRoute):
			wait = refreshEvery
			if reported != err.Error() {
				reported = err.Error()
				r.proxy.log.Error("clients cannot be served", "error", err)
			}
		default:
			retry, lost = min(2*retry, longestRetryWhenRefused), nil
			if reported == "" {
				reported = err.Error()
				r.proxy.log.Warn("cannot list the brokers, perhaps for want of a login; their ports will open as clients ask for them", "error", err)
			}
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
func (r *router) refresh(ctx context.Context, bootstrap []string) error {
	conn, err := r.proxy.upstreams.dialAny(ctx, bootstrap)
	if err != nil {
		return err
	}
	defer conn.Close()
	if r.Mode != Ports {
		return nil
	}
	// Every broker since 0.10 serves v1, the first that can ask for no topics.
	req, resp := kmsg.NewPtrMetadataRequest(), kmsg.NewPtrMetadataResponse()
	req.Version, req.Topics = 1, []kmsg.MetadataRequestTopic{}
	if err := ask(ctx, conn, ownClientID, req, resp); err != nil {
		return err
	}
	var errs []error
	for _, b := range resp.Brokers {
		_, _, err := r.Advertise(b.NodeID, b.Host, b.Port)
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
