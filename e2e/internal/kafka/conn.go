package kafka

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/suite"
)

// Conn sends exactly the requests that it is given, at the versions that they
// carry: no ApiVersions, no retry. Any fault of the connection fails the test.
type Conn struct {
	// ClientID goes in every request's header. The default is null.
	ClientID *string
	// Sent and Received count bytes, size prefixes included.
	Sent, Received int

	t      testing.TB
	tcp    *net.TCPConn
	lastID int32
	// awaited holds the requests that have had no reply yet, oldest first.
	awaited []sentRequest
}

type sentRequest struct {
	kmsg.Request
	id int32
}

// Dial connects to a broker or to kproxy until the test ends.
func Dial(t testing.TB, addr netip.AddrPort) *Conn {
	t.Helper()
	tcp, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(addr))
	if err != nil {
		t.Fatal(err)
	}
	c := &Conn{t: t, tcp: tcp}
	t.Cleanup(c.Close)
	return c
}

// Do sends a request and returns its reply, which must be an R.
func Do[R kmsg.Response](c *Conn, req kmsg.Request) R {
	c.t.Helper()
	c.Send(req)
	return Receive[R](c)
}

// Send writes a request without waiting for its reply.
func (c *Conn) Send(req kmsg.Request) {
	c.t.Helper()
	c.lastID++
	var options []kmsg.RequestFormatterOpt
	if c.ClientID != nil {
		options = append(options, kmsg.FormatterClientID(*c.ClientID))
	}
	frame := kmsg.NewRequestFormatter(options...).AppendRequest(nil, req, c.lastID)
	c.check(c.tcp.SetWriteDeadline(time.Now().Add(suite.Patience)))
	n, err := c.tcp.Write(frame)
	c.check(err)
	c.Sent += n
	if produce, ok := req.(*kmsg.ProduceRequest); !ok || produce.Acks != 0 {
		c.awaited = append(c.awaited, sentRequest{req, c.lastID})
	}
}

// Receive reads the reply to the oldest request that awaits one. The reply must
// have that request's correlation id and exactly the layout of its version.
func Receive[R kmsg.Response](c *Conn) R {
	c.t.Helper()
	req := c.awaited[0]
	c.awaited = c.awaited[1:]
	name := kmsg.NameForKey(req.Key())

	frame, err := c.readFrame()
	if err != nil {
		c.t.Fatalf("no reply to %s v%d from %v: %v", name, req.GetVersion(), c.tcp.RemoteAddr(), err)
	}
	if id := int32(binary.BigEndian.Uint32(frame)); id != req.id {
		c.t.Fatalf("reply to %s v%d has correlation id %d, want %d", name, req.GetVersion(), id, req.id)
	}
	body := frame[4:]
	if req.IsFlexible() && req.Key() != kmsg.ApiVersions.Int16() {
		body = body[1:] // No broker tags a reply's header.
	}
	resp, ok := req.ResponseKind().(R)
	if !ok {
		c.t.Fatalf("the reply to %s is not a %T", name, resp)
	}
	if err := resp.ReadFrom(body); err != nil {
		c.t.Fatalf("reply to %s v%d: %v", name, req.GetVersion(), err)
	}
	// kmsg ignores leftover bytes, so another version's layout could pass.
	if size := len(resp.AppendTo(nil)); size != len(body) {
		c.t.Fatalf("reply to %s v%d has %d bytes, but its fields take %d", name, req.GetVersion(), len(body), size)
	}
	return resp
}

func (c *Conn) readFrame() ([]byte, error) {
	c.check(c.tcp.SetReadDeadline(time.Now().Add(suite.Patience)))
	var size uint32
	if err := binary.Read(c.tcp, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	frame := make([]byte, size)
	_, err := io.ReadFull(c.tcp, frame)
	c.Received += 4 + len(frame)
	return frame, err
}

// AwaitClose waits for the peer to close the connection with nothing more to say.
func (c *Conn) AwaitClose() {
	c.t.Helper()
	if frame, err := c.readFrame(); !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET) {
		c.t.Fatalf("want %v to close the connection, got %d bytes and error %v", c.tcp.RemoteAddr(), len(frame), err)
	}
}

// CloseWrite tells the peer that no more requests will come.
func (c *Conn) CloseWrite() {
	c.t.Helper()
	c.check(c.tcp.CloseWrite())
}

// Close closes the connection before the test ends.
func (c *Conn) Close() { c.tcp.Close() }

func (c *Conn) check(err error) {
	if err != nil {
		c.t.Helper()
		c.t.Fatal(err)
	}
}
