package merge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/record"
	"kproxy/internal/relay"
	"kproxy/internal/wire"
)

// forgetLimits lets a topic's max.message.bytes be raised.
const forgetLimits = 10 * time.Minute

var errLeft = errors.New("the client left while its write waited for the broker")

// merged is the batches of one partition that go to the broker as one.
type merged struct {
	batches []*Batch
	// size is the most that it comes to before it is compressed.
	size int
	// codec and bytes are of what was sent.
	codec codec.Codec
	bytes int
	reply *kmsg.ProduceResponseTopicPartition
}

func (m *merged) to() Partition { return m.batches[0].To }

// send makes one request of what is queued, and deals with its reply.
func (g *Group) send() {
	parts := g.take()
	var resp *kmsg.ProduceResponse
	err := relay.Recovering(func() (err error) {
		if len(parts) > 0 {
			resp, err = g.roundTrip(parts)
		}
		return err
	})
	g.noteReply(parts)
	for _, m := range parts {
		switch {
		case m.reply == nil:
			for _, b := range m.batches {
				g.fail(b, cmp.Or(err, fmt.Errorf("%w: the reply to a merged write leaves out its partition", wire.ErrMalformed)))
			}
		case len(m.batches) > 1 && blamesOne(m.reply.ErrorCode):
			g.split(m, resp.ThrottleMillis)
		default:
			g.answer(m, resp)
		}
	}
}

// take removes from each queue as much as can be one batch.
func (g *Group) take() (parts []*merged) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for to, q := range g.queues {
		limit := min(g.limits.of(to), g.pool.options.MaxBatchBytes)
		var m *merged
		if q.othersTurn = !q.othersTurn; q.othersTurn {
			m = q.take(0, limit)
		}
		if m == nil && len(q.batches) > 0 {
			m = q.take(q.batches[0].part, limit)
		}
		if m != nil {
			parts = append(parts, m)
		}
		if len(q.batches) == 0 {
			delete(g.queues, to)
		}
	}
	// What is left has waited already, and still counts towards the queue's bound.
	g.hurried, g.heldBack, g.sentAt, g.queued, g.arrived = len(g.queues) > 0, false, time.Now(), 0, 0
	for _, q := range g.queues {
		for _, b := range q.batches {
			g.queued += b.write.cost / len(b.write.Batches)
		}
	}
	return parts
}

// dropFrom fails the batches that must not be sent. A client that has left after a long
// wait may have written again by now. And after a write that may be lost, the next would leave a gap.
func (g *Group) dropFrom(m *merged) {
	m.batches = slices.DeleteFunc(m.batches, func(b *Batch) bool {
		err := b.write.Producer.loss()
		if err == nil && time.Since(b.write.added) > 4*g.overdue && b.write.Producer.Left() {
			err = errLeft
		}
		if err != nil {
			m.size -= record.JoinedLen(b.Plain)
			g.fail(b, err)
		}
		return err != nil
	})
}

// take removes as many of a part's batches as can be one, or returns nil. Order holds
// within a producer, so none is taken that follows one of the same producer that stays.
func (q *queue) take(part, limit int) *merged {
	m, staying := &merged{size: record.HeaderLen}, map[*Producer]bool{}
	q.batches = slices.DeleteFunc(q.batches, func(b *Batch) bool {
		if b.part != part || staying[b.write.Producer] || !m.admits(b, limit) {
			staying[b.write.Producer] = true
			return false
		}
		m.batches, m.size = append(m.batches, b), m.size+record.JoinedLen(b.Plain)
		return true
	})
	if q.bytes -= m.size - record.HeaderLen; len(m.batches) == 0 {
		return nil
	}
	return m
}

func (m *merged) admits(b *Batch, limit int) bool {
	if len(m.batches) == 0 {
		return true
	}
	first := m.batches[0]
	if b.Times.Fit(first.Times.First) {
		return m.size+record.JoinedLen(b.Plain) <= limit
	}
	// Each write of the odd one could cost all a round trip.
	age := func(b *Batch) time.Duration { return time.Since(time.UnixMilli(b.Times.First)).Abs() }
	if age(first) > age(b) {
		b = first
	}
	b.write.Producer.leaveOut(Timestamps)
	return false
}

