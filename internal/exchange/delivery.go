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
	"kproxy/internal/usage"
	"kproxy/internal/wire"
	"kproxy/rewrite"
)

// errorPause holds back a reply that has an error and no records. The consumer
// will ask again at once, and meet the same batch.
const errorPause = 500 * time.Millisecond

// fetchedPartition is one with records in a Fetch or ShareFetch reply.
type fetchedPartition struct {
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

// hasRecords also makes a null field empty, since several clients cannot read a null.
func hasRecords(field *[]byte) bool {
	if len(*field) == 0 {
		*field = []byte{}
	}
	return len(*field) > 0
}

// delivery is the records of a reply, rewritten.
type delivery struct {
	x     *exchange
	in    held
	parts []fetchedPartition
	// Of the fetched bytes, those that were taken have become bytes.
	fetched, taken, bytes int
	growth                int
	changed, failed       bool
	// heldUp is how long the reply has waited, for memory and for the client.
	heldUp time.Duration
}

type rewriteFunc func(rewrite.Memory, []rewrite.Partition, int) (rewrite.Output, error)

// deliver rewrites the records of a reply in place, and counts them.
func (x *exchange) deliver(in held, parts []fetchedPartition, maxBytes int, run rewriteFunc) (*delivery, error) {
	d := &delivery{x: x, in: in, parts: x.client.rotate(parts)}
	if len(parts) == 0 {
		return d, nil
	}
	if err := charge(in.frame, len(parts)*costPerEntry); err != nil {
		return nil, err
	}
	j := job{dir: metrics.Fetch, parts: make([]rewrite.Partition, 0, len(parts))}
	for i := range d.parts {
		p := &d.parts[i]
		p.input.Records = *p.records
		x.add(&j, p.topicKey, p.input)
	}
	out, err := run(in.frame.Memory(), j.parts, min(maxBytes, x.shared.maxRecordBytes()))
	if err != nil {
		return nil, err
	}
	x.observe(&j, &out)
	x.countDelivered(metrics.Fetch, &out.Tally)

	for i, res := range out.Results {
		p := &d.parts[i]
		d.fetched, d.taken, d.bytes = d.fetched+len(*p.records), d.taken+res.In, d.bytes+res.Out
		d.growth += wire.Len(res.Pieces) - len(*p.records)
		d.changed = d.changed || res.Changed
		if p.result, *p.records = res, []byte{}; len(res.Pieces) > 0 {
			*p.records = res.Pieces[0]
		}
		if res.Err != nil {
			x.report(metrics.Fetch, p.topicKey, p.partition, res.Err)
		}
		if res.Err != nil && res.Out == 0 {
			d.fail(p)
		}
		c := carried{topicKey: p.topicKey, Part: usage.Part{ClientBytes: res.Out, BrokerBytes: res.In, CPU: cpuOf(&out, i)}}
		if c.describe(p.input.Records[:res.In], res.Pieces...); res.In > 0 || c.CPU > 0 {
			c.Merged = merges(p.input.Policy.Target)
			x.countFetched(&c)
		}
	}
	return d, nil
}

// fail gives a partition that has nothing to deliver an error that resets no offset.
func (d *delivery) fail(p *fetchedPartition) {
	d.failed, *p.errorCode, *p.records = true, kerr.UnknownServerError.Code, []byte{}
	d.x.countError(metrics.Fetch, p.name)
}

// reply gives the client resp, whose records have been dealt with.
func (d *delivery) reply(resp kmsg.Response) error {
	x, f := d.x, d.in.frame
	rerouted, err := x.reroute(resp)
	pieces := [][]byte{d.in.bytes}
	if err == nil && (rerouted || d.changed || x.translated()) {
		pieces, err = d.encode(resp)
	}
	if err != nil {
		return err
	}
	if len(d.parts) > 0 {
		x.shared.Metrics.ObserveRewrite(metrics.Fetch, time.Since(f.Arrived()))
	}
	if d.failed && d.bytes == 0 {
		pieces = [][]byte{slices.Concat(pieces...)} // with no records it is small, and can wait outside the budget
		f.Memory().Keep()
		if err := x.client.conn.Sleep(errorPause); err != nil {
			return err
		}
	}
	start := time.Now()
	err = f.Replace(pieces...)
	d.heldUp = f.Memory().Waited() + time.Since(start)
	return err
}

// encode leaves records where they lie if they are in large pieces, and if that does
// not keep much more memory than the reply's own size until the client has read it.
func (d *delivery) encode(resp kmsg.Response) ([][]byte, error) {
	const worthAWrite = 16 << 10 // which is what each piece takes with TLS
	if !slices.ContainsFunc(d.parts, func(p fetchedPartition) bool { return len(p.result.Pieces) > 1 }) {
		reply, err := d.x.encodeReply(d.in, d.growth, resp)
		return [][]byte{reply}, err
	}
	holes := make([]wire.Hole, 0, len(d.parts))
	for _, p := range d.parts {
		if len(*p.records) > 0 {
			holes = append(holes, wire.Hole{Field: p.records, Pieces: p.result.Pieces})
		}
	}
	pieces, err := wire.SpliceReply(d.x.header.CorrelationID, d.in.tags, resp, holes)
	if err != nil {
		return nil, err
	}
	size := wire.Len(pieces)
	if size/len(pieces) >= worthAWrite && d.in.frame.Memory().Keep(pieces...) <= size+size/2 {
		return pieces, nil
	}
	reply, err := d.in.buffer(size - len(d.in.bytes))
	for i := 0; i < len(pieces) && err == nil; i++ {
		reply = append(reply, pieces[i]...)
	}
	return [][]byte{reply}, err
}

// rotate returns the partitions, beginning with another one each time: the broker
// believes that it served them all, so if a reply is trimmed only kproxy can
// keep the turns fair. They are sorted first, since clients and brokers rotate
// too, and two rotations can cancel out.
func (c *Client) rotate(parts []fetchedPartition) []fetchedPartition {
	if len(parts) < 2 {
		return parts
	}
	slices.SortFunc(parts, func(a, b fetchedPartition) int {
		return cmp.Or(strings.Compare(a.name, b.name), bytes.Compare(a.id[:], b.id[:]), cmp.Compare(a.partition, b.partition))
	})
	c.replyTurn++
	return rotated(parts, c.replyTurn)
}

// rotated returns a copy of s that begins with the element whose turn it is.
func rotated[T any](s []T, turn uint) []T {
	first := turn % uint(max(len(s), 1))
	return slices.Concat(s[first:], s[:first])
}
