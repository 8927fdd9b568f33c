package exchange

import (
	"math/rand/v2"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/compat"
	"kproxy/internal/metrics"
	"kproxy/internal/record"
	"kproxy/internal/wire"
	"kproxy/rewrite"
)

// Most Produce requests go on as they came, and then all that there is to do is
// to count them. A lane does that in place. It takes only requests like one that
// Handle has just passed on, and leaves every doubt to Handle.

const (
	// laneLife is how often Handle has a request again, which keeps /clients and
	// the labels current.
	laneLife = time.Second
	// maxLaneKinds bounds what a connection keeps.
	maxLaneKinds = 64
)

type lane struct {
	// It is open to this version until it expires, or the settings change.
	version int16
	expires time.Time

	requests prometheus.Counter
	kinds    map[batchKind]*metrics.Passing
	// batches are those of the request at hand.
	batches []passingBatch
}

// batchKind has the topic's name, or the bytes of its id.
type batchKind struct {
	topic string
	codec codec.Codec
}

type passingBatch struct {
	counters *metrics.Passing
	bytes    []byte
}

// openLane is called for a Produce request that the broker takes in its own version.
func (x *exchange) openLane() {
	// From this version on a broker reads every codec, so no rewrite can be required.
	if x.header.Version < compat.ProduceZstd || x.rules.ChangesProduce() {
		return
	}
	if now := time.Now(); x.lane.version != x.header.Version || now.After(x.lane.expires) {
		x.lane = lane{version: x.header.Version, expires: now.Add(laneLife), requests: x.requestCounter()}
	}
}

// Pass is Handle for a whole frame that needs nothing but forwarding, which is
// then left to the caller. If ok is false, nothing has happened.
func (s *Session) Pass(h wire.Header, frame []byte, now time.Time) (needsReply, ok bool) {
	l := &s.lane
	if h.Key != kmsg.Produce || h.Version != l.version || h.ClientID != s.client.ClientID || s.seenSettings != s.settings.Load() || now.After(l.expires) {
		return false, false
	}
	_, body, err := wire.SplitRequest(frame, h.Version >= compat.ProduceFlexible)
	if err != nil {
		return false, false
	}
	ok = true
	outline, err := wire.WalkProduce(body, h.Version, func(topic, records []byte) { ok = ok && s.addToLane(topic, records) })
	if ok = ok && err == nil && len(l.batches) > 0; ok {
		l.requests.Inc()
		for _, b := range l.batches {
			b.counters.AddBatch(len(b.bytes))
		}
		if s.Estimator != nil {
			s.Estimator.Offer(metrics.Produce, l.batches[rand.IntN(len(l.batches))].bytes)
		}
	}
	clear(l.batches) // not to pin the frame
	l.batches = l.batches[:0]
	return outline.Acks != 0, ok
}

func (s *Session) addToLane(topic, records []byte) bool {
	batch, err := record.Next(records)
	if err != nil || len(batch) != len(records) || batch.Legacy() || !batch.Codec().Valid() {
		return false
	}
	counters := s.lane.kinds[batchKind{string(topic), batch.Codec()}]
	if counters == nil {
		counters = s.addKind(batchKind{string(topic), batch.Codec()})
	}
	s.lane.batches = append(s.lane.batches, passingBatch{counters, batch})
	return counters != nil
}

func (s *Session) addKind(kind batchKind) *metrics.Passing {
	const magic = 2
	name := kind.topic
	if s.lane.version >= compat.TopicIDs {
		name = s.topics.name("", topicID([]byte(kind.topic)))
	}
	counters := s.Metrics.Passing(metrics.Produce, s.zone, name, kind.codec.String(), rewrite.V2.String())
	if counters == nil || len(kind.topic) > longestTopic {
		return nil
	}
	if s.lane.kinds == nil || len(s.lane.kinds) >= maxLaneKinds {
		s.lane.kinds = map[batchKind]*metrics.Passing{}
	}
	s.lane.kinds[kind] = counters
	s.Clients.Batches(s.client, uint8(kind.codec), magic)
	return counters
}

// longestTopic is Kafka's limit.
const longestTopic = 249

// Reroute is the Edit for the reply to a request that Pass has taken, unless
// wire.ProduceReplyIsPlain. Any goroutine may call it.
func (sh *Shared) Reroute(h wire.Header, reply Frame) (Frame, error) {
	return (&exchange{Session: &Session{Shared: sh}, header: h}).editAddresses(reply)
}
