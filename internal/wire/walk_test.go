package wire

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/batchtest"
	"kproxy/internal/brokertest"
	"kproxy/internal/compat"
)

// sample makes random frames of one version.
type sample struct {
	*testing.T
	rng     *rand.Rand
	version int16
}

// everyVersion runs check on many samples of each version from first on that kproxy relays.
func everyVersion(t *testing.T, key kmsg.Key, first int16, check func(sample)) {
	newest, _ := compat.Newest(key)
	if known := key.Request().MaxVersion(); known < newest {
		t.Fatalf("kmsg knows only v%d of %d", known, newest)
	}
	for version := first; version <= newest; version++ {
		t.Run(fmt.Sprint("v", version), func(t *testing.T) {
			for seed := range uint64(100) {
				check(sample{t, rand.New(rand.NewPCG(seed, uint64(version))), version})
			}
		})
	}
}

var (
	batch = batchtest.V2(codec.None, batchtest.Text(0, 3))
	noise = batchtest.Noise(rand.New(rand.NewPCG(1, 1)), 3*maxSpan)
)

// size is mostly small, and else near where a compact length takes another byte, or a window ends.
func (s sample) size() int {
	switch n := s.rng.IntN(200); {
	case n < 2:
		return []int{1 << 14, maxSpan - 1}[n] - s.rng.IntN(4)
	case n < 20:
		return 125 + s.rng.IntN(5)
	default:
		return s.rng.IntN(8)
	}
}

func (s sample) records() []byte {
	if s.rng.IntN(40) == 0 {
		return noise[s.rng.IntN(len(noise)):]
	}
	return [][]byte{nil, {}, batch, slices.Concat(batch, batch[:s.rng.IntN(len(batch))]), noise[:s.size()]}[s.rng.IntN(5)]
}

// fill gives every field of a kmsg message a value, or leaves it at zero or null.
func (s sample) fill(v reflect.Value) {
	switch field := v.Addr().Interface().(type) {
	case *kmsg.Tags:
		for range s.rng.IntN(5) - 2 {
			field.Set(uint32(10+s.rng.IntN(300)), noise[:s.size()])
		}
	case *[]byte:
		*field = s.records()
	case *[16]byte:
		copy(field[:], noise[s.rng.IntN(1000):])
	case *string:
		*field = string(noise[s.rng.IntN(1000):][:s.size()])
	case *bool:
		*field = s.rng.IntN(2) == 0
	default:
		s.fillKind(v)
	}
}

func (s sample) fillKind(v reflect.Value) {
	switch v.Kind() {
	case reflect.Struct:
		for _, field := range v.Fields() {
			s.fill(field)
		}
	case reflect.Slice:
		for i := range s.rng.IntN(4) {
			v.Set(reflect.Append(v, reflect.Zero(v.Type().Elem())))
			s.fill(v.Index(i))
		}
	case reflect.Pointer:
		if s.rng.IntN(2) == 0 {
			v.Set(reflect.New(v.Type().Elem()))
			s.fill(v.Elem())
		}
	default:
		v.SetInt([]int64{-1, 0, 1, int64(s.rng.Uint64())}[s.rng.IntN(4)])
	}
}

func (s sample) headerTags(flexible bool) []byte {
	if !flexible {
		return nil
	}
	var tags kmsg.Tags
	s.fill(reflect.ValueOf(&tags).Elem())
	return tags.AppendEach(kbin.AppendUvarint(nil, uint32(tags.Len())))
}

func (s sample) request(key kmsg.Key) []byte {
	var clientID *string
	req := key.Request()
	s.fill(reflect.ValueOf(&clientID).Elem())
	s.fill(reflect.ValueOf(req).Elem())
	req.SetVersion(s.version)
	return brokertest.Frame(brokertest.RequestHeader(key, s.version, 7, clientID), s.headerTags(req.IsFlexible()), req.AppendTo(nil))
}

func (s sample) reply(key kmsg.Key) []byte {
	resp := key.Response()
	s.fill(reflect.ValueOf(resp).Elem())
	resp.SetVersion(s.version)
	return brokertest.Frame([]byte{0, 0, 0, 7}, s.headerTags(resp.IsFlexible()), resp.AppendTo(nil))
}

