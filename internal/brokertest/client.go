package brokertest

import (
	"errors"
	"fmt"
	"net"
	"os"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Patience is how long anything may take before a test counts as hung.
const Patience = 60 * time.Second

// Client sends exactly the requests that it is given, and no ApiVersions of its own.
type Client struct {
	*Conn
	// ID is the client id. Nil is sent as null.
	ID *string
	// Sent and Received are the latest frames.
	Sent, Received []byte

	tb   testing.TB
	next int32
	due  []awaited
}

type awaited struct {
	correlationID int32
	key           kmsg.Key
	version       int16
}

// Dial connects until the test ends.
func Dial(tb testing.TB, address string) *Client {
	tb.Helper()
	raw, err := net.Dial("tcp", address)
	if err == nil {
		err = raw.SetDeadline(time.Now().Add(Patience))
	}
	if err != nil {
		tb.Fatal(err)
	}
	c := &Client{Conn: newConn(raw), ID: new("test"), tb: tb}
	tb.Cleanup(c.Close)
	return c
}

// Encode returns the frames for requests, and expects their replies.
func (c *Client) Encode(requests ...kmsg.Request) []byte {
	var frames []byte
	for _, req := range requests {
		c.next++
		c.Sent = RequestFrame(c.next, c.ID, req)
		frames = append(frames, c.Sent...)
		if produce, ok := req.(*kmsg.ProduceRequest); !ok || produce.Acks != 0 {
			c.due = append(c.due, awaited{c.next, kmsg.Key(req.Key()), req.GetVersion()})
		}
	}
	return frames
}

// Send writes requests all at once, without waiting for replies.
func (c *Client) Send(requests ...kmsg.Request) {
	c.tb.Helper()
	c.SendRaw(c.Encode(requests...))
}

// SendRaw writes bytes as they are.
func (c *Client) SendRaw(b []byte) {
	c.tb.Helper()
	if err := c.Write(b); err != nil {
		c.tb.Fatalf("writing a request: %v", err)
	}
}

// ReceiveRaw returns the next frame.
func (c *Client) ReceiveRaw() []byte {
	c.tb.Helper()
	frame, err := c.ReadFrame()
	if err != nil {
		c.tb.Fatalf("reading a reply: %v", err)
	}
	return frame
}

// Next reads the reply that is due, which must have exactly its request's layout.
func (c *Client) Next() (_ kmsg.Response, err error) {
	due := c.due[0]
	c.due = c.due[1:]
	if c.Received, err = c.ReadFrame(); err != nil {
		return nil, err
	}
	in := kbin.Reader{Src: c.Received[4:]}
	if id := in.Int32(); id != due.correlationID {
		return nil, fmt.Errorf("a reply to request %d, where %d is due", id, due.correlationID)
	}
	resp := due.key.Response()
	if resp.SetVersion(due.version); hasHeaderTags(resp) {
		kmsg.SkipTags(&in)
	}
	if due.key == kmsg.ApiVersions && len(in.Src) > 1 && in.Src[1] != 0 {
		resp.SetVersion(0) // a refusal
	}
	if err := resp.ReadFrom(in.Src); err != nil {
		return nil, err
	}
	if n := len(resp.AppendTo(nil)); n != len(in.Src) {
		return nil, fmt.Errorf("%d bytes hold a reply of %d", len(in.Src), n)
	}
	return resp, nil
}

// Receive is Next for a reply that must come.
func (c *Client) Receive() kmsg.Response {
	c.tb.Helper()
	resp, err := c.Next()
	if err != nil {
		c.tb.Fatalf("reading a reply: %v", err)
	}
	return resp
}

// Do makes one round trip.
func (c *Client) Do(req kmsg.Request) kmsg.Response {
	c.tb.Helper()
	c.Send(req)
	return c.Receive()
}

// CloseWrite half-closes the connection.
func (c *Client) CloseWrite() {
	c.tb.Helper()
	if err := c.raw.(interface{ CloseWrite() error }).CloseWrite(); err != nil {
		c.tb.Fatal(err)
	}
}

// ExpectClosed fails the test unless the peer hangs up without another byte.
func (c *Client) ExpectClosed() {
	c.tb.Helper()
	switch _, err := c.r.Peek(1); {
	case err == nil:
		c.tb.Fatal("got a reply, want the connection closed")
	case errors.Is(err, os.ErrDeadlineExceeded):
		c.tb.Fatal("the connection stayed open")
	}
}

// Eventually waits until a condition holds.
func Eventually(tb testing.TB, what string, holds func() bool) {
	tb.Helper()
	for start := time.Now(); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Since(start) > Patience {
			tb.Fatalf("gave up waiting until %s", what)
		}
	}
}
