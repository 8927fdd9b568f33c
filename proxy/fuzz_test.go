package proxy_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/batchtest"
	"kproxy/internal/brokertest"
	"kproxy/internal/wire"
	"kproxy/metrics"
	"kproxy/proxy"
	"kproxy/rewrite"
)

// script is one request, and the reply that its broker always gives.
type script struct {
	header         wire.Header
	request, reply []byte
	trips          atomic.Int32
	faults         chan error
}

func (s *script) fault(err error) {
	select {
	case s.faults <- err:
	default:
	}
}

// streams reports whether a frame may be passed on before all of it was seen.
func (s *script) streams() bool { return max(len(s.request), len(s.reply)) > proxy.WindowBytes }

// stage is a proxy before a broker that follows scripts. It serves many of them,
// since a fuzzer would use up the ports.
type stage struct {
	// release is nil for a broker that is too old to list its versions.
	release  brokertest.Release
	script   atomic.Pointer[script]
	proxy    *proxy.Proxy
	registry *prometheus.Registry
	log      logBuffer
}

func newStage(f *testing.F, release brokertest.Release, rules []proxy.Rule) *stage {
	s := &stage{release: release, registry: prometheus.NewRegistry()}
	s.script.Store(new(script))
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		f.Fatal(err)
	}
	var serving sync.WaitGroup
	serving.Go(func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			serving.Go(func() { s.serve(conn) })
		}
	})
	f.Cleanup(func() {
		_ = l.Close()
		serving.Wait()
	})
	s.proxy, err = proxy.Start(proxy.Options{
		Bootstrap: []string{l.Addr().String()}, Listen: "127.0.0.1:0", Rules: rules,
		Routing: proxy.Routing{Mode: proxy.Sidecar}, // which neither dials nor listens for what a reply names
		Limits:  proxy.Limits{MaxFrameBytes: 1 << 20, MaxBatchBytes: 1 << 19, MaxDecompressedBytes: 1 << 16},
		Logger:  slog.New(slog.NewTextHandler(&s.log, &slog.HandlerOptions{Level: slog.LevelDebug})),
		Metrics: metrics.New(s.registry, metrics.Options{MaxTopics: maxTopics}),
	})
	if err != nil {
		f.Fatal(err)
	}
	s.log.flush = s.proxy.FlushLog
	f.Cleanup(func() {
		now, cancel := context.WithCancel(context.Background())
		cancel()
		_ = s.proxy.Shutdown(now)
	})
	return s
}

// readFrame returns io.ErrUnexpectedEOF for one that is cut short.
func readFrame(r io.Reader) ([]byte, error) {
	var frame bytes.Buffer
	_, err := io.CopyN(&frame, r, wire.SizeLen)
	if err == nil {
		_, err = io.CopyN(&frame, r, int64(binary.BigEndian.Uint32(frame.Bytes())))
	}
	if frame.Len() > 0 {
		err = wire.NoEOF(err)
	}
	return frame.Bytes(), err
}

func (s *stage) serve(conn net.Conn) {
	const longestWait = 2 * time.Second // a script may have the proxy wait for days
	defer func() { _ = conn.Close() }()
	for script := s.script.Load(); ; {
		_ = conn.SetDeadline(time.Now().Add(longestWait))
		frame, err := readFrame(conn)
		if errors.Is(err, io.ErrUnexpectedEOF) && !script.streams() {
			script.fault(fmt.Errorf("the broker got part of a frame: %x", frame))
		}
		if err != nil {
			return
		}
		reply, ok := s.answer(script, frame)
		if _, err := conn.Write(reply); err != nil || !ok {
			return
		}
	}
}

// answer reports false to hang up.
func (s *stage) answer(script *script, frame []byte) ([]byte, bool) {
	h, err := wire.ParseHeader(frame, "")
	req := h.Key.Request()
	if err == nil && req != nil {
		req.SetVersion(h.Version)
		_, body, splitErr := wire.SplitRequest(frame, req.IsFlexible())
		err = errors.Join(splitErr, req.ReadFrom(body))
	}
	with := func(resp kmsg.Response) ([]byte, bool) {
		resp.SetVersion(h.Version)
		return brokertest.ReplyFrame(h.CorrelationID, resp), true
	}
	switch own, passed := h.ClientID == "kproxy", bytes.Equal(frame, script.request); {
	case h.Key == kmsg.FindCoordinator && script.header.Key != h.Key:
		// The proxy would dial the address in this reply, so the fuzzer never writes it.
		return with(&kmsg.FindCoordinatorResponse{ErrorCode: kerr.GroupAuthorizationFailed.Code})
	case own && !passed && err == nil && h.Key == kmsg.DescribeConfigs:
		return with(&kmsg.DescribeConfigsResponse{})
	case own && !passed && err == nil && h.Key == kmsg.ApiVersions:
		if s.release == nil {
			return nil, false
		}
		return with(s.release.Listing())
	case own && !passed && err == nil && h.Key == kmsg.Metadata:
		if s.release == nil {
			h.Version = 0 // which is how it is recognised
		}
		return with(&kmsg.MetadataResponse{
			Brokers: []kmsg.MetadataResponseBroker{{Host: "127.0.0.1"}},
			Topics:  []kmsg.MetadataResponseTopic{{Topic: new(brokertest.Topic), TopicID: brokertest.TopicID}},
		})
	case !passed && (err != nil || h.CorrelationID != script.header.CorrelationID):
		script.fault(errors.Join(fmt.Errorf("the broker got %+v in %x", h, frame), err))
		return nil, false
	case err != nil, script.trips.Add(1) > 6:
		return nil, false
	}
	if produce, ok := req.(*kmsg.ProduceRequest); ok && produce.Acks == 0 {
		return nil, true
	}
	return script.reply, true
}

