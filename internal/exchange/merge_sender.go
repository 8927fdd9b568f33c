package exchange

import (
	"context"
	"errors"
	"maps"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/compat"
	"kproxy/internal/merge"
	"kproxy/internal/metrics"
	"kproxy/internal/record"
	"kproxy/internal/relay"
	"kproxy/internal/sock"
	"kproxy/internal/upstream"
	"kproxy/internal/wire"
	"kproxy/rewrite"
)

var errOtherVersions = errors.New("the broker now serves other versions")

// sender is a group's way to its broker.
type sender struct {
	// x is of no client, and has only what all share.
	x   *exchange
	key merge.Key
	// owner is the connection of a client with its own login. Without one, broker is the group's own, or nil.
	owner  *relay.Conn
	broker *upstream.Conn
}

func (x *exchange) newSender(key merge.Key) *sender {
	s := &sender{x: &exchange{shared: x.shared, settings: x.settings}, key: key}
	if key.Owner != nil {
		s.owner = x.client.conn
	}
	return s
}

// Connect replaces a connection that the broker has closed, while it is still sure
// that the broker has none of the next request.
func (s *sender) Connect(ctx context.Context) (err error) {
	if s.owner != nil || s.broker != nil && !sock.HungUp(s.broker.TCP) {
		return nil
	}
	s.Close()
	if s.broker, err = s.x.shared.Dialer.DialPeer(ctx, s.key.Peer); err != nil {
		return err
	}
	if s.broker.CountBytes(); !s.broker.Versions.Serves(kmsg.Produce, s.key.Version) {
		s.Close()
		return errOtherVersions
	}
	return nil
}

func (s *sender) Compress(to merge.Partition, plain record.Batch, came codec.Codec) (record.Batch, time.Duration, error) {
	x, j := s.x, &job{dir: metrics.Produce}
	x.add(j, topicKey{x.shared.topics.name(to.Topic, to.TopicID), to.TopicID}, rewrite.Partition{Records: plain, Policy: rewrite.Policy{Target: s.key.Rule.Target}})
	if t := &j.parts[0].Policy.Target; !t.Recompress || t.Codec == codec.Zstd && s.key.Version < compat.ProduceZstd {
		*t = rewrite.Target{Recompress: true, Codec: came}
	}
	out, err := x.shared.Rewriter.Produce(nil, j.parts, x.shared.maxRecordBytes()) // the writes have paid for its memory
	if err != nil {
		return nil, 0, err
	}
	x.observeWork(j, &out)
	return out.Results[0].Records(), out.Tally.CPU(), nil
}

func (s *sender) Produce(ctx context.Context, req *kmsg.ProduceRequest) (*kmsg.ProduceResponse, error) {
	resp := kmsg.NewPtrProduceResponse()
	if s.owner != nil {
		header := wire.Header{Key: kmsg.Produce, Version: req.Version, ClientID: s.key.ClientID}
		request, err := wire.AppendRequest(nil, header, nil, req)
		if err != nil {
			return nil, err
		}
		return resp, s.owner.AskAside(header, request, decodeInto(resp, req.Version))
	}
	start := time.Now()
	if err := s.broker.Ask(ctx, s.key.ClientID, req, resp); err != nil {
		s.Close()
		return nil, err
	}
	s.x.shared.Metrics.Upstream(APILabel(kmsg.Produce)).Observe(time.Since(start).Seconds())
	return resp, nil
}

func (s *sender) Close() {
	if s.broker != nil {
		s.broker.Close()
		s.broker = nil
	}
}

// reopenBroker is the client's relay.Reopen. What the client was told of its broker must still hold.
func (c *Client) reopenBroker(ctx context.Context) (net.Conn, *net.TCPConn, error) {
	conn, err := c.shared.Dialer.DialPeer(ctx, c.broker.Peer())
	if err != nil {
		return nil, nil, err
	}
	if !maps.Equal(conn.Versions, c.broker.Versions) {
		conn.Close()
		return nil, nil, errOtherVersions
	}
	return conn.Stream, conn.TCP, nil
}
