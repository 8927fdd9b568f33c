package exchange

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/metrics"
	"kproxy/internal/wire"
	"kproxy/rewrite"
)

// errorPause holds back a reply that has an error and no records. The consumer
// will ask again at once, and meet the same batch.
const errorPause = 500 * time.Millisecond

// slot is a partition with records in a Fetch or ShareFetch reply.
type slot struct {
	topicKey
	partition int32
	// records and errorCode point into the reply. Once delivered, records is the
	// first piece of result, and emptying it drops them all.
	records   *[]byte
	errorCode *int16
	// acquired points into a ShareFetch reply.
	acquired *[]kmsg.ShareFetchResponseTopicPartitionAcquiredRecord
	// input gets its Records when it is delivered.
	input  rewrite.Partition
	result rewrite.Result
}

// addSlot adds s to slots, if it has records.
func addSlot(slots []slot, s slot) []slot {
	if len(*s.records) == 0 {
		*s.records = []byte{} // several clients cannot read a null here
		return slots
	}
	return append(slots, s)
}

// fail gives a partition that has nothing to deliver an error that resets no offset.
func (d *delivery) fail(s *slot) {
	d.failed, *s.errorCode, *s.records = true, kerr.UnknownServerError.Code, []byte{}
}

// delivery is the records of a reply, rewritten.
type delivery struct {
	slots   []slot
	growth  int
	bytes   int
	changed bool
	failed  bool
}

// pause returns how long to hold the reply back.
func (d *delivery) pause() time.Duration {
	if d.failed && d.bytes == 0 {
		return errorPause
	}
	return 0
}

// holes returns the records fields, or nil if each is whole in the reply already.
func (d *delivery) holes() []wire.Hole {
	if !slices.ContainsFunc(d.slots, func(s slot) bool { return len(s.result.Pieces) > 1 }) {
		return nil
	}
	holes := make([]wire.Hole, 0, len(d.slots))
	for _, s := range d.slots {
		if len(*s.records) > 0 {
			holes = append(holes, wire.Hole{Field: s.records, Pieces: s.result.Pieces})
		}
	}
	return holes
}

type rewriteFunc func(rewrite.Memory, []rewrite.Partition, int) (rewrite.Output, error)

// deliver rewrites the records of a reply in place, and counts them.
func (x *exchange) deliver(reply received, slots []slot, maxBytes int, run rewriteFunc) (delivery, error) {
	d := delivery{slots: x.rotate(slots)}
	if len(d.slots) == 0 {
		return d, nil
	}
	j := job{dir: metrics.Fetch, parts: make([]rewrite.Partition, 0, len(d.slots))}
	for i := range d.slots {
		s := &d.slots[i]
		s.input.Records = *s.records
		x.add(&j, s.topicKey, s.input)
	}
	out, err := run(reply.Lease, j.parts, min(maxBytes, x.maxRecordBytes()))
	if err != nil {
		return d, err
	}
	x.learn(&j, &out)
	x.countDelivered(metrics.Fetch, &out.Tally)

	for i, res := range out.Results {
		s := &d.slots[i]
		d.growth += wire.Len(res.Pieces) - len(*s.records)
		d.bytes += res.Out
		d.changed = d.changed || res.Changed
		if s.result, *s.records = res, []byte{}; len(res.Pieces) > 0 {
			*s.records = res.Pieces[0]
		}
		if res.Err != nil {
			x.report(metrics.Fetch, s.topicKey, s.partition, res.Err)
		}
		if res.Err != nil && res.Out == 0 {
			d.fail(s)
		} else if res.In > 0 {
			x.Metrics.AddTopicBytes(metrics.Fetch, s.name, true, res.Out, res.In)
		}
	}
	return d, nil
}

// finish returns the frame for a reply whose records have been dealt with.
func (x *exchange) finish(reply received, resp kmsg.Response, d *delivery, start time.Time) (Frame, error) {
	reply.Delay = d.pause()
	frame := reply.Frame
	rerouted, err := x.reroute(resp)
	if err == nil && (rerouted || d.changed || x.translated) {
		if holes := d.holes(); holes != nil {
			frame, err = x.spliceReply(reply, resp, holes)
		} else {
			frame, err = x.encodeReply(reply, d.growth, resp)
		}
	}
	if len(d.slots) > 0 {
		x.Metrics.ObserveRewrite(metrics.Fetch, time.Since(start))
	}
	return frame, err
}

// rotate returns the slots, beginning with another one each time: the broker
// believes that it served them all, so if a reply is trimmed only kproxy can
// keep the turns fair. They are sorted first, since clients and brokers rotate
// too, and two rotations can cancel out.
func (x *exchange) rotate(slots []slot) []slot {
	if len(slots) < 2 {
		return slots
	}
	slices.SortFunc(slots, func(a, b slot) int {
		return cmp.Or(strings.Compare(a.name, b.name), bytes.Compare(a.id[:], b.id[:]), cmp.Compare(a.partition, b.partition))
	})
	x.turn++
	return rotated(slots, x.turn)
}

// rotated returns a copy of s that begins with the element whose turn it is.
func rotated[T any](s []T, turn uint) []T {
	first := turn % uint(max(len(s), 1))
	return slices.Concat(s[first:], s[:first])
}

// maxRecordBytes is what the records of a frame may come to, with room left
// for the fields around them.
func (sh *Shared) maxRecordBytes() int { return sh.MaxFrameBytes - sh.MaxFrameBytes/8 }
