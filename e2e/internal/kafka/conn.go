package kafka

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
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
	tcp    stream
	lastID int32
	// awaited holds the requests that have had no reply yet, oldest first.
	awaited []sentRequest
}

// stream is a TCP connection, with or without TLS.
type stream interface {
	net.Conn
	CloseWrite() error
}

// ErrNoReply marks a request that failed with its connection.
var ErrNoReply = errors.New("no reply")

type sentRequest struct {
	kmsg.Request
	id int32
}

// Dial connects to a broker or to kproxy until the test ends.
func Dial(t testing.TB, addr netip.AddrPort) *Conn {
	t.Helper()
	c, err := dial(addr)
	if err != nil {
		t.Fatal(err)
	}
	c.t = t
	t.Cleanup(c.Close)
	return c
}

func dial(addr netip.AddrPort) (*Conn, error) {
	tcp, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(addr))
	return &Conn{tcp: tcp}, err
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
	c.check(c.send(req))
}

func (c *Conn) send(req kmsg.Request) error {
	c.lastID++
	var options []kmsg.RequestFormatterOpt
	if c.ClientID != nil {
		options = append(options, kmsg.FormatterClientID(*c.ClientID))
	}
	if produce, ok := req.(*kmsg.ProduceRequest); !ok || produce.Acks != 0 {
		c.awaited = append(c.awaited, sentRequest{req, c.lastID})
	}
	return c.write(kmsg.NewRequestFormatter(options...).AppendRequest(nil, req, c.lastID))
}

func (c *Conn) write(frame []byte) error {
	if err := c.tcp.SetWriteDeadline(time.Now().Add(suite.Patience)); err != nil {
		return err
	}
	n, err := c.tcp.Write(frame)
	c.Sent += n
	return err
}

// Receive reads the reply to the oldest request that awaits one. The reply must
// have that request's correlation id and exactly the layout of its version.
func Receive[R kmsg.Response](c *Conn) R {
	c.t.Helper()
	resp, err := receive[R](c)
	c.check(err)
	return resp
}

func receive[R kmsg.Response](c *Conn) (R, error) {
	req := c.awaited[0]
	c.awaited = c.awaited[1:]
	name := fmt.Sprintf("%s v%d", kmsg.NameForKey(req.Key()), req.GetVersion())
	resp, ok := req.ResponseKind().(R)
	if !ok {
		return resp, fmt.Errorf("the reply to %s is not a %T", name, resp)
	}

	frame, err := c.readFrame()
	if err != nil {
		return resp, fmt.Errorf("%w to %s from %v: %w", ErrNoReply, name, c.tcp.RemoteAddr(), err)
	}
	if id := int32(binary.BigEndian.Uint32(frame)); id != req.id {
		return resp, fmt.Errorf("reply to %s has correlation id %d, want %d", name, id, req.id)
	}
	body := frame[4:]
	if req.IsFlexible() && req.Key() != kmsg.ApiVersions.Int16() {
		body = body[1:] // No broker tags a reply's header.
	}
	if err := resp.ReadFrom(body); err != nil {
		return resp, fmt.Errorf("reply to %s: %w", name, err)
	}
	// kmsg ignores leftover bytes, so another version's layout could pass.
	if size := len(resp.AppendTo(nil)); size != len(body) {
		return resp, fmt.Errorf("reply to %s has %d bytes, but its fields take %d", name, len(body), size)
	}
	return resp, nil
}

func (c *Conn) readFrame() ([]byte, error) {
	if err := c.tcp.SetReadDeadline(time.Now().Add(suite.Patience)); err != nil {
		return nil, err
	}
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

// Alive reports whether a request for Metadata is still answered.
func (c *Conn) Alive() bool {
	if c.send(MetadataRequest(9)) != nil {
		return false
	}
	_, err := receive[*kmsg.MetadataResponse](c)
	return err == nil
}

// Closed reports whether the peer has closed a connection that awaits no reply.
// Unlike Alive, it leaves the connection idle.
func (c *Conn) Closed() bool {
	c.t.Helper()
	c.check(c.tcp.SetReadDeadline(time.Now().Add(time.Millisecond)))
	_, err := c.tcp.Read(make([]byte, 1))
	return !errors.Is(err, os.ErrDeadlineExceeded)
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