// play returns all that the client gets, once the proxy has finished with it.
func (s *stage) play(t *testing.T, script *script) []byte {
	r := &rig{T: t, registry: s.registry}
	closed := r.metric("connections_closed_total")
	s.script.Store(script)
	conn, err := net.Dial("tcp", s.proxy.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(brokertest.Patience))
	_, _ = conn.Write(script.request) // the proxy may hang up first
	var got []byte
	if !wire.IsOneWay(script.request) {
		got, _ = readFrame(conn) // to leave sooner would hide why the connection ends
	}
	_ = conn.(*net.TCPConn).CloseWrite()
	more, err := io.ReadAll(conn)
	if got = append(got, more...); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("the connection stayed open:\n%s", &s.log)
	}
	r.await(closed+1, "connections_closed_total")
	r.await(0, "memory_used_bytes")

	t.Logf("the proxy's log:\n%.8000s", &s.log)
	if s.log.count("reason=panic") > 0 || r.metric("connections_closed_total", "reason=panic") > 0 {
		t.Error("it panicked")
	}
	s.log.mu.Lock()
	defer s.log.mu.Unlock()
	s.log.buf.Reset()
	return got
}

// checkReply wants one whole frame at most. The client must be able to read it,
// unless it is the broker's own.
func (s *script) checkReply(t *testing.T, got []byte) {
	reply := wire.Whole(got)
	if len(got) == 0 || reply == nil && s.streams() {
		return
	}
	sameBytes(t, "all that the client gets", got, reply)
	if bytes.Equal(reply, s.reply) {
		return
	}
	if id, err := wire.CorrelationID(reply); err != nil || id != s.header.CorrelationID {
		t.Fatalf("a reply to request %d: %v", id, err)
	}
	if s.header.Key == kmsg.ApiVersions || s.streams() { // a refusal has another layout
		return
	}
	if _, err := wire.DecodeReply(reply, brokertest.Empty(s.header.Key, s.header.Version).ResponseKind()); err != nil {
		t.Fatalf("the client cannot read its reply: %v", err)
	}
}

func addSessionSeeds(f *testing.F, setups int) {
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

// Whatever the peers send, nothing panics, no memory is left leased, and each frame
// that comes out is whole, and as it came or readable.
func FuzzSession(f *testing.F) {
	old := brokertest.Kafka3()
	old[kmsg.Produce], old[kmsg.Fetch], old[kmsg.ListOffsets] = brokertest.Range{Max: 2}, brokertest.Range{Max: 2}, brokertest.Range{}
	zstd, v1 := to(codec.Zstd), rewrite.Target{Format: rewrite.V1}
	var stages []*stage
	for _, rules := range [][]proxy.Rule{
		nil,
		{{Produce: &zstd, Fetch: &proxy.FetchRule{Target: zstd, Accept: []codec.Codec{codec.LZ4, codec.Zstd}}}},
		{{Topics: []string{brokertest.Topic}, Produce: &v1, Fetch: &proxy.FetchRule{Target: v1}}},
	} {
		for _, release := range []brokertest.Release{brokertest.Kafka4(), brokertest.Kafka3(), old, nil} {
			stages = append(stages, newStage(f, release, rules))
		}
	}
	addSessionSeeds(f, len(stages))

	f.Fuzz(func(t *testing.T, request, reply []byte, setup uint8) {
		s := &script{request: brokertest.Frame(request), faults: make(chan error, 1)}
		s.header, _ = wire.ParseHeader(s.request, "") // the proxy gets it anyway
		s.reply = brokertest.Frame(binary.BigEndian.AppendUint32(nil, uint32(s.header.CorrelationID)), reply)
		got := stages[int(setup)%len(stages)].play(t, s)
		if len(s.faults) > 0 {
			t.Error(<-s.faults)
		}
		s.checkReply(t, got)
	})
}
