package proxy

import (
	"context"
	"errors"
	"net"
	"time"

	"kproxy/internal/metrics"
	"kproxy/internal/upstream"
)

// listen binds an address, unless the proxy is stopping.
func (p *Proxy) listen(address string) (net.Listener, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stopping.Err() != nil {
		return nil, errStopping
	}
	l, err := new(net.ListenConfig).Listen(p.stopping, "tcp", address)
	if err != nil {
		return nil, err
	}
	p.listeners = append(p.listeners, l)
	p.serving.Add(1) // under the lock, so that Shutdown cannot miss it
	return l, nil
}

// targetsFunc returns the brokers for a client that has asked for a host name, or
// for none. The first that answers is taken.
type targetsFunc func(serverName string) ([]string, error)

// serve relays the connections of a listener from listen.
func (p *Proxy) serve(l net.Listener, targets targetsFunc) {
	go func() {
		defer p.serving.Done()
		const firstPause, longestPause = 5 * time.Millisecond, time.Second
		for pause := firstPause; ; {
			client, err := l.Accept()
			switch {
			case errors.Is(err, net.ErrClosed):
				return
			case err != nil: // out of descriptors, most likely, which passes
				p.log.Error("cannot accept a connection", "error", err)
				time.Sleep(pause)
				pause = min(2*pause, longestPause)
			default:
				pause = firstPause
				p.admit(client.(*net.TCPConn), targets)
			}
		}
	}()
}

func (p *Proxy) admit(client *net.TCPConn, targets targetsFunc) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.open >= p.limits.MaxConnections {
		reset(client)
		p.metrics.AddClosed(string(closedAtLimit), 1)
		if time.Since(p.lastFull) > 10*time.Second {
			p.lastFull = time.Now()
			p.log.Warn("refusing connections: limits.max_connections is reached", "limit", p.limits.MaxConnections)
		}
		return
	}
	p.open++
	p.metrics.AddConnections(1)
	p.serving.Go(func() {
		reason := p.relay(client, targets)
		p.mu.Lock()
		defer p.mu.Unlock()
		p.open--
		p.metrics.AddClosed(string(reason), 1)
		p.metrics.AddConnections(-1)
	})
}

// relay serves one client until its connection ends, and says why that was.
func (p *Proxy) relay(client *net.TCPConn, targets targetsFunc) closeReason {
	var c *conn
	if err := recovering(func() (err error) {
		c, err = p.connect(client, targets)
		return err
	}); err != nil {
		reason, level := classify(metrics.Client, err)
		if reason == closedUnreachable || reason == closedNoRoute { // these pass
			reset(client)
		} else {
			_ = client.Close()
		}
		p.log.Log(context.Background(), level, closedMessage, "client", client.RemoteAddr().String(), "reason", string(reason), "cause", err)
		return reason
	}
	defer c.link.Close()

	p.mu.Lock()
	p.conns[c] = struct{}{}
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.conns, c)
	}()
	return c.run()
}

// reset is the nearest to the refusal that a client would get from a broker that
// is down. franz-go takes an orderly close for missing TLS, and does not retry.
func reset(client *net.TCPConn) {
	_ = client.SetLinger(0)
	_ = client.Close()
}

// connect dials a broker only for a client that has passed TLS.
func (p *Proxy) connect(tcp *net.TCPConn, targets targetsFunc) (*conn, error) {
	arrived, err := p.greet(tcp)
	if err != nil {
		return nil, err
	}
	client := newSocket(arrived.stream, tcp, p.metrics, metrics.Client)
	w := p.startWaiting(client)
	defer w.stop()
	for {
		brokers, err := targets(arrived.serverName)
		if err != nil {
			return nil, err
		}
		link, err := p.dialer.Dial(w.ctx, brokers, arrived.subject)
		switch {
		case err == nil:
			w.stop()
			return newConn(p, client, w.requests, link), nil
		case p.cut.Err() != nil:
			return nil, errStopping
		case w.ctx.Err() != nil:
			return nil, context.Cause(w.ctx)
		}
		p.dialer.ReportLost()
		if !upstream.MayBePaused(err) || !w.hasOneWay.Load() {
			return nil, err
		}
	}
}
