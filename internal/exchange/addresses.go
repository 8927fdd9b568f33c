package exchange

import "github.com/twmb/franz-go/pkg/kmsg"

// editAddresses is the Edit for replies that carry addresses but no records.
func (x *exchange) editAddresses(frame Frame) (Frame, error) {
	resp := x.header.Key.Response()
	reply, err := decodeReply(frame, resp, x.header.Version)
	if err != nil {
		return frame, err
	}
	if metadata, ok := resp.(*kmsg.MetadataResponse); ok {
		x.topics.see(metadata)
	}
	changed, err := x.reroute(resp)
	if err != nil || !changed {
		return frame, err
	}
	return x.encodeReply(reply, 0, resp)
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
		ownHost, ownPort, err := x.Router.Advertise(node, *host, *port)
		if err != nil {
			hidden, cause = append(hidden, node), err
		}
		changed = changed || *host != ownHost || *port != ownPort
		*host, *port = ownHost, ownPort
	})
	switch r := resp.(type) {
	case *kmsg.MetadataResponse:
		if x.Router.Listed(r.Brokers); len(hidden) > 0 && len(hidden) == len(r.Brokers) {
			return false, cause // nothing works, and a client would not say so of an empty list
		}
	case *kmsg.FetchResponse:
		changed = x.dropUnroutableReplicas(r) || changed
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
