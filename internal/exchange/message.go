package exchange

import (
	"bytes"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/relay"
	"kproxy/internal/sock"
	"kproxy/internal/wire"
)

// Decoded messages take far more memory than their bytes. Frames that fit a window
// are not charged for that, so that they never wait.
const (
	costPerRequestByte = 32
	costPerReplyByte   = 8
	// costPerEntry is for frames with records, by their topics and partitions.
	costPerEntry = 768
)

// held is a frame that has been read whole and decoded. The message aliases it.
type held struct {
	frame *relay.Frame
	bytes []byte
	tags  wire.Tags
}

func charge(f *relay.Frame, cost int) error {
	if f.Size <= sock.WindowBytes {
		return nil
	}
	return f.Memory().Charge(cost)
}

// holdRequest decodes f into req.
func (x *exchange) holdRequest(f *relay.Frame, req kmsg.Request) (held, error) {
	if x.header.Size > maxDecodedWithoutRecords {
		return held{}, x.tooLarge(maxDecodedWithoutRecords, "without records")
	}
	return x.holdRequestAt(f.Size*costPerRequestByte, f, req)
}

func (x *exchange) holdRequestAt(cost int, f *relay.Frame, req kmsg.Request) (held, error) {
	frame, err := f.Hold()
	if err == nil {
		err = charge(f, cost)
	}
	if err != nil {
		return held{}, err
	}
	req.SetVersion(x.header.Version)
	tags, body, err := wire.SplitRequest(frame, req.IsFlexible())
	if err == nil && req.ReadFrom(body) != nil {
		err = wire.ErrCutShort
	}
	return held{f, frame, tags}, x.badRequest(err)
}

// badRequest names the request in err, which may be nil.
func (x *exchange) badRequest(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s v%d request: %w", x.header.Key.Name(), x.header.Version, err)
}

// holdReply decodes f into resp.
func holdReply(f *relay.Frame, resp kmsg.Response, version int16) (held, error) {
	frame, err := f.Hold()
	if key := kmsg.Key(resp.Key()); err == nil && key != kmsg.Fetch && key != kmsg.ShareFetch { // those are mostly records
		err = charge(f, f.Size*costPerReplyByte)
	}
	if err != nil {
		return held{}, err
	}
	resp.SetVersion(version)
	tags, err := wire.DecodeReply(frame, resp)
	if err != nil {
		return held{}, fmt.Errorf("%w: %w", ErrBadReply, err)
	}
	return held{f, frame, tags}, nil
}

// decodeInto is the Handler for a reply that is to outlast its frame.
func decodeInto(resp kmsg.Response, version int16) relay.Handler {
	return func(f *relay.Frame) error {
		frame, err := f.Hold()
		if err != nil {
			return err
		}
		resp.SetVersion(version)
		if _, err := wire.DecodeReply(bytes.Clone(frame), resp); err != nil {
			return fmt.Errorf("%w: %w", ErrBadReply, err)
		}
		return nil
	}
}

// buffer returns room for a frame that is about growth bytes longer than h's.
func (h held) buffer(growth int) ([]byte, error) {
	const headroom = 512 // for longer addresses, and fields that the new version adds
	return h.frame.Memory().Alloc(max(len(h.bytes)+growth, 0) + headroom)
}

// encodeRequest returns req as the frame that is to take the place of from.
func (x *exchange) encodeRequest(from held, growth int, req kmsg.Request) ([]byte, error) {
	buf, err := from.buffer(growth)
	if err != nil {
		return nil, err
	}
	return wire.AppendRequest(buf, x.header, from.tags, req)
}

// encodeReply is encodeRequest for replies.
func (x *exchange) encodeReply(from held, growth int, resp kmsg.Response) ([]byte, error) {
	buf, err := from.buffer(growth)
	if err != nil {
		return nil, err
	}
	return wire.AppendReply(buf, x.header.CorrelationID, from.tags, resp)
}

// replyWith gives the client resp in the place of from.
func (x *exchange) replyWith(from held, resp kmsg.Response) error {
	reply, err := x.encodeReply(from, 0, resp)
	if err != nil {
		return err
	}
	return from.frame.Replace(reply)
}
