package exchange

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/relay"
	"kproxy/internal/sock"
	"kproxy/internal/wire"
)

// Router maps a broker's address to the one that clients must use.
type Router interface {
	// Advertise fails for a broker that cannot be given an address.
	Advertise(node int32, host string, port int32) (string, int32, error)
	// Unroutable reports whether that is how things stand for a broker.
	Unroutable(node int32) bool
	// Listed is told of all the brokers that the cluster has now.
	Listed(brokers []kmsg.MetadataResponseBroker)
}

// metadataReply replaces the addresses, which come first, and streams the topics
// of a large reply unread. They need a change only if a broker has no address.
func (x *exchange) metadataReply(f *relay.Frame) error {
	if f.Size <= sock.WindowBytes {
		return x.addressReply(f)
	}
	var brokers []kmsg.MetadataResponseBroker
	routed := true
	head, n := wire.EditMetadataHead(f.Head(), f.Size, x.version, func(node int32, host string, port int32) (string, int32) {
		ownHost, ownPort, err := x.shared.Router.Advertise(node, host, port)
		brokers, routed = append(brokers, kmsg.MetadataResponseBroker{NodeID: node}), routed && err == nil
		return ownHost, ownPort
	})
	if head == nil || !routed {
		return x.addressReply(f)
	}
	x.shared.Router.Listed(brokers)
	return f.PassAfter(head, n)
}

// addressReply is for the replies that carry addresses but no records.
func (x *exchange) addressReply(f *relay.Frame) error {
	resp := x.header.Key.Response()
	in, err := holdReply(f, resp, x.version)
	if err != nil {
		return err
	}
	if metadata, ok := resp.(*kmsg.MetadataResponse); ok {
		x.shared.topics.see(metadata)
	}
	changed, err := x.reroute(resp)
	switch {
	case err != nil:
		return err
	case changed:
		return x.replyWith(in, resp)
	default:
		return f.Pass(nil)
	}
}

// reroute replaces every broker address in resp, so that no client goes round
// kproxy, and hides the brokers that have none. It reports whether that changed anything.
func (x *exchange) reroute(resp kmsg.Response) (changed bool, _ error) {
	var hidden nodeSet
	var cause error
	eachAddress(resp, func(node int32, host *string, port *int32) {
		if node < 0 || *port < 0 || *host == "" {
			return // an error entry names no broker
		}
		ownHost, ownPort, err := x.shared.Router.Advertise(node, *host, *port)
		if err != nil {
			hidden, cause = append(hidden, node), err
		}
		changed = changed || *host != ownHost || *port != ownPort
		*host, *port = ownHost, ownPort
	})
	switch r := resp.(type) {
	case *kmsg.MetadataResponse:
		if x.shared.Router.Listed(r.Brokers); len(hidden) > 0 && len(hidden) == len(r.Brokers) {
			return false, cause // nothing works, and a client would not say so of an empty list
		}
	case *kmsg.FetchResponse:
		changed = x.client.dropUnroutableReplicas(r) || changed
	}
	if len(hidden) > 0 {
		hidden.hide(resp)
	}
	return changed, nil
}

// eachAddress visits the broker addresses of a reply. Controllers' addresses
// are left out: they are other listeners, which kproxy does not front.
func eachAddress(resp kmsg.Response, visit func(node int32, host *string, port *int32)) {
	const controllerEndpoints = 2
	switch r := resp.(type) {
	case *kmsg.MetadataResponse:
		for i, b := range r.Brokers {
			visit(b.NodeID, &r.Brokers[i].Host, &r.Brokers[i].Port)
		}
	case *kmsg.FindCoordinatorResponse:
		if r.Version < 4 {
			visit(r.NodeID, &r.Host, &r.Port)
		}
		for i, c := range r.Coordinators {
			visit(c.NodeID, &r.Coordinators[i].Host, &r.Coordinators[i].Port)
		}
	case *kmsg.DescribeClusterResponse:
		if r.EndpointType == controllerEndpoints {
			return
		}
		for i, b := range r.Brokers {
			visit(b.NodeID, &r.Brokers[i].Host, &r.Brokers[i].Port)
		}
	case *kmsg.ProduceResponse:
		for i, b := range r.Brokers {
			visit(b.NodeID, &r.Brokers[i].Host, &r.Brokers[i].Port)
		}
	case *kmsg.FetchResponse:
		for i, b := range r.Brokers {
			visit(b.NodeID, &r.Brokers[i].Host, &r.Brokers[i].Port)
		}
	case *kmsg.ShareFetchResponse:
		for i, b := range r.NodeEndpoints {
			visit(b.NodeID, &r.NodeEndpoints[i].Host, &r.NodeEndpoints[i].Port)
		}
	case *kmsg.ShareAcknowledgeResponse:
		for i, b := range r.NodeEndpoints {
			visit(b.NodeID, &r.NodeEndpoints[i].Host, &r.NodeEndpoints[i].Port)
		}
	}
}
