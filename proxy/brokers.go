package proxy

import (
	"cmp"
	"maps"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"
)

// maxListedBrokers bounds the list on a cluster whose node ids keep changing.
const maxListedBrokers = 1000

// Broker is one broker's addresses, each as host:port.
type Broker struct {
	NodeID int32
	// Address is what the broker advertises, and Advertised what clients are
	// given instead. That is empty if kproxy could not open a route.
	Address, Advertised string
	// Fault says why there is no route, for as long as the cluster has the broker.
	Fault string
	// LastSeen is when a reply, or Options.Brokers, last named it.
	LastSeen time.Time
}

// Brokers lists the brokers seen lately, by node id, including any that have
// left the cluster since. Sidecar and Direct see only those that clients are told of.
func (p *Proxy) Brokers() []Broker {
	l := &p.exchanges.Router.(*router).seen // Start has set it
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.SortedFunc(maps.Values(l.brokers), func(a, b Broker) int { return cmp.Compare(a.NodeID, b.NodeID) })
}

// brokerList is only for show: no route depends on it.
type brokerList struct {
	mu      sync.Mutex
	brokers map[int32]Broker
}

func (l *brokerList) note(b Broker) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.brokers == nil {
		l.brokers = map[int32]Broker{}
	}
	l.brokers[b.NodeID] = b
	if len(l.brokers) > maxListedBrokers {
		for _, other := range l.brokers {
			if other.LastSeen.Before(b.LastSeen) {
				b = other
			}
		}
		delete(l.brokers, b.NodeID)
	}
}

// excuse clears the fault of a broker that has left.
func (l *brokerList) excuse(node int32) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if b, ok := l.brokers[node]; ok {
		b.Fault = ""
		l.brokers[node] = b
	}
}

func hostPort(host string, port int32) string { return net.JoinHostPort(host, strconv.Itoa(int(port))) }
