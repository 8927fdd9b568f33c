package proxy

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// router gives each broker the address that clients must use for it.
type router struct {
	Routing
	proxy      *Proxy
	bootstrap  []string
	listenHost string
	listenPort int
	seen       brokerList

	mu    sync.Mutex
	nodes map[int32]*route // in modes Ports and SNI
}

// route is the way to one broker.
type route struct {
	port     int
	upstream string
}

func newRouter(p *Proxy, o Options, bootstrap net.Listener) *router {
	r := &router{Routing: o.Routing, proxy: p, bootstrap: slices.Clone(o.Bootstrap), listenPort: portOf(bootstrap), nodes: map[int32]*route{}}
	host, port, _ := net.SplitHostPort(o.Listen) // it has been listened on
	r.listenHost = host
	r.AdvertisedHost = cmp.Or(r.AdvertisedHost, host)
	r.AdvertisedPort = cmp.Or(r.AdvertisedPort, r.listenPort)
	if port != "0" {
		r.FirstPort = cmp.Or(r.FirstPort, r.listenPort+1)
	}
	return r
}

func portOf(l net.Listener) int {
	return l.Addr().(*net.TCPAddr).Port // every listener is TCP
}

// routesNodes reports whether clients reach each broker through this one kproxy.
func (m Mode) routesNodes() bool { return m == Ports || m == SNI }

// add routes to the brokers that are known from the start.
func (r *router) add(brokers map[int32]string) error {
	for _, node := range slices.Sorted(maps.Keys(brokers)) {
		host, digits, err := net.SplitHostPort(brokers[node])
		port, portErr := strconv.ParseUint(digits, 10, 16)
		if err := cmp.Or(err, portErr); err != nil {
			return fmt.Errorf("broker %d: %w", node, err)
		}
		if _, _, err := r.Advertise(node, host, int32(port)); err != nil {
			return err
		}
	}
	return nil
}

// Advertise implements exchange.Router. In modes Ports and SNI, the address
// works by the time that it is returned.
func (r *router) Advertise(node int32, host string, port int32) (string, int32, error) {
	ownHost, ownPort, err := r.addressFor(node, host, port)
	b := Broker{NodeID: node, Address: hostPort(host, port), LastSeen: time.Now()}
	if err == nil {
		b.Advertised = hostPort(ownHost, ownPort)
	}
	r.seen.note(b)
	return ownHost, ownPort, err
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
	r.mu.Lock()
	defer r.mu.Unlock()
	rt := r.nodes[node]
	if rt != nil && rt.upstream == upstream {
		return rt.port, nil
	}
	own, err := r.portFor(node)
	if err != nil {
		return 0, err
	}
	if strings.EqualFold(host, ownHost) && (port == own || port == r.listenPort) {
		return 0, fmt.Errorf("%w: broker %d advertises %s, which is kproxy itself; use routing.mode: direct", errNoRoute, node, upstream)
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

// portFor returns a broker's port, or 0 if any free one will do. It follows
// from the node id alone, so that all instances and restarts agree.
func (r *router) portFor(node int32) (int, error) {
	if r.Mode == SNI {
		return r.AdvertisedPort, nil
	}
	if r.FirstPort == 0 {
		return 0, nil
	}
	port := int64(r.FirstPort) + int64(node) - int64(r.FirstNodeID)
	if node < r.FirstNodeID || port > math.MaxUint16 {
		return 0, fmt.Errorf("%w: node id %d has no port from %d up; set routing.first_node_id, now %d, to the lowest node id",
			errNoRoute, node, r.FirstPort, r.FirstNodeID)
	}
	return int(port), nil
}

func (r *router) newRoute(port int) (*route, error) {
	if r.Mode == SNI {
		return &route{port: port}, nil
	}
	l, err := r.proxy.listen(net.JoinHostPort(r.listenHost, strconv.Itoa(port)))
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
// drains, the port is its successor's, and the reply at hand is still due.
func (r *router) unlistened(node int32, port int, err error) (int, error) {
	if r.proxy.stopping.Err() != nil && port != 0 {
		return port, nil
	}
	return 0, fmt.Errorf("%w: broker %d: %w", errNoRoute, node, err)
}
