package upstream

import (
	"bufio"
	"context"
	"io"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/compat"
	"kproxy/internal/wire"
)

const (
	// OwnClientID is on the requests that kproxy makes for no client.
	OwnClientID = "kproxy"
	// askTimeout bounds kproxy's own requests. Kafka 0.9 meets ApiVersions with silence.
	askTimeout  = 5 * time.Second
	maxOwnReply = 64 << 20
)

// Conn is a connection to a broker, for one goroutine at a time.
type Conn struct {
	// Stream carries Kafka's protocol. It is TCP, or TLS on top of that.
	Stream net.Conn
	TCP    *net.TCPConn

	dialer        *Dialer
	host, subject string
	// served is known once kproxy has logged in, and renewAt if that login expires.
	served  compat.Versions
	renewAt time.Time
}

// Close ends the connection at once, without waiting to take leave in TLS.
func (c *Conn) Close() { _ = c.TCP.Close() } // it only fails if it is closed already

// Ask makes one round trip on a connection that carries no client's requests.
func (c *Conn) Ask(ctx context.Context, clientID string, req kmsg.Request, resp kmsg.Response) error {
	if c.LoginDue() {
		if err := c.RenewLogin(ctx, c.direct(ctx)); err != nil {
			return err
		}
	}
	return c.ask(ctx, clientID, req, resp)
}

func (c *Conn) direct(ctx context.Context) RoundTrip {
	return func(req kmsg.Request, resp kmsg.Response) error { return c.ask(ctx, OwnClientID, req, resp) }
}

func (c *Conn) ask(ctx context.Context, clientID string, req kmsg.Request, resp kmsg.Response) error {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = c.TCP.SetDeadline(time.Now()) })()

	frame, err := wire.AppendRequest(nil, wire.Header{ClientID: clientID}, nil, req)
	if err != nil {
		return err
	}
	if _, err := c.Stream.Write(frame); err != nil {
		return err
	}
	r := bufio.NewReader(c.Stream)
	n, err := wire.PeekLen(r, maxOwnReply)
	if err != nil {
		return err
	}
	frame = make([]byte, n)
	if _, err := io.ReadFull(r, frame); err != nil {
		return err
	}
	resp.SetVersion(req.GetVersion())
	_, err = wire.DecodeReply(frame, resp)
	return err
}
