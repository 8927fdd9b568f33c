package brokertest

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Conn is one end of a connection that carries frames. Frames include their size.
type Conn struct {
	raw net.Conn
	r   *bufio.Reader
}

func newConn(raw net.Conn) *Conn { return &Conn{raw, bufio.NewReader(raw)} }

// ReadFrame reads the next frame.
func (c *Conn) ReadFrame() ([]byte, error) {
	size, err := c.r.Peek(4)
	if err != nil {
		return nil, err
	}
	frame := make([]byte, 4+int(binary.BigEndian.Uint32(size)))
	_, err = io.ReadFull(c.r, frame)
	return frame, err
}

// Write sends bytes as they are.
func (c *Conn) Write(b []byte) error {
	_, err := c.raw.Write(b)
	return err
}

// Close hangs up.
func (c *Conn) Close() { _ = c.raw.Close() }

// Frame joins parts and puts their size in front.
func Frame(parts ...[]byte) []byte {
	content := slices.Concat(parts...)
	return append(kbin.AppendInt32(nil, int32(len(content))), content...)
}

// RequestHeader returns a header without tagged fields.
func RequestHeader(key kmsg.Key, version int16, correlationID int32, clientID *string) []byte {
	h := kbin.AppendInt16(kbin.AppendInt16(nil, key.Int16()), version)
	return kbin.AppendNullableString(kbin.AppendInt32(h, correlationID), clientID)
}

// RequestFrame encodes a request.
func RequestFrame(correlationID int32, clientID *string, req kmsg.Request) []byte {
	h := RequestHeader(kmsg.Key(req.Key()), req.GetVersion(), correlationID, clientID)
	if req.IsFlexible() {
		h = append(h, 0)
	}
	return Frame(req.AppendTo(h))
}

// ReplyFrame encodes a reply.
func ReplyFrame(correlationID int32, resp kmsg.Response) []byte {
	h := kbin.AppendInt32(nil, correlationID)
	if hasHeaderTags(resp) {
		h = append(h, 0)
	}
	return Frame(resp.AppendTo(h))
}

func hasHeaderTags(resp kmsg.Response) bool {
	return resp.IsFlexible() && kmsg.Key(resp.Key()) != kmsg.ApiVersions
}

// Request is a request as the broker got it.
type Request struct {
	Conn          *Conn
	Frame         []byte
	Key           kmsg.Key
	Version       int16
	CorrelationID int32
	ClientID      string
	// Body is nil for an API that kmsg does not know.
	Body kmsg.Request

	replied atomic.Pointer[[]byte]
}

func parseRequest(c *Conn, frame []byte) (*Request, error) {
	in := kbin.Reader{Src: frame[4:]}
	r := &Request{Conn: c, Frame: frame, Key: kmsg.Key(in.Int16()), Version: in.Int16(), CorrelationID: in.Int32()}
	if id := in.NullableString(); id != nil {
		r.ClientID = *id
	}
	if r.Body = r.Key.Request(); r.Body == nil || !in.Ok() {
		return r, in.Complete()
	}
	if r.Body.SetVersion(r.Version); r.Body.IsFlexible() {
		kmsg.SkipTags(&in)
	}
	return r, r.Body.ReadFrom(in.Src)
}

// Encode returns the frame that answers r with resp, whose version it sets.
func (r *Request) Encode(resp kmsg.Response) []byte {
	resp.SetVersion(r.Version)
	return ReplyFrame(r.CorrelationID, resp)
}

// Reply answers the request.
func (r *Request) Reply(resp kmsg.Response) { r.ReplyRaw(r.Encode(resp)) }

// ReplyRaw answers with bytes as they are.
func (r *Request) ReplyRaw(frame []byte) {
	r.replied.Store(&frame)
	if r.Conn.Write(frame) != nil {
		r.Conn.Close()
	}
}

// Replied returns the answer, or nil if none has been given.
func (r *Request) Replied() []byte {
	if frame := r.replied.Load(); frame != nil {
		return *frame
	}
	return nil
}
