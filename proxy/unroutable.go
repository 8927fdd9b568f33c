package proxy

import (
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// retryEvery is how often a busy port is tried, besides whenever a reply names its broker.
const retryEvery = time.Second

// unroutable is a broker of the cluster that cannot be given an address.
type unroutable struct {
	Broker
	host string
	port int32
}

// noteUnroutable needs r.mu. It logs a fault once, while it lasts.
func (r *router) noteUnroutable(b Broker, host string, port int32) {
	if before, known := r.unroutable[b.NodeID]; !known || before.Fault != b.Fault && r.proxy.stopping.Err() == nil {
		r.proxy.log.Error("a broker has no address, so clients are told that it is offline", "node", b.NodeID, "broker", b.Address, "cause", b.Fault)
	}
	r.unroutable[b.NodeID] = unroutable{b, host, port}
}

// Unroutable implements exchange.Router.
func (r *router) Unroutable(node int32) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, ok := r.unroutable[node]
	return ok
}

// Listed implements exchange.Router.
func (r *router) Listed(brokers []kmsg.MetadataResponseBroker) {
	if len(brokers) == 0 {
		return // from a broker that is starting, and knows of none yet
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for node := range r.unroutable {
		if !slices.ContainsFunc(brokers, func(b kmsg.MetadataResponseBroker) bool { return b.NodeID == node }) {
			delete(r.unroutable, node)
			r.seen.excuse(node)
			r.proxy.log.Info("a broker that had no address has left the cluster", "node", node)
		}
	}
}

// routeAll takes the cluster's list of brokers. It fails only if none has a route.
func (r *router) routeAll(brokers []kmsg.MetadataResponseBroker) error {
	var errs []error
	for _, b := range brokers {
		if _, _, err := r.Advertise(b.NodeID, b.Host, b.Port); err != nil {
			errs = append(errs, err)
		}
	}
	if r.Listed(brokers); len(errs) < len(brokers) {
		return nil
	}
	return errors.Join(errs...)
}

// retryUnroutable opens ports that have come free. No reply may name their brokers
// for long: kproxy cannot ask a cluster that wants a login.
func (r *router) retryUnroutable() {
	for r.Mode == Ports && pause(r.proxy.stopping, retryEvery, nil) {
		r.mu.Lock()
		for node, u := range r.unroutable {
			_, _, _ = r.advertise(node, u.host, u.port, u.LastSeen) // it notes a failure itself
		}
		r.mu.Unlock()
	}
}

// unroutableByNode has every broker that has a route or needs one.
func (r *router) unroutableByNode() map[int32]bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	all := map[int32]bool{}
	for node := range r.nodes {
		all[node] = false
	}
	for node := range r.unroutable {
		all[node] = true
	}
	return all
}
