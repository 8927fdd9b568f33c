package exchange

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/wire"
)

// Only records need the room of limits.max_frame_bytes. These bounds on the
// other requests are well above any real one.
const (
	// maxBeforeLogin is also a broker's sasl.server.max.receive.size.
	maxBeforeLogin           = 512 << 10
	maxDecodedWithoutRecords = 4 << 20
	maxWithoutRecords        = 16 << 20
	maxProduceEntries        = 1 << 17
)

// checkSize refuses a request by its header alone.
func checkSize(h wire.Header) error {
	switch {
	case h.Size <= maxBeforeLogin:
		return nil
	case h.Key == kmsg.ApiVersions, h.Key == kmsg.SASLHandshake, h.Key == kmsg.SASLAuthenticate:
		return tooLarge(h, maxBeforeLogin, "before a login")
	case h.Key == kmsg.Produce, APILabel(h.Key) == unknown:
		return nil
	case h.Key == kmsg.LeaderAndISR, h.Key == kmsg.UpdateMetadata:
		return nil // a controller lists every partition of the cluster
	case h.Size > maxWithoutRecords:
		return tooLarge(h, maxWithoutRecords, "without records")
	}
	return nil
}

// CheckToken refuses a SASL token whose frame has n bytes, if that is too many.
func CheckToken(n int) error {
	if size := n - wire.SizeLen; size > maxBeforeLogin {
		return fmt.Errorf("%w: a SASL token has %d bytes, where the limit before a login is %d", wire.ErrMalformed, size, maxBeforeLogin)
	}
	return nil
}

func tooLarge(h wire.Header, limit int, where string) error {
	return fmt.Errorf("%w: a %s request has %d bytes, where the limit %s is %d", wire.ErrMalformed, h.Key.Name(), h.Size, where, limit)
}

// mayRead decides whether the current request may take up memory.
func (x *exchange) mayRead() error {
	switch h := x.header; {
	case h.Key != kmsg.Produce && h.Size > maxDecodedWithoutRecords:
		return tooLarge(h, maxDecodedWithoutRecords, "without records")
	case h.Size > maxBeforeLogin:
		return x.awaitAdmission()
	}
	return nil
}

// awaitAdmission comes before kproxy spends much on a connection.
//
// kproxy cannot see whether a listener wants a login, nor, for most mechanisms,
// when one is complete. So it asks the broker something harmless, once. A broker
// that is not satisfied hangs up, as it would have on the client's request.
func (x *exchange) awaitAdmission() error {
	if x.admitted {
		return nil
	}
	versions, err := x.brokerVersions()
	if err != nil {
		return err
	}
	req, resp := kmsg.NewPtrMetadataRequest(), kmsg.NewPtrMetadataResponse()
	req.Version, req.Topics = 1, []kmsg.MetadataRequestTopic{} // v0 cannot ask for none
	if !versions.Serves(kmsg.Metadata, req.Version) {
		return nil
	}
	reply, err := x.do(req, resp)
	reply.Lease.Release()
	if errors.Is(err, ErrDraining) {
		return nil // a write with acks=0 must still go out
	}
	x.admitted = err == nil
	return err
}
