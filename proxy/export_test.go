package proxy

import (
	"net"
	"testing"
	"time"

	"kproxy/internal/sock"
	"kproxy/internal/upstream"
)

const WindowBytes, MaxAbandoned = sock.WindowBytes, 20

func init() {
	drainAge, drainGrace = 0, time.Hour // so that no test has to wait for the one, or beat the other
	brokerPatience, slowReply, maxAbandoned = 2*time.Second, time.Minute, MaxAbandoned
	mergeConnectWait, mergeOverdue, mergeIdle = time.Minute, time.Minute, time.Minute
}

// WithMergeTimes is like WithNetwork.
func WithMergeTimes(overdue, idle time.Duration, start func()) {
	defer func(overdue, idle time.Duration) { mergeOverdue, mergeIdle = overdue, idle }(mergeOverdue, mergeIdle)
	mergeOverdue, mergeIdle = overdue, idle
	start()
}

// WithMergeConnectWait is like WithNetwork.
func WithMergeConnectWait(wait time.Duration, start func()) {
	defer func(was time.Duration) { mergeConnectWait = was }(mergeConnectWait)
	mergeConnectWait = wait
	start()
}

// WithNetwork applies to the proxies that start starts. It is not for parallel tests.
func WithNetwork(n upstream.Network, start func()) {
	defer func(was upstream.Network) { network = was }(network)
	network = n
	start()
}

func (p *Proxy) FlushLog() { p.flushLog() }

func (p *Proxy) Stopping() bool { return p.stopping.Err() != nil }

// ServeWrapped opens one more listener, and returns its address.
func (p *Proxy) ServeWrapped(t *testing.T, broker string, wrap func(net.Listener) net.Listener) string {
	l, err := p.listen("127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	p.serve(wrap(l), func(string) ([]string, error) { return []string{broker}, nil })
	return l.Addr().String()
}

// WithDrainTimes is like WithNetwork.
func WithDrainTimes(age, grace time.Duration, start func()) {
	defer func(age, grace time.Duration) { drainAge, drainGrace = age, grace }(drainAge, drainGrace)
	drainAge, drainGrace = age, grace
	start()
}
