//go:build e2e

package bench

import (
	"bufio"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/suite"
)

var (
	be        = binary.BigEndian
	formatter = kmsg.NewRequestFormatter(kmsg.FormatterClientID("bench"))
)

// conn is leaner than kafka.Conn, because the load shares its cores with what
// it measures: frames come encoded, and replies reuse one buffer.
type conn struct {
	net.Conn
	in    *bufio.Reader
	reply []byte
}

// dial opens connections that begin as a client's do, with ApiVersions and Metadata.
func (r *run) dial(via route, n int, topics ...string) []*conn {
	versions := kmsg.NewPtrApiVersionsRequest()
	versions.Version, versions.ClientSoftwareName, versions.ClientSoftwareVersion = 3, "bench", "1"
	conns := make([]*conn, n)
	for i := range conns {
		socket, err := net.Dial("tcp", via.addr.String())
		r.check(err)
		if via.tls != nil {
			config := via.tls.Clone()
			config.ServerName = via.addr.Addr().String()
			socket = tls.Client(socket, config)
		}
		r.Cleanup(func() { socket.Close() })
		c := &conn{Conn: socket, in: bufio.NewReader(socket)}
		r.check(c.allow(0))
		for id, req := range []kmsg.Request{versions, kafka.MetadataRequest(12, topics...)} {
			r.check(c.send(formatter.AppendRequest(nil, req, int32(id))))
			resp := req.ResponseKind()
			r.check(c.receive(int32(id), resp))
		}
		conns[i] = c
	}
	return conns
}

// allow bounds work that should take about this long.
func (c *conn) allow(length time.Duration) error {
	return c.SetDeadline(time.Now().Add(10*length + suite.Patience))
}

func (c *conn) send(frame []byte) error {
	_, err := c.Write(frame)
	return err
}

// receive decodes the next reply. Its bytes last until the one after.
func (c *conn) receive(id int32, resp kmsg.Response) error {
	var header [8]byte
	if _, err := io.ReadFull(c.in, header[:]); err != nil {
		return err
	}
	size := int(be.Uint32(header[:])) - 4
	if int32(be.Uint32(header[4:])) != id || size < 1 {
		return errors.New("a reply is empty or out of order")
	}
	c.reply = slices.Grow(c.reply[:0], size)[:size]
	if _, err := io.ReadFull(c.in, c.reply); err != nil {
		return err
	}
	return c.decode(resp)
}

// decode reads the latest reply.
func (c *conn) decode(resp kmsg.Response) error {
	if resp.IsFlexible() && resp.Key() != kmsg.ApiVersions.Int16() {
		return resp.ReadFrom(c.reply[1:]) // after the header's empty tags
	}
	return resp.ReadFrom(c.reply)
}

// work is what a turn got done.
type work struct {
	records int64
	// raw is the size of the batches as uncompressed v2, and delivered their size in Fetch replies.
	raw, delivered float64
}

func (w *work) add(more work) {
	w.records, w.raw, w.delivered = w.records+more.records, w.raw+more.raw, w.delivered+more.delivered
}

// together runs a job on every connection at once, and sums the work.
func (r *run) together(conns []*conn, job func(i int, c *conn) (work, error)) (total work) {
	done, errs := make([]work, len(conns)), make([]error, len(conns))
	var jobs sync.WaitGroup
	for i, c := range conns {
		r.check(c.allow(r.turn))
		jobs.Go(func() { done[i], errs[i] = job(i, c) })
	}
	jobs.Wait()
	for i := range conns {
		r.check(errs[i])
		total.add(done[i])
	}
	return total
}
