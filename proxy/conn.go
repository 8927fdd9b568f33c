package proxy

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"

	"kproxy/internal/metrics"
	"kproxy/internal/relay"
	"kproxy/internal/sock"
	"kproxy/internal/upstream"
)

// conn is a client's connection, from when it is accepted until it ends.
type conn struct {
	proxy *Proxy
	tcp   *net.TCPConn
	// address is the client's, even behind a load balancer.
	address netip.AddrPort
	relay   *relay.Conn
	broker  *upstream.Conn
}

func (p *Proxy) admit(tcp *net.TCPConn, targets targetsFunc) {
	if !p.slots.take() {
		reset(tcp)
		return
	}
	c := &conn{proxy: p, tcp: tcp}
	p.serving.Go(func() {
		if err := relay.Recovering(func() error { return c.connect(targets) }); err != nil {
			p.slots.release(c.relay, c.refuse(err))
			return
		}
		// A handshake leaves a large stack, which an idle connection should not keep.
		p.serving.Go(func() { p.slots.release(c.relay, c.run()) })
	})
}

// connect dials a broker only for a client that has passed TLS.
func (c *conn) connect(targets targetsFunc) error {
	p := c.proxy
	arrived, err := p.handshake(c.tcp)
	if c.address = arrived.address; err != nil {
		return err
	}
	c.relay = relay.New(&p.relays, sock.New(arrived.stream, c.tcp, sock.Options{
		Peer: metrics.Client, Metrics: p.metrics, Wide: p.wideWindows, Patience: p.limits.StallTimeout,
	}))
	p.slots.add(c.relay)
	return c.relay.Connect(func(ctx context.Context) (*sock.Conn, error) {
		for {
			brokers, err := targets(arrived.serverName)
			if err != nil {
				return nil, err
			}
			if c.broker, err = p.dialer.Dial(ctx, brokers, arrived.subject); err == nil {
				return sock.New(c.broker.Stream, c.broker.TCP, sock.Options{Peer: metrics.Broker, Metrics: p.metrics, Wide: p.wideWindows}), nil
			}
			if ctx.Err() != nil {
				return nil, err
			}
			if p.dialer.ReportLost(); !upstream.MayBePaused(err) || !c.relay.HasOneWay() {
				return nil, err
			}
		}
	})
}

// refuse ends a connection that has not reached a broker.
func (c *conn) refuse(err error) closeReason {
	reason, level := classify(metrics.Client, err)
	if reason == closedUnreachable || reason == closedNoRoute || reason == closedShutdown { // these pass
		reset(c.tcp)
	}
	_ = c.tcp.Close()
	log := c.proxy.log.With("client", c.address.String())
	if c.relay != nil && c.relay.HasOneWay() && reason != closedUnreachable {
		log, level = log.With("dropped", "writes with acks=0"), max(level, slog.LevelWarn)
	}
	log.Log(context.Background(), level, closedMessage, "reason", string(reason), "cause", err)
	return reason
}

func (c *conn) run() closeReason {
	defer c.broker.Close()
	log := c.proxy.log.With("client", c.address.String(), "broker", c.broker.Address)
	client := c.proxy.exchanges.NewClient(c.relay, c.broker, c.address.Addr(), log)
	defer client.Close()
	ending := c.relay.Run(client.Handle)
	if h := client.Latest(); h.Size > 0 {
		log = log.With("client_id", h.ClientID, "last_request", fmt.Sprintf("%s v%d", h.Key.Name(), h.Version))
	}
	return c.proxy.report(log, ending, c.broker)
}

// reset is the nearest to the refusal that a client would get from a broker that
// is down. franz-go takes an orderly close for missing TLS, and does not retry.
func reset(client *net.TCPConn) {
	_ = client.SetLinger(0)
	_ = client.Close()
}
