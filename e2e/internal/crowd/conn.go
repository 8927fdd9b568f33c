// Package crowd makes the crowds of slow, stuck and greedy clients that the
// isolation benchmark and its small cases share. They speak on raw connections
// and decode little, because they share their cores with what they measure.
package crowd

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/kafka"
)

// The Fetch versions that the clients here speak.
const (
	// NewFetch is streamed unless a rule touches it.
	NewFetch = 18
	// OldFetch must be converted to format v1.
	OldFetch = 3
)

const produceVersion = 11

var be = binary.BigEndian

// Route is the way that a client takes, and the name that it gives.
type Route struct {
	Addr     netip.AddrPort
	TLS      *tls.Config
	ClientID string
}

func (r Route) encode(req kmsg.Request) []byte {
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID(r.ClientID)).AppendRequest(nil, req, 0)
}

// conn lasts until it is closed or its context ends.
type conn struct {
	net.Conn
	route Route
	tcp   *net.TCPConn
	in    *bufio.Reader
	buf   []byte
}

func (r Route) dial(ctx context.Context) (*conn, error) {
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", r.Addr.String())
	if err != nil {
		return nil, err
	}
	c := &conn{Conn: socket, route: r, tcp: socket.(*net.TCPConn)}
	context.AfterFunc(ctx, func() { socket.Close() })
	if r.TLS != nil {
		config := r.TLS.Clone()
		config.ServerName = r.Addr.Addr().String()
		c.Conn = tls.Client(socket, config)
	}
	c.in = bufio.NewReader(c.Conn)
	return c, nil
}

// open begins as a client does, with ApiVersions and Metadata.
func (r Route) open(ctx context.Context, topics ...string) (*conn, error) {
	c, err := r.dial(ctx)
	if err != nil {
		return nil, err
	}
	for _, req := range []kmsg.Request{kmsg.NewPtrApiVersionsRequest(), kafka.MetadataRequest(12, topics...)} {
		if _, err := c.ask(r.encode(req)); err != nil {
			c.Close()
			return nil, err
		}
	}
	return c, nil
}

func (c *conn) ask(request []byte) (reply []byte, err error) {
	if _, err := c.Write(request); err != nil {
		return nil, err
	}
	return c.receive()
}

// receive returns the next reply without its size, in bytes that last until the one after.
func (c *conn) receive() ([]byte, error) {
	var size [4]byte
	if _, err := io.ReadFull(c.in, size[:]); err != nil {
		return nil, err
	}
	n := int(be.Uint32(size[:]))
	c.buf = slices.Grow(c.buf[:0], n)[:n]
	_, err := io.ReadFull(c.in, c.buf)
	return c.buf, err
}

// flexibleHeader is the size of a correlation id and no tags.
const flexibleHeader = 5

// acknowledgement reads the reply to a Produce, and returns the first record's offset.
func (c *conn) acknowledgement() (int64, error) {
	reply, err := c.receive()
	if err != nil {
		return 0, err
	}
	resp := kmsg.ProduceResponse{Version: produceVersion}
	if err := resp.ReadFrom(reply[flexibleHeader:]); err != nil {
		return 0, err
	}
	answer := resp.Topics[0].Partitions[0]
	return answer.BaseOffset, kerr.ErrorForCode(answer.ErrorCode)
}

// lost tells the end of a connection from a wrong answer on it.
func lost(err error) bool {
	var network *net.OpError
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, os.ErrClosed) || errors.As(err, &network)
}
