package exchange

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/compat"
	"kproxy/internal/wire"
)

// readAheadGrace is how far past the client's wait kproxy goes on reading
// through batches that hold nothing for it. The next fetch carries on from there.
const readAheadGrace = time.Second

// maxPartitionsDown bounds what is kept, outside the memory budget, through a
// long poll. No broker has as many.
const maxPartitionsDown = 1 << 14

type topicPartition struct {
	topic     string
	partition int32
}

// asked is one partition of a request.
type asked struct {
	topic string
	kmsg.FetchRequestTopicPartition
	// hardLimit, if not zero, goes upstream in place of PartitionMaxBytes.
	hardLimit int32
}

func (a *asked) key() topicPartition { return topicPartition{a.topic, a.Partition} }

// askedSet is a request's partitions in order, each once.
type askedSet struct {
	list  []asked
	index map[topicPartition]int
}

// of returns what was asked of a slot, or nil if the broker has volunteered it.
func (set askedSet) of(s *slot) *asked {
	if i, ok := set.index[topicPartition{s.name, s.partition}]; ok {
		return &set.list[i]
	}
	return nil
}

// fetchDown serves a fetch whose reply may be in format v0 or v1. Those move a
// consumer on only by delivering a message, so where there is none to deliver,
// as at transaction markers, kproxy reads ahead on the consumer's behalf.
func (f *fetching) fetchDown() error {
	if f.incremental() {
		// It does not name every offset. This makes the client start over.
		resp := kmsg.NewPtrFetchResponse()
		resp.Version, resp.ErrorCode = f.req.Version, kerr.FetchSessionIDNotFound.Code
		return f.answer(resp, 0)
	}
	named := 0
	for _, t := range f.req.Topics {
		named += max(len(t.Partitions), 1)
	}
	if named > maxPartitionsDown {
		return fmt.Errorf("%w: a Fetch for format v0 or v1 names %d partitions, where the limit is %d", wire.ErrMalformed, named, maxPartitionsDown)
	}
	parts := flatten(f.req)
	f.shareHardLimits(parts.list)
	f.jumps.expire()
	defer f.jumps.renew(parts.list)
	deadline := time.Now().Add(time.Duration(f.req.MaxWaitMillis) * time.Millisecond)
	for {
		if answered, err := f.attempt(parts, deadline); answered || err != nil {
			return err
		}
	}
}

// attempt makes one round trip, and answers the client unless another is needed.
func (f *fetching) attempt(parts askedSet, deadline time.Time) (answered bool, _ error) {
	resp := kmsg.NewPtrFetchResponse()
	reply, err := f.do(f.upstreamRequest(parts.list, deadline), resp)
	if err != nil {
		return false, err
	}
	defer reply.Lease.Release() // on a panic too, or the overdraft ticket would be lost for good
	frame, final, err := f.convert(reply, resp, parts, time.Since(deadline) < readAheadGrace)
	if err != nil || !final {
		return false, err
	}
	return true, f.counted().Answer(frame)
}

func flatten(req *kmsg.FetchRequest) askedSet {
	var parts []asked
	index := map[topicPartition]int{}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			a := asked{topic: t.Topic, FetchRequestTopicPartition: p}
			if i, repeated := index[a.key()]; repeated {
				parts[i] = a // as on a broker, the last one counts
			} else {
				index[a.key()] = len(parts)
				parts = append(parts, a)
			}
		}
	}
	return askedSet{parts, index}
}

func (f *fetching) upstreamRequest(parts []asked, deadline time.Time) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.ReplicaID, req.Rack = f.version, f.req.ReplicaID, f.req.Rack
	req.MinBytes, req.MaxBytes = f.req.MinBytes, f.upstreamMaxBytes()
	req.MaxWaitMillis = int32(max(time.Until(deadline).Round(time.Millisecond).Milliseconds(), 0))
	req.SessionID, req.SessionEpoch = f.req.SessionID, -1 // closes the client's session, if any

	// Only the first partition with data may pass its limit. Clients from before
	// that rule do not take turns, so a large batch further down would starve.
	if f.req.Version < compat.FetchMaxBytes && f.version >= compat.FetchMaxBytes && len(parts) > 0 {
		f.requestTurn++
		parts = rotated(parts, f.requestTurn)
	}
	for _, a := range parts {
		if n := len(req.Topics); n == 0 || req.Topics[n-1].Topic != a.topic {
			req.Topics = append(req.Topics, kmsg.FetchRequestTopic{Topic: a.topic})
		}
		a.FetchOffset, a.PartitionMaxBytes = f.jumps.position(&a), cmp.Or(a.hardLimit, a.PartitionMaxBytes)
		t := &req.Topics[len(req.Topics)-1]
		t.Partitions = append(t.Partitions, a.FetchRequestTopicPartition)
	}
	return req
}

