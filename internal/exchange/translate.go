package exchange

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/compat"
	"kproxy/internal/relay"
)

// translate relays a request without records that this broker may not serve in
// the client's version.
func (x *exchange) translate(f *relay.Frame) error {
	if err := x.chooseVersion(); err != nil {
		return err
	}
	if !x.translated() {
		return x.forward(f, nil, relay.Pass)
	}
	req := x.header.Key.Request()
	in, err := x.holdRequest(f, req)
	if err != nil {
		return err
	}
	group, stray := compat.StrayGroup(req)
	fit := compat.Translate(req, x.version)
	if stray {
		f.Memory().Keep() // those requests hold no bytes, so none alias the frame
		return x.atCoordinator(group, req, fit)
	}
	request, err := x.encodeRequest(in, 0, req)
	if err != nil {
		return err
	}
	return x.send(f, request, func(f *relay.Frame) error {
		resp := x.header.Key.Response()
		in, err := holdReply(f, resp, x.version)
		if err != nil {
			return err
		}
		fit(resp)
		x.fitThrottle(resp)
		return x.replyWith(in, resp)
	})
}

// Before KIP-219 a broker held a reply back, and reported that time as spent. Now
// it answers at once, and reads no more until the throttle ends.
const firstProduceAfterKIP219 = 6

// throttle makes kproxy read no more for as long as the broker will not.
func (x *exchange) throttle(d time.Duration) {
	if d > 0 && x.versions.Serves(kmsg.Produce, firstProduceAfterKIP219) {
		x.client.conn.Throttle(d)
	}
}

// fitThrottle is throttle for a decoded reply, which has the client's version by now.
func (x *exchange) fitThrottle(resp kmsg.Response) { x.throttle(compat.Throttle(resp, x.version)) }
