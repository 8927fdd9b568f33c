package exchange

import (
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
	case precedesLogin(h.Key):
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
	if h := x.header; h.Key != kmsg.Produce && h.Size > maxDecodedWithoutRecords {
		return tooLarge(h, maxDecodedWithoutRecords, "without records")
	}
	return nil
}
