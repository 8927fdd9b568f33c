package upstream

import (
	"bufio"
	"context"
	"io"
	"net"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/compat"
	"kproxy/internal/metrics"
	"kproxy/internal/wire"
)

const (
	// OwnClientID is on the requests that kproxy makes for no client.
	OwnClientID = "kproxy"
	maxOwnReply = 64 << 20
)

// Conn is a connection to a broker, for one goroutine at a time.
type Conn struct {
	// Stream carries Kafka's protocol. It is TCP, or TLS on top of that.
	Stream net.Conn
	TCP    *net.TCPConn
	// Address is the broker's IP address and port.
	Address string
	// Versions is what the broker serves. Until the connection is Checked, it is
	// only what was last heard at this address.
	Versions compat.Versions

	dialer *Dialer
	peer   Peer
	host   string
	// received and sent, unless nil, count the bytes.
	received, sent prometheus.Counter
	replies        *bufio.Reader
	// cluster is the broker's Metadata, once the connection is checked.
	cluster *kmsg.MetadataResponse
	// renewAt is set if kproxy's own login expires.
	renewAt time.Time
}

// Peer is a broker, and whom it takes kproxy for. It is comparable.
type Peer struct {
	destination
	// certificate is the subject of the one that kproxy showed, which a reload may change.
	certificate string
}

// Peer returns the connection's.
func (c *Conn) Peer() Peer { return c.peer }

// CountBytes adds what Ask sends and receives from now on to network_bytes_total.
func (c *Conn) CountBytes() { c.received, c.sent = c.dialer.metrics.NetworkBytes(metrics.Broker) }

// RoundTrip sends req to a broker, and reads its reply into resp.
type RoundTrip func(req kmsg.Request, resp kmsg.Response) error

// Close ends the connection at once, without waiting to take leave in TLS.
func (c *Conn) Close() { _ = c.TCP.Close() } // it only fails if it is closed already

// DialOther opens a connection to another broker for the same client, and so
// with the same rights.
func (c *Conn) DialOther(ctx context.Context, address string) (*Conn, error) {
	return c.dialer.DialChecked(ctx, []string{address}, c.peer.subject)
}

// Ask makes one round trip on a connection that carries no client's requests.
func (c *Conn) Ask(ctx context.Context, clientID string, req kmsg.Request, resp kmsg.Response) error {
	return c.within(ctx, func() error {
		if c.LoginDue() {
			if err := c.RenewLogin(ctx, c.ask); err != nil {
				return err
			}
		}
		return c.askAs(clientID, req, resp)
	})
}

// within runs f, and closes the connection if ctx ends first.
func (c *Conn) within(ctx context.Context, f func() error) error {
	spare := context.AfterFunc(ctx, c.Close)
	err := f()
	if !spare() {
		return ctx.Err()
	}
	return err
}

func (c *Conn) ask(req kmsg.Request, resp kmsg.Response) error {
	return c.askAs(OwnClientID, req, resp)
}

func (c *Conn) askAs(clientID string, req kmsg.Request, resp kmsg.Response) error {
	if err := c.send(clientID, req); err != nil {
		return err
	}
	frame, err := c.receive()
	if err != nil {
		return err
	}
	resp.SetVersion(req.GetVersion())
	_, err = wire.DecodeReply(frame, resp)
	return err
}

// send gives each request its index as correlation id.
func (c *Conn) send(clientID string, requests ...kmsg.Request) (err error) {
	var frames []byte
	for i, req := range requests {
		if frames, err = wire.AppendRequest(frames, wire.Header{ClientID: clientID, CorrelationID: int32(i)}, nil, req); err != nil {
			return err
		}
	}
	n, err := c.Stream.Write(frames)
	if c.sent != nil {
		c.sent.Add(float64(n))
	}
	return err
}

func (c *Conn) receive() ([]byte, error) {
	if c.replies == nil {
		c.replies = bufio.NewReaderSize(c.Stream, wire.SizeLen)
	}
	n, err := wire.PeekLen(c.replies, maxOwnReply)
	if err != nil {
		return nil, err
	}
	frame := make([]byte, n)
	if n, err = io.ReadFull(c.replies, frame); c.received != nil {
		c.received.Add(float64(n))
	}
	return frame, err
}
