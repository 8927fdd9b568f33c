package exchange

import (
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/batchtest"
	"kproxy/internal/brokertest"
	"kproxy/internal/budget"
	"kproxy/internal/compat"
	"kproxy/internal/metrics"
	"kproxy/internal/rules"
	"kproxy/internal/wire"
	"kproxy/rewrite"
)

// script is a Relay with one request, whose broker always gives the same reply.
// It checks that each frame that goes out is whole and can be read.
type script struct {
	*testing.T
	account        *budget.Account
	versions       compat.Versions
	header         wire.Header
	request, reply []byte
	trips, answers int
}

func (s *script) lease(frame []byte) Frame {
	lease := s.account.Open(s.Context())
	buf, _ := lease.Alloc(len(frame)) // the account has no limit to speak of
	return Frame{Bytes: append(buf, frame...), Lease: lease}
}

// release spoils the frame, so that any later use of it shows.
func (s *script) release(f Frame) {
	if size := int(binary.BigEndian.Uint32(f.Bytes)); size != len(f.Bytes)-wire.SizeLen {
		s.Fatalf("a frame of %d bytes says that it has %d", len(f.Bytes), size)
	}
	clear(f.Bytes)
	f.Lease.Release()
}

func (s *script) Read() (Frame, error) { return s.lease(s.request), nil }

func (s *script) Stream(edit Edit) error {
	if edit == nil {
		return nil
	}
	reply := s.lease(s.reply)
	defer reply.Lease.Release()
	edited, err := edit(reply)
	if err != nil {
		return err
	}
	return s.Answer(edited)
}

func (s *script) SendOneWay(request Frame) error {
	defer s.release(request)
	h, err := wire.ParseHeader(request.Bytes, "")
	if err == nil {
		req := brokertest.Empty(h.Key, h.Version)
		_, body, splitErr := wire.SplitRequest(request.Bytes, req.IsFlexible())
		err = errors.Join(splitErr, req.ReadFrom(body))
	}
	if err != nil || h.CorrelationID != s.header.CorrelationID {
		s.Fatalf("the broker got %+v: %v", h, err)
	}
	return nil
}

func (s *script) Send(request Frame, edit Edit) error {
	return errors.Join(s.SendOneWay(request), s.Stream(edit))
}

func (s *script) RoundTrip(_ kmsg.Key, request Frame) (Frame, error) {
	if err := s.SendOneWay(request); err != nil || s.trips > 5 {
		return Frame{}, io.EOF
	}
	s.trips++
	return s.lease(s.reply), nil
}

func (s *script) Answer(reply Frame) error {
	if reply.Pieces != nil {
		reply.Bytes = slices.Concat(reply.Pieces...)
	}
	defer s.release(reply)
	if s.answers++; s.answers > 1 {
		s.Fatal("one request got two replies")
	}
	if id, err := wire.CorrelationID(reply.Bytes); err != nil || id != s.header.CorrelationID {
		s.Fatalf("a reply to request %d: %v", id, err)
	}
	if s.header.Key == kmsg.ApiVersions {
		return nil // a refusal has another layout
	}
	if _, err := wire.DecodeReply(reply.Bytes, brokertest.Empty(s.header.Key, s.header.Version).ResponseKind()); err != nil {
		s.Fatalf("the client cannot read its reply: %v", err)
	}
	return nil
}

func (s *script) AskElsewhere(string, kmsg.Request, kmsg.Response) error { return io.EOF }

func (s *script) Draining() bool                    { return false }
func (s *script) Sleep(time.Duration) error         { return nil }
func (s *script) StreamTokensUntilRequest() error   { return nil }
func (s *script) StreamToken() error                { return nil }
func (s *script) BrokerVersions() compat.Versions   { return s.versions }
func (s *script) Admit(compat.Versions, bool) error { return nil }

func (s *script) Advertise(int32, string, int32) (string, int32, error) { return "proxy", 1, nil }
func (s *script) Unroutable(int32) bool                                 { return false }
func (s *script) Listed([]kmsg.MetadataResponseBroker)                  {}

