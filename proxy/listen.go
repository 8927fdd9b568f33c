package proxy

import (
	"errors"
	"net"
	"time"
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

// serve relays the connections of a listener from listen, each to the first of
// targets that answers.
func (p *Proxy) serve(l net.Listener, targets func() []string) {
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
				p.admit(client, targets())
			}
		}
	}()
}

func (p *Proxy) admit(client net.Conn, targets []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.open >= p.limits.MaxConnections {
		_ = client.Close()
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
func (p *Proxy) relay(client net.Conn, targets []string) closeReason {
	link, err := p.upstreams.connect(p.cut, targets)
	if err != nil {
		_ = client.Close()
		return closedUnreachable
	}
	defer link.release()

	c := newConn(p, client, link)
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
