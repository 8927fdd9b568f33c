package exchange

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/wire"
)

// Decoded messages take far more memory than their bytes.
const (
	costPerByte         = 32
	costPerProduceEntry = 768
	// Smaller frames are not charged for this, so that they never wait.
	chargedFrom = 16 << 10
)

// received is a frame that has been decoded. The message aliases it.
type received struct {
	Frame
	tags wire.Tags
}

// read decodes the current request into req. The caller releases the frame.
func (x *exchange) read(req kmsg.Request) (received, error) {
	if err := x.mayRead(); err != nil {
		return received{}, err
	}
	frame, err := x.relay.Read()
	if err != nil {
		return received{}, err
	}
	req.SetVersion(x.header.Version)
	tags, err := decodeRequest(frame, req)
	if err != nil {
		frame.Lease.Release()
		return received{}, fmt.Errorf("%s v%d request: %w", x.header.Key.Name(), x.header.Version, err)
	}
	return received{frame, tags}, nil
}

func decodeRequest(frame Frame, req kmsg.Request) (wire.Tags, error) {
	tags, body, err := wire.SplitRequest(frame.Bytes, req.IsFlexible())
	if err != nil {
		return nil, err
	}
	cost, err := decodingCost(req, body)
	if err == nil && len(frame.Bytes) >= chargedFrom {
		err = frame.Lease.Charge(cost)
	}
	if err != nil {
		return nil, err
	}
	if err := req.ReadFrom(body); err != nil {
		return nil, fmt.Errorf("%w: its fields do not fit its size", wire.ErrMalformed)
	}
	return tags, nil
}

func decodingCost(req kmsg.Request, body []byte) (int, error) {
	if kmsg.Key(req.Key()) != kmsg.Produce {
		return len(body) * costPerByte, nil
	}
	outline, err := wire.WalkProduce(body, req.GetVersion(), nil)
	if outline.Entries > maxProduceEntries {
		return 0, fmt.Errorf("%w: %d topics and partitions, where the limit is %d", wire.ErrMalformed, outline.Entries, maxProduceEntries)
	}
	return outline.Entries * costPerProduceEntry, err
}

func decodeReply(frame Frame, resp kmsg.Response, version int16) (received, error) {
	resp.SetVersion(version)
	tags, err := wire.DecodeReply(frame.Bytes, resp)
	if err != nil {
		return received{}, fmt.Errorf("%w: %w", ErrBadReply, err)
	}
	return received{frame, tags}, nil
}

// encodeRequest builds a frame under the lease of from, which then holds nothing
// else. The frame will be about growth bytes longer than from's.
func (x *exchange) encodeRequest(from received, growth int, req kmsg.Request) (Frame, error) {
	return from.replace(growth, func(dst []byte) ([]byte, error) { return wire.AppendRequest(dst, x.header, from.tags, req) })
}

// encodeReply is encodeRequest for replies.
func (x *exchange) encodeReply(from received, growth int, resp kmsg.Response) (Frame, error) {
	return from.replace(growth, func(dst []byte) ([]byte, error) {
		return wire.AppendReply(dst, x.header.CorrelationID, from.tags, resp)
	})
}

// spliceReply is encodeReply for a reply whose records are in pieces. They are
// written from where they lie if they are large, and if that does not keep much
// more memory than the reply's own size until the client has read it.
func (x *exchange) spliceReply(from received, resp kmsg.Response, holes []wire.Hole) (Frame, error) {
	const worthAWrite = 16 << 10 // which is what each piece takes with TLS
	pieces, err := wire.SpliceReply(x.header.CorrelationID, from.tags, resp, holes)
	if err != nil {
		return from.Frame, err
	}
	size := wire.Len(pieces)
	if size/len(pieces) >= worthAWrite && from.Delay == 0 && from.Lease.KeepAround(pieces) <= size+size/2 {
		return Frame{Pieces: pieces, Lease: from.Lease, Throttle: from.Throttle}, nil
	}
	return from.replace(size-len(from.Bytes), func(dst []byte) ([]byte, error) {
		for _, piece := range pieces {
			dst = append(dst, piece...)
		}
		return dst, nil
	})
}

func (r received) replace(growth int, encode func(dst []byte) ([]byte, error)) (Frame, error) {
	if r.Lease == nil {
		var err error
		r.Bytes, err = encode(nil)
		return r.Frame, err
	}
	const headroom = 512 // for longer addresses, and fields that the new version adds
	buf, err := r.Lease.Alloc(max(len(r.Bytes)+growth, 0) + headroom)
	if err != nil {
		return r.Frame, err
	}
	if r.Bytes, err = encode(buf); err == nil {
		r.Lease.Keep(r.Bytes)
	}
	return r.Frame, err
}

// do is an exclusive round trip with a request of kproxy's own making. The
// caller releases the reply, which resp aliases.
func (x *exchange) do(req kmsg.Request, resp kmsg.Response) (received, error) {
	request, err := x.encodeRequest(received{}, 0, req)
	if err != nil {
		return received{}, err
	}
	frame, err := x.relay.RoundTrip(kmsg.Key(req.Key()), request)
	if err != nil {
		return received{}, err
	}
	reply, err := decodeReply(frame, resp, req.GetVersion())
	if err != nil {
		frame.Lease.Release()
	}
	return reply, err
}

// answer replies with a message that has no frame of its own.
func (x *exchange) answer(resp kmsg.Response, throttle time.Duration) error {
	frame, err := x.encodeReply(received{Frame: Frame{Throttle: throttle}}, 0, resp)
	if err != nil {
		return err
	}
	return x.counted().Answer(frame)
}