// roundTrip gives each of parts its reply, if the broker has one for it.
func (g *Group) roundTrip(parts []*merged) (*kmsg.ProduceResponse, error) {
	ctx, cancel := g.whileAwaited(parts)
	defer cancel()
	if g.unreachable = g.unreachable || g.sender.Connect(ctx) != nil; g.unreachable {
		// Nothing was sent, so no connection need end. Every client retries this error, and then goes its own way.
		g.rest(NoConnection, g.pool.options.Idle)
		for _, m := range parts {
			m.reply = new(kmsg.NewProduceResponseTopicPartition())
			m.reply.Partition, m.reply.ErrorCode = m.to().Index, kerr.NotLeaderForPartition.Code
			m.reply.ErrorMessage = new("kproxy: cannot connect to the broker for a merged write")
			for _, b := range m.batches {
				b.Unsent = true
			}
		}
		return &kmsg.ProduceResponse{}, nil
	}
	req := &kmsg.ProduceRequest{Version: g.key.Version, Acks: g.key.Acks, TimeoutMillis: math.MaxInt32}
	topics, sent := map[Partition]int{}, make(map[Partition]*merged, len(parts))
	for _, m := range parts {
		if g.dropFrom(m); len(m.batches) == 0 { // only now, since connecting may have taken long
			continue
		}
		batch, err := g.encode(m)
		if err != nil {
			return nil, err
		}
		m.codec, m.bytes, sent[m.to()] = batch.Codec(), len(batch), m
		topic := m.to().topic()
		if _, listed := topics[topic]; !listed {
			topics[topic], req.Topics = len(req.Topics), append(req.Topics, kmsg.ProduceRequestTopic{Topic: topic.Topic, TopicID: topic.TopicID})
		}
		t := &req.Topics[topics[topic]]
		t.Partitions = append(t.Partitions, kmsg.ProduceRequestTopicPartition{Partition: m.to().Index, Records: batch})
		for _, b := range m.batches {
			req.TimeoutMillis = min(req.TimeoutMillis, b.write.TimeoutMillis)
		}
	}
	if len(sent) == 0 {
		return nil, errLeft
	}
	resp, err := g.sender.Produce(ctx, req)
	if err != nil {
		return nil, fmt.Errorf("awaiting the reply to a merged write: %w", err)
	}
	for _, t := range resp.Topics {
		for i, p := range t.Partitions {
			if m := sent[Partition{t.Topic, t.TopicID, p.Partition}]; m != nil {
				m.reply = &t.Partitions[i]
			}
		}
	}
	return resp, nil
}

func (p Partition) topic() Partition { return Partition{Topic: p.Topic, TopicID: p.TopicID} }

// whileAwaited is in place of a timeout. A broker gets as long as any of the producers gives it.
// One whose input has ended may still be reading, so it is taken to give Patience.
func (g *Group) whileAwaited(parts []*merged) (context.Context, context.CancelFunc) {
	var producers []*Producer
	for _, m := range parts {
		for _, b := range m.batches {
			producers = append(producers, b.write.Producer)
		}
	}
	ctx, cancel := context.WithCancel(g.ctx)
	overdue := time.AfterFunc(g.overdue, func() {
		defer cancel()
		patientUntil := time.Now().Add(g.pool.options.Patience)
		for _, p := range producers {
			for ctx.Err() == nil && p.Context.Err() == nil && (time.Now().Before(patientUntil) || !p.Left()) {
				select {
				case <-ctx.Done():
				case <-time.After(g.overdue):
				}
			}
		}
	})
	return ctx, func() {
		overdue.Stop()
		cancel()
	}
}

func (g *Group) encode(m *merged) (record.Batch, error) {
	first, target := m.batches[0], g.key.Rule.Target
	if len(m.batches) == 1 && first.Packed != nil && (!target.Recompress || target.Codec == first.Codec) {
		return first.Packed, nil
	}
	plain, came := make([]record.Batch, len(m.batches)), codec.None
	for i, b := range m.batches {
		plain[i], came = b.Plain, cmp.Or(came, b.Codec)
	}
	joined, err := record.Join(plain)
	if err != nil || !WorthCompressing(len(joined), came) {
		return joined, err
	}
	packed, cpu, err := g.sender.Compress(m.to(), joined, came)
	first.CPU += cpu
	return packed, err
}

// WorthCompressing is false for a batch that would save the broker less than it costs
// to open, unless its records came compressed and so had that cost anyway.
func WorthCompressing(size int, came codec.Codec) bool { return size >= 512 || came != codec.None }

