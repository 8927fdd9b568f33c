package exchange

import "kproxy/internal/compat"

// translate relays a request without records that this broker may not serve in
// the client's version.
func (x *exchange) translate() error {
	_, version, err := x.upstreamVersion()
	if err != nil {
		return err
	}
	if x.translated = version != x.header.Version; !x.translated {
		return x.counted().Stream(nil)
	}
	req := x.header.Key.Request()
	in, err := x.read(req)
	if err != nil {
		return err
	}
	defer in.Lease.Release()
	group, stray := compat.StrayGroup(req)
	fit := compat.Translate(req, version)
	if stray {
		in.Lease.Release() // those requests hold no bytes, so none alias it
		return x.atCoordinator(group, req, fit)
	}
	out, err := x.encodeRequest(in, 0, req)
	if err != nil {
		return err
	}
	return x.counted().Send(out, func(frame Frame) (Frame, error) {
		resp := x.header.Key.Response()
		reply, err := decodeReply(frame, resp, version)
		if err != nil {
			return frame, err
		}
		fit(resp)
		reply.Throttle = compat.Throttle(resp, version)
		return x.encodeReply(reply, 0, resp)
	})
}