func addSeeds(f *testing.F, setups int) {
	add := func(req kmsg.Request, resp kmsg.Response, upstream int16) {
		resp.SetVersion(upstream)
		for setup := range setups {
			f.Add(brokertest.RequestFrame(1, nil, req)[wire.SizeLen:], brokertest.ReplyFrame(1, resp)[wire.ReplyHeadLen:], uint8(setup))
		}
	}
	records := batchtest.Text(0, 2)
	batch, set := batchtest.V2(codec.Snappy, records), batchtest.Legacy(1, codec.None, records)
	for _, req := range []*kmsg.ProduceRequest{
		brokertest.Produce(2, set, batchtest.Damaged(set)), brokertest.OneWay(0, set), brokertest.Produce(9, batch), brokertest.Produce(13, batch),
	} {
		add(req, brokertest.Acknowledge(req), max(req.Version, 3))
	}
	for _, version := range []int16{0, 3, 10, 18} {
		add(brokertest.Fetch(version, 0, 0), brokertest.Fetched(slices.Concat(batch, set), batchtest.Marker(0, 1)), max(version, 10))
	}
	add(brokertest.ShareFetch(1), brokertest.ShareFetched(batch), 1)
	add(brokertest.Empty(kmsg.ApiVersions, 3), brokertest.Release{kmsg.Fetch: {Min: 4, Max: 50}}.Listing(), 3)
	add(brokertest.Empty(kmsg.Metadata, 12), &kmsg.MetadataResponse{Brokers: []kmsg.MetadataResponseBroker{{Host: "broker"}}}, 12)
	add(brokertest.Empty(kmsg.ListOffsets, 0), new(kmsg.ListOffsetsResponse), 1)
	add(brokertest.Empty(kmsg.OffsetFetch, 0), new(kmsg.OffsetFetchResponse), 1)
	add(brokertest.Empty(kmsg.JoinGroup, 0), new(kmsg.JoinGroupResponse), 2)
	add(&kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"}, new(kmsg.SASLHandshakeResponse), 0)
}

// Whatever the peers send, nothing panics, no lease is left, and an error has
// a cause that the proxy can name.
func FuzzSession(f *testing.F) {
	kafka3 := compat.VersionsOf(brokertest.Kafka3().Listing())
	brokers := []compat.Versions{kafka3.AsKafka4(), kafka3, {kmsg.Produce: {Max: 2}, kmsg.Fetch: {Max: 2}, kmsg.ListOffsets: {}}, nil}
	zstd, v1 := rewrite.Target{Recompress: true, Codec: codec.Zstd}, rewrite.Target{Format: rewrite.V1}
	lists := []rules.List{
		nil,
		{{Produce: &zstd, Fetch: &rules.Fetch{Target: zstd, Accept: []codec.Codec{codec.LZ4}}}},
		{{Topics: []string{brokertest.Topic}, Produce: &v1, Fetch: &rules.Fetch{Target: v1}}},
	}
	addSeeds(f, len(brokers)*len(lists))
	rewriter, m := rewrite.New(rewrite.Limits{MaxDecompressedBytes: 1 << 16}), metrics.New(nil, metrics.Options{MaxTopics: 10})

	f.Fuzz(func(t *testing.T, request, reply []byte, setup uint8) {
		s := &script{T: t, account: budget.NewAccount(1 << 40), versions: brokers[int(setup)%len(brokers)], request: brokertest.Frame(request)}
		var err error
		if s.header, err = wire.ParseHeader(s.request, ""); err != nil {
			return
		}
		s.reply = brokertest.Frame(binary.BigEndian.AppendUint32(nil, uint32(s.header.CorrelationID)), reply)
		shared := &Shared{Rewriter: rewriter, Router: s, Metrics: m, MaxFrameBytes: 1 << 20, MaxRewrittenBytes: 1 << 19}
		shared.Apply(Settings{Rules: lists[int(setup)/len(brokers)%len(lists)]})

		err = shared.NewSession(s, netip.IPv6Loopback(), slog.New(slog.DiscardHandler)).Handle(s.header)
		named := []error{nil, wire.ErrMalformed, ErrBadReply, ErrUnsupported, ErrRefused, io.EOF}
		if !slices.ContainsFunc(named, func(cause error) bool { return errors.Is(err, cause) }) {
			t.Errorf("an error of no known kind: %v", err)
		}
		if used, _ := s.account.Usage(); used != 0 {
			t.Errorf("%d bytes are still leased after %v", used, err)
		}
	})
}