// blamesOne reports whether an error means that nothing was stored, and could be
// due to one record, or to the merging. No other is ever followed by a resend.
func blamesOne(code int16) bool {
	return isTooLarge(code) || code == kerr.CorruptMessage.Code || code == kerr.InvalidTimestamp.Code || code == kerr.InvalidRecord.Code
}

func isTooLarge(code int16) bool {
	return code == kerr.MessageTooLarge.Code || code == kerr.RecordListTooLarge.Code
}

// split puts a refused batch back at the front of its queue, in parts: those that the
// broker blames each by themselves, or else in halves.
func (g *Group) split(m *merged, throttleMillis int32) {
	batches, blamed := m.batches, false
	ends := make([]int, len(batches))
	for i, records := 0, 0; i < len(batches); i++ {
		b := batches[i]
		records += b.Plain.Count()
		ends[i], b.write.ThrottleMillis = records, max(b.write.ThrottleMillis, throttleMillis)
	}
	for _, e := range m.reply.ErrorRecords {
		if i, _ := slices.BinarySearch(ends, int(e.RelativeOffset)+1); i < len(batches) {
			g.parts++
			batches[i].part, blamed = g.parts, true
		}
	}
	if !blamed {
		for i, b := range batches {
			b.part = g.parts + 1 + 2*i/len(batches)
		}
		g.parts += 2
	}
	if isTooLarge(m.reply.ErrorCode) {
		g.limits.lower(m.to(), m.size/2)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	q := g.queueOf(m.to())
	q.batches, q.bytes, g.hurried = slices.Concat(batches, q.batches), q.bytes+m.size-record.HeaderLen, true
}

// answer gives each batch the reply, with its own offset.
func (g *Group) answer(m *merged, resp *kmsg.ProduceResponse) {
	var records int
	for _, b := range m.batches {
		records += b.Plain.Count()
	}
	if m.reply.ErrorCode == 0 {
		g.pool.options.Metrics.AddMerged(len(m.batches), 1, records)
	}
	if len(m.batches) > 1 {
		g.mergedAt, g.hasMerged = time.Now(), true
	}
	offset, bytesLeft, sizeLeft := m.reply.BaseOffset, m.bytes, m.size-record.HeaderLen
	for i, b := range m.batches {
		w, size := b.write, record.JoinedLen(b.Plain)
		b.Reply, b.Stored = *m.reply, Stored{Codec: m.codec, Batches: 1 - min(i, 1), Bytes: int(int64(bytesLeft) * int64(size) / int64(sizeLeft))}
		if b.Reply.BaseOffset = offset; m.reply.ErrorCode != 0 || m.reply.BaseOffset < 0 {
			b.Reply.BaseOffset = -1
		}
		if blamesOne(m.reply.ErrorCode) {
			w.Producer.leaveOut(Refused)
		}
		if m.reply.ErrorCode != 0 && len(resp.Brokers) > 0 {
			w.Brokers = resp.Brokers
		}
		w.ThrottleMillis, b.Shared = max(w.ThrottleMillis, resp.ThrottleMillis), len(m.batches) > 1
		offset, bytesLeft, sizeLeft = offset+int64(b.Plain.Count()), bytesLeft-b.Stored.Bytes, sizeLeft-size
		g.finish(b)
	}
}

func (g *Group) fail(b *Batch, err error) {
	b.write.Err = b.write.Producer.lose(err)
	g.finish(b)
}

// finish lets go of the records at once, since the client may never read its reply.
func (g *Group) finish(b *Batch) {
	w := b.write
	b.Plain, b.Packed = nil, nil
	if w.left--; w.left > 0 {
		return
	}
	if w.Err == nil && !slices.ContainsFunc(w.Batches, func(b Batch) bool { return b.Shared }) {
		g.pool.options.Metrics.AddNotMerged(string(g.key.alone()), 1)
	}
	g.pool.forWrites.give(w.cost)
	w.Producer.end()
	w.Done()
}

// topicLimits are the sizes to which the batches of topics that refused larger ones are held.
type topicLimits struct {
	bytes map[Partition]int
	since time.Time
}

func (l *topicLimits) of(p Partition) int {
	if l.bytes != nil && time.Since(l.since) > forgetLimits {
		l.bytes = nil
	}
	return cmp.Or(l.bytes[p.topic()], math.MaxInt)
}

func (l *topicLimits) lower(p Partition, bytes int) {
	if bytes = min(bytes, l.of(p)); l.bytes == nil {
		l.bytes, l.since = map[Partition]int{}, time.Now()
	}
	l.bytes[p.topic()] = bytes
}
