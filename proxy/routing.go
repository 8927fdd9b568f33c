package proxy

import (
	"cmp"
	"fmt"
	"math"
	"net"
	"strconv"
	"sync"
)

// router gives each broker the address that clients must use for it.
type router struct {
	Routing
	proxy      *Proxy
	listenHost string
	listenPort int

	mu    sync.Mutex
	nodes map[int32]*route // in mode Ports
}

// route is one broker's port.
type route struct {
	port     int
	upstream string
}

func newRouter(p *Proxy, o Options, bootstrap net.Listener) *router {
	r := &router{Routing: o.Routing, proxy: p, listenPort: portOf(bootstrap), nodes: map[int32]*route{}}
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

// Advertise implements exchange.Router. In mode Ports, the address works by the
// time that it is returned.
func (r *router) Advertise(node int32, host string, port int32) (string, int32, error) {
	switch r.Mode {
	case Sidecar:
		return host, int32(r.AdvertisedPort), nil
	case Ports:
		own, err := r.open(node, host, int(port))
		return r.AdvertisedHost, int32(own), err
	default:
		return host, port, nil
	}
}

func (r *router) open(node int32, host string, port int) (int, error) {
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
	if host == r.AdvertisedHost && (port == own || port == r.listenPort) {
		return 0, fmt.Errorf("%w: broker %d advertises %s, which is kproxy itself; use routing.mode: direct", errNoRoute, node, upstream)
	}
	if rt == nil {
		if rt, err = r.listenFor(own); err != nil {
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

func (r *router) listenFor(port int) (*route, error) {
	l, err := r.proxy.listen(net.JoinHostPort(r.listenHost, strconv.Itoa(port)))
	if err != nil {
		return nil, err
	}
	rt := &route{port: portOf(l)}
	r.proxy.serve(l, func() []string {
		r.mu.Lock()
		defer r.mu.Unlock()
		return []string{rt.upstream}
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