func decodeRequest(frame []byte, req kmsg.Request) (Tags, error) {
	tags, body, err := SplitRequest(frame, req.IsFlexible())
	return tags, errors.Join(err, req.ReadFrom(body))
}

func (s sample) must(tags Tags, err error) Tags {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
	return tags
}

// pass streams a good frame through walk, which must read all of it. It also
// has walk fail on the frame cut short. The last call is for the whole one.
func (s sample) pass(frame []byte, walk func(*Reader)) []byte {
	s.Helper()
	cut := s.rng.IntN(len(frame))
	if _, err := inPieces(s.T, s.rng, frame, cut, walk); !errors.Is(err, ErrMalformed) {
		s.Fatalf("a frame of %d bytes that is cut at %d: %v", len(frame), cut, err)
	}
	left := 0
	passed, err := inPieces(s.T, s.rng, frame, len(frame), func(r *Reader) {
		walk(r)
		left = r.Len()
	})
	if err != nil || left > 0 {
		s.Fatalf("%.200x: %d bytes are left, error %v", frame, left, err)
	}
	return passed
}

func (s sample) same(what string, got, want any) {
	s.Helper()
	if !reflect.DeepEqual(got, want) {
		s.Fatalf("%s: got %.500s, want %.500s", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func (s sample) sameBytes(got, want []byte) {
	s.Helper()
	if !bytes.Equal(got, want) {
		s.Fatalf("%d bytes have passed, %.200x; want %d, %.200x", len(got), got, len(want), want)
	}
}

// visits is what a Visitor is shown, in order.
type visits []string

func (v *visits) topic(version int16, name string, id [16]byte) {
	if version >= topicIDs {
		name = string(id[:])
	}
	*v = append(*v, "topic "+name)
}

func (v *visits) records(set []byte) {
	if len(set) > 0 {
		*v = append(*v, "records "+string(set))
	}
}

// visitor starts afresh. It looks ahead in the records, as the counting of batches does.
func (v *visits) visitor() Visitor {
	*v = nil
	return Visitor{
		Topic: func(topic []byte) { *v = append(*v, "topic "+string(topic)) },
		Records: func(r *Reader, n int) {
			var set []byte
			r.Peek(min(n, 23))
			r.Skip(n, func(run []byte) { set = append(set, run...) })
			*v = append(*v, "records "+string(set))
		},
	}
}

func duration(millis int32) time.Duration { return time.Duration(max(millis, 0)) * time.Millisecond }

// outlineOf is what WalkProduce should find in req.
func outlineOf(headerTags Tags, req *kmsg.ProduceRequest) (o ProduceOutline, v visits) {
	o = ProduceOutline{
		HasAcks: true, HasTopics: true, HasPartitions: true, Acks: req.Acks, TimeoutMillis: req.TimeoutMillis,
		Transactional: req.TransactionID != nil && *req.TransactionID != "",
		Entries:       2 + req.UnknownTags.Len(), // the header and the body
	}
	o.Entries += int((&kbin.Reader{Src: headerTags}).Uvarint())
	for _, topic := range req.Topics {
		o.Entries += 1 + topic.UnknownTags.Len()
		v.topic(req.Version, topic.Topic, topic.TopicID)
		for _, p := range topic.Partitions {
			o.Entries += 1 + p.UnknownTags.Len()
			v.records(p.Records)
		}
	}
	return o, v
}

func TestWalkProduceSeesWhatKmsgDecodes(t *testing.T) {
	everyVersion(t, kmsg.Produce, 0, func(s sample) {
		frame, req := s.request(kmsg.Produce), &kmsg.ProduceRequest{Version: s.version}
		want, wantVisits := outlineOf(s.must(decodeRequest(frame, req)), req)
		var got ProduceOutline
		var seen visits
		s.sameBytes(s.pass(frame, func(r *Reader) { got = WalkProduce(r, s.version, seen.visitor()) }), frame)
		s.same("outline", got, want)
		s.same("visits", seen, wantVisits)
		s.same("one way", IsOneWay(frame), req.Acks == 0)

		for range 20 { // what a head shows is true of the whole
			head, topics := frame[:s.rng.IntN(1+len(frame)>>s.rng.IntN(8))], 0
			unseen := 0
			for _, topic := range req.Topics {
				unseen += len(topic.Partitions)
			}
			got = WalkProduce(new(NewReader(head, len(frame), nil)), s.version, Visitor{Topic: func([]byte) { topics++ }, Partition: func(int32) { unseen-- }})
			if got.HasPartitions && unseen != 0 {
				s.Fatalf("a head that lacks %d partitions gives %+v", unseen, got)
			}
			if got.HasAcks && got.Acks != req.Acks || got.HasTopics && topics != len(req.Topics) || topics > 0 && topics == len(req.Topics) && !got.HasTopics {
				s.Fatalf("a head with %d of %d topics gives %+v", topics, len(req.Topics), got)
			}
			s.same("one way by its head", IsOneWay(head), got.HasAcks && req.Acks == 0)
		}
	})
}

func TestNoOtherRequestIsOneWay(t *testing.T) {
	everyRequest(func(req kmsg.Request) {
		if frame := append(brokertest.RequestFrame(0, nil, req), make([]byte, 20)...); req.Key() != kmsg.Produce.Int16() && IsOneWay(frame) {
			t.Errorf("%T v%d is", req, req.GetVersion())
		}
	})
}

func TestAProduceReplyIsPlainUnlessItHasAnErrorOrEndsInTags(t *testing.T) {
	everyVersion(t, kmsg.Produce, 5, func(s sample) {
		frame, resp := s.reply(kmsg.Produce), &kmsg.ProduceResponse{Version: s.version}
		tags := s.must(DecodeReply(frame, resp))
		var throttle time.Duration
		var plain bool
		walk := func(r *Reader) {
			if throttle, plain = WalkProduceReply(r, s.version); plain && r.Err() != nil {
				s.Fatal("a reply that cannot be read is plain")
			}
		}
		s.sameBytes(s.pass(frame, walk), frame)
		s.same("throttle", throttle, duration(resp.ThrottleMillis))
		if plain && (len(resp.Brokers) > 0 || resp.UnknownTags.Len() > 0) {
			s.Fatalf("%+v would go unnoticed", resp.Brokers)
		}

		resp.Brokers, resp.UnknownTags = nil, kmsg.Tags{}
		for _, t := range resp.Topics {
			for i, p := range t.Partitions {
				if t.Partitions[i].ErrorCode = 0; plain && p.ErrorCode != 0 {
					s.Fatalf("error %d would go unnoticed", p.ErrorCode)
				}
			}
		}
		frame, _ = AppendReply(nil, 7, tags, resp)
		s.pass(frame, walk)
		s.same("plain without tags", plain, true)
		walk(new(NewReader(frame, len(frame)+1, nil)))
		s.same("plain with a byte left over", plain, false)
	})
}

func TestWalkFetchSeesWhatKmsgDecodes(t *testing.T) {
	everyVersion(t, kmsg.Fetch, 10, func(s sample) {
		frame, req := s.request(kmsg.Fetch), &kmsg.FetchRequest{Version: s.version}
		s.must(decodeRequest(frame, req))
		var got FetchOutline
		var seen, wantVisits visits
		s.sameBytes(s.pass(frame, func(r *Reader) { got = WalkFetch(r, s.version, seen.visitor()) }), frame)
		want := FetchOutline{ReplicaID: req.ReplicaID, MaxWait: duration(req.MaxWaitMillis), Incremental: req.SessionEpoch > 0}
		if s.version >= 15 {
			want.ReplicaID = req.ReplicaState.ID
		}
		for _, topic := range req.Topics {
			wantVisits.topic(s.version, topic.Topic, topic.TopicID)
		}
		s.same("outline", got, want)
		s.same("visits", seen, wantVisits)
	})
}

func TestWalkFetchReplyChangesOnlyWhatItIsAskedTo(t *testing.T) {
	everyVersion(t, kmsg.Fetch, 10, func(s sample) {
		frame, resp := s.reply(kmsg.Fetch), &kmsg.FetchResponse{Version: s.version}
		tags := s.must(DecodeReply(frame, resp))
		dropOdd, dropEndpoints := s.rng.IntN(2) == 0, s.rng.IntN(2) == 0
		var seen, wantVisits visits
		var asked, wantAsked []int32
		var throttle time.Duration
		var hasEndpoints bool
		passed := s.pass(frame, func(r *Reader) {
			asked = nil
			throttle, hasEndpoints = WalkFetchReply(r, s.version, seen.visitor(), FetchReplyEdits{
				DropEndpoints: dropEndpoints,
				DropReplica:   func(node int32) bool { asked = append(asked, node); return dropOdd && node%2 == 1 },
			})
		})
		for _, topic := range resp.Topics {
			wantVisits.topic(s.version, topic.Topic, topic.TopicID)
			for i, p := range topic.Partitions {
				if wantVisits.records(p.RecordBatches); p.PreferredReadReplica >= 0 {
					wantAsked = append(wantAsked, p.PreferredReadReplica)
				}
				if dropOdd && p.PreferredReadReplica%2 == 1 {
					topic.Partitions[i].PreferredReadReplica = -1
				}
			}
		}
		s.same("visits", seen, wantVisits)
		s.same("replicas", asked, wantAsked)
		s.same("throttle", throttle, duration(resp.ThrottleMillis))
		s.same("has endpoints", hasEndpoints, len(resp.Brokers) > 0)

		want, _ := AppendReply(nil, 7, tags, resp)
		if hasEndpoints && dropEndpoints {
			// They are the first of the last tagged fields, and become an unknown one of zeros.
			resp.Brokers, resp.UnknownTags = nil, kmsg.Tags{}
			bare, _ := AppendReply(nil, 7, tags, resp)
			field := kbin.Reader{Src: want[len(bare)+1:]}
			want[len(bare)] = 0x7f
			clear(field.Span(int(field.Uvarint())))
			s.must(DecodeReply(passed, resp))
			s.same("endpoints that a client finds", len(resp.Brokers), 0)
		}
		s.sameBytes(passed, want)
	})
}

func ownAddress(node int32, host string, port int32) (string, int32) {
	return strings.Repeat("h", int(uint8(node))) + host[:min(len(host), 3)], port ^ node
}

func TestAnEditedMetadataHeadIsWhatKmsgEncodes(t *testing.T) {
	everyVersion(t, kmsg.Metadata, 0, func(s sample) {
		frame, resp := s.reply(kmsg.Metadata), &kmsg.MetadataResponse{Version: s.version}
		before, tags := slices.Clone(frame), s.must(DecodeReply(frame, resp))
		for i := range resp.Brokers {
			b := &resp.Brokers[i]
			b.Host, b.Port = ownAddress(b.NodeID, b.Host, b.Port)
		}
		want, _ := AppendReply(nil, 7, tags, resp)
		for i := range 20 {
			head := frame
			if i > 0 {
				head = frame[:s.rng.IntN(1+len(frame)>>s.rng.IntN(8))]
			}
			edited, n := EditMetadataHead(head, len(frame), s.version, ownAddress)
			if edited != nil {
				s.sameBytes(slices.Concat(edited, frame[n:]), want)
			} else if len(head) == len(frame) && len(resp.Brokers) > 0 {
				s.Fatal("a whole reply was not edited")
			}
		}
		s.sameBytes(frame, before)
	})
}

// fuzzWalk seeds f with frames of each version, and runs check on what comes of them.
func fuzzWalk(f *testing.F, key kmsg.Key, first int16, build func(sample, kmsg.Key) []byte, check func(s sample, frame []byte)) {
	newest, _ := compat.Newest(key)
	for version := first; version <= newest; version++ {
		for seed := range uint64(3) {
			if frame := build(sample{nil, rand.New(rand.NewPCG(seed, uint64(version))), version}, key); len(frame) < 4<<10 {
				f.Add(frame[SizeLen:], uint8(version-first), seed)
			}
		}
	}
	f.Fuzz(func(t *testing.T, content []byte, version uint8, seed uint64) {
		check(sample{t, rand.New(rand.NewPCG(seed, 0)), first + int16(version)%(newest-first+1)}, brokertest.Frame(content))
	})
}

// passAny streams a frame that may be malformed. It must fare as it does whole,
// and pass unchanged as far as it does.
func (s sample) passAny(frame []byte, walk func(*Reader)) error {
	s.Helper()
	whole := NewReader(slices.Clone(frame), len(frame), nil)
	walk(&whole)
	passed, err := inPieces(s.T, s.rng, frame, len(frame), walk)
	if !errors.Is(err, whole.Err()) || !bytes.HasPrefix(frame, passed) || (err == nil) != (len(passed) == len(frame)) {
		s.Fatalf("%d of %d bytes have passed with error %v, and the whole gives %v", len(passed), len(frame), err, whole.Err())
	}
	return err
}

// The walk must see what kmsg sees, and kmsg make no more entries than were counted.
func FuzzWalkProduce(f *testing.F) {
	fuzzWalk(f, kmsg.Produce, 0, sample.request, func(s sample, frame []byte) {
		var got ProduceOutline
		var seen visits
		IsOneWay(frame)
		if s.passAny(frame, func(r *Reader) { got = WalkProduce(r, s.version, seen.visitor()) }) != nil {
			return
		}
		req := &kmsg.ProduceRequest{Version: s.version}
		if tags, err := decodeRequest(frame, req); err == nil {
			want, wantVisits := outlineOf(tags, req)
			want.Entries = max(want.Entries, got.Entries) // kmsg keeps one of two equal tags
			s.same("outline", got, want)
			s.same("visits", seen, wantVisits)
		}
	})
}

// No reply with an address is plain.
func FuzzWalkProduceReply(f *testing.F) {
	fuzzWalk(f, kmsg.Produce, 5, sample.reply, func(s sample, frame []byte) {
		var plain bool
		if s.passAny(frame, func(r *Reader) { _, plain = WalkProduceReply(r, s.version) }) != nil || !plain {
			return
		}
		resp := &kmsg.ProduceResponse{Version: s.version}
		if _, err := DecodeReply(frame, resp); err == nil && len(resp.Brokers) > 0 {
			s.Fatalf("%+v would go unnoticed", resp.Brokers)
		}
	})
}

func FuzzWalkFetch(f *testing.F) {
	fuzzWalk(f, kmsg.Fetch, 10, sample.request, func(s sample, frame []byte) {
		_ = s.passAny(frame, func(r *Reader) { WalkFetch(r, s.version, new(visits).visitor()) })
	})
}

func FuzzWalkFetchReply(f *testing.F) {
	fuzzWalk(f, kmsg.Fetch, 10, sample.reply, func(s sample, frame []byte) {
		var before, after visits
		edits := func(drop bool) FetchReplyEdits {
			return FetchReplyEdits{DropReplica: func(int32) bool { return drop }, DropEndpoints: drop}
		}
		err := s.passAny(frame, func(r *Reader) { WalkFetchReply(r, s.version, before.visitor(), edits(false)) })
		edited, editErr := inPieces(s.T, s.rng, frame, len(frame), func(r *Reader) { WalkFetchReply(r, s.version, Visitor{}, edits(true)) })
		if err == nil && editErr == nil { // no edit touches a record
			_ = s.passAny(edited, func(r *Reader) { WalkFetchReply(r, s.version, after.visitor(), edits(false)) })
			s.same("visits", after, before)
		}
	})
}

func FuzzEditMetadataHead(f *testing.F) {
	fuzzWalk(f, kmsg.Metadata, 0, sample.reply, func(s sample, frame []byte) {
		head := frame[:len(frame)-s.rng.IntN(len(frame))>>s.rng.IntN(16)]
		if edited, n := EditMetadataHead(head, len(frame), s.version, ownAddress); edited != nil {
			if whole := slices.Concat(edited, frame[n:]); n > len(head) || len(Whole(whole)) != len(whole) {
				s.Fatalf("%x takes the place of %d bytes", edited, n)
			}
		}
	})
}
