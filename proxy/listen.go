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
	l, err := p.bind(address)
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