// convert turns one upstream reply into the client's. It is not final if there
// is nothing to deliver yet, and another round trip may change that.
func (f *fetching) convert(reply received, resp *kmsg.FetchResponse, parts askedSet, mayRetry bool) (_ Frame, final bool, _ error) {
	start := arrived(reply.Frame)
	if refusesZstd(resp) && f.allowZstd() {
		f.brokerRefusedZstd, f.translated = true, true
		return Frame{}, false, nil
	}
	moved, failed := f.arrange(resp, parts.list)

	slots := f.slots(resp, !f.mayDowngrade())
	if f.raiseHardLimits(slots, parts) {
		return Frame{}, false, nil
	}
	for i := range slots {
		s := &slots[i]
		if a := parts.of(s); a != nil {
			s.input.Offset = f.jumps.position(a)
			if f.req.Version < compat.FetchMaxBytes {
				s.input.MaxBytes = max(int(a.PartitionMaxBytes), 1)
				s.input.MaxBatchBytes = s.input.MaxBytes
			}
		}
	}
	d, err := f.deliver(reply, slots, f.maxBytes(), f.Rewriter.Fetch)
	if err != nil {
		return Frame{}, false, err
	}
	for _, s := range d.slots {
		a := parts.of(&s)
		if a != nil && s.result.Resume > s.input.Offset {
			f.jumps.record(a, s.result.Resume)
			moved = true
		}
		if s.result.In == 0 && (f.translated || f.cutByProxy(a, *s.records)) {
			*s.records = []byte{} // a lone fragment would tell the client that its limit is too small
		}
	}
	if moved && mayRetry && d.bytes == 0 && !d.failed && !failed && resp.ThrottleMillis == 0 {
		return Frame{}, false, nil
	}

	d.changed = true
	resp.SessionID = 0
	compat.FitFetch(resp, f.req.Version)
	if f.translated {
		reply.Throttle = compat.Throttle(resp, f.version)
	}
	frame, err := f.finish(reply, resp, &d, start)
	return frame, true, err
}

func refusesZstd(resp *kmsg.FetchResponse) bool {
	return slices.ContainsFunc(resp.Topics, func(t kmsg.FetchResponseTopic) bool {
		return slices.ContainsFunc(t.Partitions, func(p kmsg.FetchResponseTopicPartition) bool {
			return p.ErrorCode == kerr.UnsupportedCompressionType.Code
		})
	})
}

// arrange gives resp one entry for each partition, in the client's order: a
// throttled broker lists none, which old clients take for a fault. It reports
// whether a position has moved, and whether the client has an error to hear.
func (f *fetching) arrange(resp *kmsg.FetchResponse, parts []asked) (moved, failed bool) {
	if resp.ErrorCode != 0 && f.req.Version >= compat.FetchSessions {
		return false, true
	}
	answered := map[topicPartition]*kmsg.FetchResponseTopicPartition{}
	for _, t := range resp.Topics {
		for i := range t.Partitions {
			answered[topicPartition{t.Topic, t.Partitions[i].Partition}] = &t.Partitions[i]
		}
	}
	resp.Topics = nil
	for _, a := range parts {
		p := answered[a.key()]
		if p == nil {
			p = new(kmsg.NewFetchResponseTopicPartition())
			p.Partition, p.ErrorCode, p.HighWatermark = a.Partition, resp.ErrorCode, -1
		}
		// After an error the log may be another one. If only kproxy's offset is out
		// of range, the client must not reset its own.
		if p.ErrorCode != 0 && f.jumps.forget(&a) && p.ErrorCode == kerr.OffsetOutOfRange.Code {
			p.ErrorCode, moved = 0, true
		}
		failed = failed || p.ErrorCode != 0
		if n := len(resp.Topics); n == 0 || resp.Topics[n-1].Topic != a.topic {
			resp.Topics = append(resp.Topics, kmsg.FetchResponseTopic{Topic: a.topic})
		}
		t := &resp.Topics[len(resp.Topics)-1]
		t.Partitions = append(t.Partitions, *p)
	}
	return moved, failed
}
