package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/credentials"
	"kproxy/internal/exchange"
	"kproxy/internal/metrics"
	"kproxy/internal/relay"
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
	closedProxyHeader   closeReason = "proxy_protocol"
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
	errStopping  = errors.New("kproxy is shutting down")
	errNoRoute   = errors.New("cannot give a broker an address")
	errHandshake = errors.New("the TLS handshake failed")
	errAbandoned = fmt.Errorf("%w: too many connections that their clients have left are waiting for one", relay.ErrBrokerStalled)
)

func startSeries(m *metrics.Metrics) {
	exchange.StartSeries(m)
	for _, reason := range []closeReason{
		closedByClient, closedByBroker, closedUnreachable, closedBadRequest, closedBadReply, closedUnsupported,
		closedRefused, closedNoRoute, closedStalled, closedBrokerStalled, closedAtLimit, closedShutdown, closedPanic,
		closedHandshake, closedProxyHeader, closedBrokerTLS, closedBrokerLogin,
	} {
		m.AddClosed(string(reason), 0)
	}
	m.NetworkBytes(metrics.Client)
	m.NetworkBytes(metrics.Broker)
}

// report counts and logs the end of a connection that had reached its broker.
func (p *Proxy) report(log *slog.Logger, e relay.Ending, broker *upstream.Conn) closeReason {
	err := e.Err
	reason, level := classify(e.Peer, err)
	if e.Peer == metrics.Broker && e.Awaited != nil {
		// Hanging up is all that a broker has to say about a version that it does not know, or to a stranger.
		if !broker.Checked() && e.Awaited.Key != kmsg.ApiVersions && !upstream.IsAlert(err) {
			err = fmt.Errorf("%w; its listener may want a login", err)
		}
		err = fmt.Errorf("awaiting the reply to %s v%d: %w", e.Awaited.Key.Name(), e.Awaited.Version, err)
	}
	switch {
	case reason == closedByClient && e.Draining:
		reason = closedShutdown // it did as it was told
	case reason == closedByBroker && e.Unanswered > 0:
		p.metrics.AddUpstreamErrors(upstream.ReasonDisconnect, 1)
		level, err = slog.LevelWarn, fmt.Errorf("the broker hung up with %d unanswered: %w", e.Unanswered, err)
	case reason == closedBadReply:
		p.metrics.AddUpstreamErrors(upstream.ReasonProtocol, 1)
	case reason == closedBrokerTLS && !errors.Is(err, upstream.ErrTLS): // which is counted where it arises
		p.metrics.AddUpstreamErrors(upstream.ReasonTLS, 1)
	}
	log.Log(context.Background(), level, closedMessage, "reason", string(reason), "cause", err)
	return reason
}

func classify(peer metrics.Peer, err error) (closeReason, slog.Level) {
	switch {
	case errors.Is(err, relay.ErrPanic):
		return closedPanic, slog.LevelError
	case errors.Is(err, errNoRoute):
		return closedNoRoute, slog.LevelError
	case errors.Is(err, errStopping), errors.Is(err, relay.ErrDrained):
		return closedShutdown, slog.LevelDebug
	case errors.Is(err, upstream.ErrUnreachable):
		return closedUnreachable, slog.LevelDebug // logged once for each outage
	case errors.Is(err, errHandshake), errors.Is(err, credentials.ErrNoIdentity):
		return closedHandshake, slog.LevelWarn
	case errors.Is(err, errProxyHeader):
		return closedProxyHeader, slog.LevelWarn
	case errors.Is(err, upstream.ErrLogin):
		return closedBrokerLogin, slog.LevelError
	case errors.Is(err, upstream.ErrTLS), peer == metrics.Broker && upstream.IsAlert(err):
		return closedBrokerTLS, slog.LevelError
	case errors.Is(err, relay.ErrStalled):
		return closedStalled, slog.LevelWarn
	case errors.Is(err, relay.ErrBrokerStalled):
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
