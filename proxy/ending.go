package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"runtime/debug"

	"kproxy/internal/credentials"
	"kproxy/internal/exchange"
	"kproxy/internal/metrics"
	"kproxy/internal/upstream"
	"kproxy/internal/wire"
)

// closeReason is why a client's connection ended, as metrics show it.
type closeReason string

const (
	closedByClient      closeReason = "client"
	closedByBroker      closeReason = "broker"
	closedUnreachable   closeReason = "broker_unreachable"
	closedHandshake     closeReason = "tls"
	closedBrokerTLS     closeReason = "broker_tls"
	closedBrokerLogin   closeReason = "broker_login"
	closedBadRequest    closeReason = "bad_request"
	closedBadReply      closeReason = "bad_reply"
	closedUnsupported   closeReason = "unsupported_version"
	closedRefused       closeReason = "write_refused"
	closedNoRoute       closeReason = "no_route"
	closedStalled       closeReason = "stalled"
	closedBrokerStalled closeReason = "broker_stalled"
	closedAtLimit       closeReason = "max_connections"
	closedShutdown      closeReason = "shutdown"
	closedPanic         closeReason = "panic"
)

const closedMessage = "connection closed"

var (
	errStalled       = errors.New("the client stalled")
	errBrokerStalled = errors.New("the broker stalled")
	errStopping      = errors.New("kproxy is shutting down")
	errNoRoute       = errors.New("cannot give a broker an address")
	errHandshake     = errors.New("the TLS handshake failed")
	errPanic         = errors.New("panic")
	errHalfForwarded = errors.New("a request broke off after part of it was forwarded")
)

func startSeries(m *metrics.Metrics) {
	exchange.StartSeries(m)
	for _, reason := range []closeReason{
		closedByClient, closedByBroker, closedUnreachable, closedBadRequest, closedBadReply, closedUnsupported,
		closedRefused, closedNoRoute, closedStalled, closedBrokerStalled, closedAtLimit, closedShutdown, closedPanic,
		closedHandshake, closedBrokerTLS, closedBrokerLogin,
	} {
		m.AddClosed(string(reason), 0)
	}
	m.NetworkBytes(metrics.Client)
	m.NetworkBytes(metrics.Broker)
}

// recovering makes a panic the end of one connection, not of all.
func recovering(f func() error) (err error) {
	defer func() {
		if v := recover(); v != nil {
			err = fmt.Errorf("%w: %v\n%s", errPanic, v, debug.Stack())
		}
	}()
	return f()
}

// ended notes why the connection is ending. Only the first cause counts: the
// rest are its echoes. reading is the peer that the caller reads from.
func (c *conn) ended(reading metrics.Peer, err error) {
	reason, level := classify(reading, err)
	if reason == closedByClient && c.draining.Load() {
		reason = closedShutdown // it did as it was told
	}
	if !c.reason.CompareAndSwap(nil, &reason) {
		return
	}
	switch reason {
	case closedByBroker:
		if n := c.inFlight.Load(); n > 0 {
			c.proxy.metrics.AddUpstreamErrors(upstream.ReasonDisconnect, 1)
			level, err = slog.LevelWarn, fmt.Errorf("the broker hung up with %d unanswered: %w", n, err)
		}
	case closedBadReply:
		c.proxy.metrics.AddUpstreamErrors(upstream.ReasonProtocol, 1)
	case closedBrokerTLS:
		if !errors.Is(err, upstream.ErrTLS) { // which is counted where it arises
			c.proxy.metrics.AddUpstreamErrors(upstream.ReasonTLS, 1)
		}
	default:
	}
	c.log.Log(context.Background(), level, closedMessage, "client_id", *c.lastClientID.Load(), "reason", string(reason), "cause", err)
}

func classify(peer metrics.Peer, err error) (closeReason, slog.Level) {
	if failed, ok := errors.AsType[*writeError](err); ok {
		peer = failed.peer
	}
	switch {
	case errors.Is(err, errPanic):
		return closedPanic, slog.LevelError
	case errors.Is(err, errNoRoute):
		return closedNoRoute, slog.LevelError
	case errors.Is(err, errStopping):
		return closedShutdown, slog.LevelDebug
	case errors.Is(err, upstream.ErrUnreachable):
		return closedUnreachable, slog.LevelDebug // logged once for each outage
	case errors.Is(err, errHandshake), errors.Is(err, credentials.ErrNoIdentity):
		return closedHandshake, slog.LevelWarn
	case errors.Is(err, upstream.ErrLogin):
		return closedBrokerLogin, slog.LevelError
	case errors.Is(err, upstream.ErrTLS), peer == metrics.Broker && upstream.IsAlert(err):
		return closedBrokerTLS, slog.LevelError
	case errors.Is(err, errStalled):
		return closedStalled, slog.LevelWarn
	case errors.Is(err, errBrokerStalled):
		return closedBrokerStalled, slog.LevelWarn
	case errors.Is(err, exchange.ErrUnsupported):
		return closedUnsupported, slog.LevelWarn
	case errors.Is(err, exchange.ErrRefused):
		return closedRefused, slog.LevelWarn
	case errors.Is(err, exchange.ErrBadReply), errors.Is(err, upstream.ErrProtocol), errors.Is(err, wire.ErrMalformed) && peer == metrics.Broker:
		return closedBadReply, slog.LevelWarn
	case errors.Is(err, wire.ErrMalformed):
		return closedBadRequest, slog.LevelWarn
	case peer == metrics.Broker:
		return closedByBroker, slog.LevelDebug
	case errors.Is(err, io.ErrUnexpectedEOF):
		return closedByClient, slog.LevelInfo
	default:
		return closedByClient, slog.LevelDebug
	}
}
