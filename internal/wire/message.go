package wire

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// requestFixedLen is the size, key, version and correlation id.
const requestFixedLen = SizeLen + 8

// ReplyHeadLen is the size and correlation id, which open every reply.
const ReplyHeadLen = SizeLen + 4

// Header is a request's header.
type Header struct {
	Key           kmsg.Key
	Version       int16
	CorrelationID int32
	ClientID      string
	// Size is what the frame says that it holds. Encoding ignores it.
	Size int
	// Headerless marks a SASL token, which has none. Nor has its reply.
	Headerless bool
}

// ParseHeader reads the header from the start of a request frame. If start is
// not the whole frame, the client id ends where it does. A client id that
// equals previous is not allocated again.
func ParseHeader(start []byte, previous string) (Header, error) {
	if len(start) < requestFixedLen {
		return Header{}, fmt.Errorf("%w: %d bytes cannot hold a request header", ErrMalformed, len(start))
	}
	r := kbin.Reader{Src: start}
	size := int(r.Int32())
	h := Header{Key: kmsg.Key(r.Int16()), Version: r.Int16(), CorrelationID: r.Int32(), ClientID: previous, Size: size}
	if h.Key == kmsg.ControlledShutdown && h.Version == 0 {
		return h, nil // the one request without a client id
	}
	n := int(r.Int16())
	if !r.Ok() || n < -1 || requestFixedLen+2+n > SizeLen+size {
		return h, fmt.Errorf("%w: the client id does not fit in the request", ErrMalformed)
	}
	if id := r.Src[:min(max(n, 0), len(r.Src))]; string(id) != previous {
		h.ClientID = string(id)
	}
	return h, nil
}

// MayBeRequest tells the start of a request from that of a SASL token, other
// than PLAIN's: no API key reaches 256, and no such token begins with a zero.
func MayBeRequest(start []byte) bool { return len(start) >= requestFixedLen && start[SizeLen] == 0 }

// CorrelationID returns that of a reply, from its first ReplyHeadLen bytes.
func CorrelationID(reply []byte) (int32, error) {
	if len(reply) < ReplyHeadLen {
		return 0, fmt.Errorf("%w: %d bytes cannot hold a reply header", ErrMalformed, len(reply))
	}
	return int32(be.Uint32(reply[SizeLen:])), nil
}

// Tags are a flexible header's tagged fields, still encoded. They alias their
// frame. Nil stands for none.
type Tags []byte

// SplitRequest returns the header tags and the body of a whole request frame.
func SplitRequest(frame []byte, flexible bool) (Tags, []byte, error) {
	r := kbin.Reader{Src: frame}
	r.Span(requestFixedLen)
	r.Span(max(int(r.Int16()), 0))
	return splitTags(&r, flexible)
}

// DecodeReply reads a whole reply frame into resp, whose version must be set.
// Byte fields of resp alias the frame.
func DecodeReply(frame []byte, resp kmsg.Response) (Tags, error) {
	r := kbin.Reader{Src: frame}
	r.Span(ReplyHeadLen)
	tags, body, err := splitTags(&r, flexibleReplyHeader(resp))
	if err != nil {
		return nil, err
	}
	if err := resp.ReadFrom(body); err != nil {
		return nil, fmt.Errorf("%w: %s v%d reply: %w", ErrMalformed, kmsg.NameForKey(resp.Key()), resp.GetVersion(), err)
	}
	return tags, nil
}

// AppendRequest appends a frame with req, under h's correlation and client ids.
func AppendRequest(dst []byte, h Header, tags Tags, req kmsg.Request) ([]byte, error) {
	start := len(dst)
	dst = kbin.AppendInt32(dst, 0)
	dst = kbin.AppendInt16(dst, req.Key())
	dst = kbin.AppendInt16(dst, req.GetVersion())
	dst = kbin.AppendInt32(dst, h.CorrelationID)
	dst = kbin.AppendString(dst, h.ClientID)
	return seal(req.AppendTo(appendTags(dst, tags, req.IsFlexible())), start)
}

// AppendReply appends a frame with resp.
func AppendReply(dst []byte, correlationID int32, tags Tags, resp kmsg.Response) ([]byte, error) {
	start := len(dst)
	dst = kbin.AppendInt32(dst, 0)
	dst = kbin.AppendInt32(dst, correlationID)
	return seal(resp.AppendTo(appendTags(dst, tags, flexibleReplyHeader(resp))), start)
}

// flexibleReplyHeader excepts ApiVersions, whose reply a client must be able
// to read before it knows the version.
func flexibleReplyHeader(resp kmsg.Response) bool {
	return resp.IsFlexible() && kmsg.Key(resp.Key()) != kmsg.ApiVersions
}

func splitTags(r *kbin.Reader, flexible bool) (Tags, []byte, error) {
	start := r.Src
	if flexible {
		skipTags(r)
	}
	if !r.Ok() {
		return nil, nil, fmt.Errorf("%w: the header does not fit in the frame", ErrMalformed)
	}
	return start[:len(start)-len(r.Src)], r.Src, nil
}

// skipTags passes over tagged fields, and returns how many there were.
func skipTags(r *kbin.Reader) int {
	n := 0
	for left := r.Uvarint(); left > 0 && r.Ok(); left-- {
		r.Uvarint()
		r.Span(int(r.Uvarint()))
		n++
	}
	return n
}

func appendTags(dst []byte, tags Tags, flexible bool) []byte {
	switch {
	case !flexible:
		return dst
	case len(tags) == 0:
		return append(dst, 0)
	default:
		return append(dst, tags...)
	}
}

func seal(dst []byte, start int) ([]byte, error) {
	if dst == nil { // how kmsg reports it
		return nil, fmt.Errorf("%w: a string is longer than 32,767 bytes", ErrMalformed)
	}
	be.PutUint32(dst[start:], uint32(len(dst)-start-SizeLen))
	return dst, nil
}
