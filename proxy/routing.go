package proxy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"kproxy/internal/address"
)

// router gives each broker the address that clients must use for it.
type router struct {
	Routing
	proxy      *Proxy
	bootstrap  []string
	listenHost string
	listenPort int
	ports      address.Ports
	seen       brokerList

	// These are for modes Ports and SNI.
	mu         sync.Mutex
	nodes      map[int32]*route
	unroutable map[int32]unroutable
}

// route is the way to one broker.
type route struct {
	port     int
	upstream string
}

func newRouter(p *Proxy, o Options, bootstrap net.Listener) *router {
	r := &router{
		Routing: o.Routing, proxy: p, bootstrap: slices.Clone(o.Bootstrap), listenPort: portOf(bootstrap), ports: o.ports(),
		nodes: map[int32]*route{}, unroutable: map[int32]unroutable{},
	}
	host, port, _ := net.SplitHostPort(o.Listen) // it has been listened on
	r.listenHost = host
	r.AdvertisedHost = cmp.Or(r.AdvertisedHost, host)
	r.AdvertisedPort = cmp.Or(r.AdvertisedPort, r.listenPort)
	if port != "0" {
		r.ports.Listen = r.listenPort
	}
	return r
}

func portOf(l net.Listener) int {
	return l.Addr().(*net.TCPAddr).Port // every listener is TCP
}

// routesNodes reports whether clients reach each broker through this one kproxy.
func (m Mode) routesNodes() bool { return m == Ports || m == SNI }

// add routes to the brokers that are known from the start. A port that is busy
// may come free, so that is an error only if it leaves no broker at all.
func (r *router) add(brokers map[int32]string) error {
	for _, broker := range r.bootstrap {
		if address.Reaches(broker, r.onPort(r.listenPort)) {
			return fmt.Errorf("the bootstrap broker %s is kproxy's own address", broker)
		}
	}
	var busy []error
	for _, node := range slices.Sorted(maps.Keys(brokers)) {
		host, port := address.Split(inDigits(brokers[node]))
		_, _, err := r.Advertise(node, host, int32(port))
		if _, listening := errors.AsType[*net.OpError](err); listening {
			busy = append(busy, err)
		} else if err != nil {
			return err
		}
	}
	if len(busy) < len(brokers) {
		return nil
	}
	return errors.Join(busy...)
}

// Advertise implements exchange.Router. In modes Ports and SNI, the address
// works by the time that it is returned.
func (r *router) Advertise(node int32, host string, port int32) (string, int32, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.advertise(node, host, port, time.Now())
}

// advertise needs r.mu, as do all the methods that it calls.
func (r *router) advertise(node int32, host string, port int32, named time.Time) (string, int32, error) {
	b := Broker{NodeID: node, Address: hostPort(host, port), LastSeen: named}
	ownHost, ownPort, err := r.addressFor(node, host, port)
	if err != nil {
		b.Fault = err.Error()
		r.seen.note(b)
		r.noteUnroutable(b, host, port)
		return "", 0, fmt.Errorf("%w: node %d: %w", errNoRoute, node, err)
	}
	b.Advertised = hostPort(ownHost, ownPort)
	r.seen.note(b)
	delete(r.unroutable, node)
	return ownHost, ownPort, nil
}

func (r *router) addressFor(node int32, host string, port int32) (string, int32, error) {
	switch r.Mode {
	case Sidecar:
		return host, int32(r.AdvertisedPort), nil
	case Ports:
		own, err := r.open(node, r.AdvertisedHost, host, int(port))
		return r.AdvertisedHost, int32(own), err
	case SNI:
		name := r.hostFor(node)
		own, err := r.open(node, name, host, int(port))
		return name, int32(own), err
	default:
		return host, port, nil
	}
}

// open leads ownHost, on the port that it returns, to a broker.
func (r *router) open(node int32, ownHost, host string, port int) (int, error) {
	upstream := net.JoinHostPort(host, strconv.Itoa(port))
	rt := r.nodes[node]
	if _, hidden := r.unroutable[node]; rt != nil && rt.upstream == upstream && !hidden {
		return rt.port, nil
	}
	own, err := r.portFor(node)
	if err != nil {
		return 0, err
	}
	ownName := strings.EqualFold(host, ownHost)
	if ownName && port == own || r.listensOn(port) && (ownName || address.Reaches(upstream, r.onPort(port))) {
		return 0, fmt.Errorf("it advertises %s, which is kproxy itself or the port that kproxy needs; "+
			"use routing.mode: direct, or move one of the two", upstream)
	}
	if rt == nil {
		if rt, err = r.newRoute(own); err != nil {
			return r.unlistened(node, own, err)
		}
		r.nodes[node] = rt
	}
	rt.upstream = upstream
	r.proxy.log.Info("routing to a broker", "node", node, "port", rt.port, "broker", upstream)
	return rt.port, nil
}

// portFor returns a broker's port, or 0 if any free one will do.
func (r *router) portFor(node int32) (int, error) {
	if r.Mode == SNI {
		return r.AdvertisedPort, nil
	}
	return r.ports.Of(node)
}

// listensOn reports whether clients reach kproxy on a port, for whichever broker.
func (r *router) listensOn(port int) bool {
	for _, rt := range r.nodes {
		if r.Mode == Ports && rt.port == port {
			return true
		}
	}
	return port == r.listenPort
}

func (r *router) onPort(port int) string { return net.JoinHostPort(r.listenHost, strconv.Itoa(port)) }

func (r *router) newRoute(port int) (*route, error) {
	if r.Mode == SNI {
		return &route{port: port}, nil
	}
	l, err := r.proxy.listen(r.onPort(port))
	if err != nil {
		return nil, err
	}
	rt := &route{port: portOf(l)}
	r.proxy.serve(l, func(string) ([]string, error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		return []string{rt.upstream}, nil
	})
	return rt, nil
}

// unlistened decides about a port that could not be opened. Whatever else is
// listening there must not be sent this cluster's records. But while kproxy
// drains, the port is its successor's, unless it was somebody else's before.
func (r *router) unlistened(node int32, port int, err error) (int, error) {
	if _, wasBusy := r.unroutable[node]; r.proxy.stopping.Err() != nil && port != 0 && !wasBusy {
		return port, nil
	}
	return 0, err
}
