package exchange

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/compat"
	"kproxy/internal/relay"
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

// requestedPartition is one of a request.
type requestedPartition struct {
	topic string
	kmsg.FetchRequestTopicPartition
	// hardLimit, if not zero, goes upstream in place of PartitionMaxBytes.
	hardLimit int32
}

func (a *requestedPartition) key() topicPartition { return topicPartition{a.topic, a.Partition} }

// requestedSet is a request's partitions in order, each once.
type requestedSet struct {
	list  []requestedPartition
	index map[topicPartition]int
}

// of returns what was asked of a partition, or nil if the broker has volunteered it.
func (set requestedSet) of(s *fetchedPartition) *requestedPartition {
	if i, ok := set.index[topicPartition{s.name, s.partition}]; ok {
		return &set.list[i]
	}
	return nil
}

// fetchDown serves a fetch whose reply may be in format v0 or v1. Those move a
// consumer on only by delivering a message, so where there is none to deliver,
// as at transaction markers, kproxy reads ahead on the consumer's behalf.
func (fx *fetchExchange) fetchDown() error {
	if fx.incremental() {
		return fx.x.endSession() // it does not name every offset
	}
	named := 0
	for _, t := range fx.req.Topics {
		named += max(len(t.Partitions), 1)
	}
	if named > maxPartitionsDown {
		return fmt.Errorf("%w: a Fetch for format v0 or v1 names %d partitions, where the limit is %d", wire.ErrMalformed, named, maxPartitionsDown)
	}
	parts := flatten(fx.req)
	fx.shareHardLimits(parts.list)
	if fx.x.client.consumer.skipped == nil {
		fx.x.client.consumer.skipped = skippedOffsets{}
	}
	fx.skipped().expire()
	defer fx.skipped().renew(parts.list)
	deadline := time.Now().Add(time.Duration(fx.req.MaxWaitMillis) * time.Millisecond)
	for answered := false; !answered; {
		err := fx.x.ask(fx.upstreamRequest(parts.list, deadline), func(f *relay.Frame) (err error) {
			answered, err = fx.convert(f, parts, time.Since(deadline) < readAheadGrace)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (fx *fetchExchange) skipped() skippedOffsets { return fx.x.client.consumer.skipped }

func flatten(req *kmsg.FetchRequest) requestedSet {
	var parts []requestedPartition
	index := map[topicPartition]int{}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			a := requestedPartition{topic: t.Topic, FetchRequestTopicPartition: p}
			if i, repeated := index[a.key()]; repeated {
				parts[i] = a // as on a broker, the last one counts
			} else {
				index[a.key()] = len(parts)
				parts = append(parts, a)
			}
		}
	}
	return requestedSet{parts, index}
}

func (fx *fetchExchange) upstreamRequest(parts []requestedPartition, deadline time.Time) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.ReplicaID, req.Rack = fx.x.version, fx.req.ReplicaID, fx.req.Rack
	req.MinBytes, req.MaxBytes = fx.req.MinBytes, fx.upstreamMaxBytes()
	req.MaxWaitMillis = int32(max(time.Until(deadline).Round(time.Millisecond).Milliseconds(), 0))
	req.SessionID, req.SessionEpoch = fx.req.SessionID, -1 // closes the client's session, if any

	if req.MaxBytes < fx.req.MaxBytes {
		req.MinBytes = min(req.MinBytes, req.MaxBytes)
	}
	// Only the first partition with data may pass its limit, or is sure of room under a
	// lowered one. Clients that expect neither do not take turns, so the rest would starve.
	takesTurns := (fx.req.Version < compat.FetchMaxBytes || req.MaxBytes < fx.req.MaxBytes) && fx.x.version >= compat.FetchMaxBytes
	if takesTurns {
		fx.x.client.consumer.turn++
		parts = rotated(parts, fx.x.client.consumer.turn)
	}
	for _, a := range parts {
		if n := len(req.Topics); n == 0 || req.Topics[n-1].Topic != a.topic {
			req.Topics = append(req.Topics, kmsg.FetchRequestTopic{Topic: a.topic})
		}
		if fx.req.Version < compat.FetchMaxBytes && fx.x.version >= compat.FetchMaxBytes {
			if lowered := int32(fx.size.before(int(a.PartitionMaxBytes))); lowered < a.PartitionMaxBytes {
				// A broker counts a partition towards the minimum only up to its limit.
				a.PartitionMaxBytes, req.MinBytes = lowered, min(req.MinBytes, lowered/2)
			}
		}
		a.FetchOffset, a.PartitionMaxBytes = fx.skipped().position(&a), cmp.Or(a.hardLimit, a.PartitionMaxBytes)
		t := &req.Topics[len(req.Topics)-1]
		t.Partitions = append(t.Partitions, a.FetchRequestTopicPartition)
	}
	if takesTurns {
		shuffle(req.Topics, 1)
	}
	return req
}

// convert answers the client with what comes of one upstream reply, unless there
// is nothing to deliver yet and another round trip may change that.
func (fx *fetchExchange) convert(f *relay.Frame, parts requestedSet, mayRetry bool) (answered bool, _ error) {
	x, resp := fx.x, kmsg.NewPtrFetchResponse()
	in, err := holdReply(f, resp, x.version)
	if err != nil {
		return false, err
	}
	if refusesZstd(resp) && fx.allowZstd() {
		x.client.consumer.brokerRefusedZstd = true
		return false, nil
	}
	x.countFetchErrors(resp)
	moved, failed := fx.arrange(resp, parts.list)

	fetched := fx.partitions(resp, !fx.mayDowngrade())
	if fx.raiseHardLimits(fetched, parts) {
		return false, nil
	}
	for i := range fetched {
		p := &fetched[i]
		if a := parts.of(p); a != nil {
			p.input.Offset = fx.skipped().position(a)
			if fx.req.Version < compat.FetchMaxBytes {
				p.input.MaxBytes = max(int(a.PartitionMaxBytes), 1)
				p.input.MaxBatchBytes = p.input.MaxBytes
			}
		}
	}
	d, err := x.deliver(in, fetched, fx.size.deliver, x.shared.Rewriter.Fetch)
	if err != nil {
		return false, err
	}
	for _, p := range d.parts {
		a := parts.of(&p)
		if a != nil && p.result.Resume > p.input.Offset {
			fx.skipped().record(a, p.result.Resume)
			moved = true
		}
		if p.result.In == 0 && (x.translated() || fx.cutByProxy(a, *p.records)) {
			*p.records = []byte{} // a lone fragment would tell the client that its limit is too small
		}
	}
	if moved && mayRetry && d.bytes == 0 && !d.failed && !failed && resp.ThrottleMillis == 0 {
		return false, nil
	}

	d.changed, resp.SessionID = true, 0
	compat.FitFetch(resp, fx.req.Version)
	x.count()
	return true, fx.finish(d, resp)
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
func (fx *fetchExchange) arrange(resp *kmsg.FetchResponse, parts []requestedPartition) (moved, failed bool) {
	if resp.ErrorCode != 0 && fx.req.Version >= compat.FetchSessions {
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
		if p.ErrorCode != 0 && fx.skipped().forget(&a) && p.ErrorCode == kerr.OffsetOutOfRange.Code {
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
