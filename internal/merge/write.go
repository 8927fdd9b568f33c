package merge

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/record"
)

// leftOutFor is how long a producer that has cost others a request goes its own way.
const leftOutFor = 30 * time.Second

// Partition is one as a Produce request names it: by its topic's name or id.
type Partition struct {
	Topic   string
	TopicID [16]byte
	Index   int32
}

// Write is one client's Produce request. It is its group's from Add until Done.
type Write struct {
	Producer      *Producer
	TimeoutMillis int32
	// Batches are each for another partition.
	Batches []Batch
	// Done is called once, and must not block.
	Done func()

	// Err, if set, means that the outcome is not known, and the client's connection must end.
	Err error
	// ThrottleMillis and Brokers are from the broker's replies. Brokers is shared.
	ThrottleMillis int32
	Brokers        []kmsg.ProduceResponseBroker

	added      time.Time
	cost, left int
	heldBack   bool
}

// Batch is a write's records for one partition.
type Batch struct {
	To Partition
	// Plain has passed record.CheckJoinable, which gave Times.
	Plain record.Batch
	Times record.Times
	// Codec is the one that the records came in. If that was a compressed v2 batch, it is Packed.
	Codec  codec.Codec
	Packed record.Batch

	// Reply is the broker's, with this batch's own offset.
	Reply  kmsg.ProduceResponseTopicPartition
	Stored Stored
	// Shared is true if it went with another's records. Unsent is true if the Reply is kproxy's own error.
	Shared, Unsent bool
	// CPU is what codecs have spent on it, and on the merged batches that it was the first of.
	CPU time.Duration

	write *Write
	// part, unless zero, is of the batches that it is to be resent with, and with no others.
	part int
}

// Stored is a batch's part of what the broker got. Of those that were merged, the first has Batches 1.
type Stored struct {
	Codec          codec.Codec
	Batches, Bytes int
}

// memory is what the write takes until it is answered: its records, and their copies
// in the merged batch, the compressed one and the request.
func (w *Write) memory() (n int) {
	const copies, bookkeeping = 4, 768
	for i := range w.Batches {
		b := &w.Batches[i]
		n += copies*record.JoinedLen(b.Plain) + len(b.Packed) + len(b.To.Topic) + bookkeeping
	}
	return n
}

// A producer is held back by waiting if it has one write under way, and sends the next
// soon after that is answered. It takes a run of such writes to tell.
const heldBackFrom, mostPrompt, lapse = 8, 16, 4

// Producer is what groups know of one client connection.
type Producer struct {
	// Context ends with the connection.
	Context context.Context
	// Left reports whether the client may have gone, which shows long before that.
	Left func() bool

	// opened counts the groups that it has started since openedSince. They are the pool's.
	opened      int
	openedSince time.Time

	mu sync.Mutex
	// groups may have writes of its that have not been hurried.
	groups     []*Group
	unanswered int
	answeredAt time.Time
	prompt     int
	// lost is set once one of its writes may not have been stored. No later one may be.
	lost error
	// Until leftOut it is kept out of groups, for a reason.
	leftOut time.Time
	reason  Reason
}

// LeftOut returns why the producer's writes are not to be merged for now, if so.
func (p *Producer) LeftOut() Reason {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.reason != "" && time.Now().After(p.leftOut) {
		p.reason = ""
	}
	return p.reason
}

func (p *Producer) leaveOut(reason Reason) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.leftOut, p.reason = time.Now().Add(leftOutFor), reason
}

// Hurry sends its writes without waiting for more.
func (p *Producer) Hurry() {
	p.mu.Lock()
	groups := p.groups
	p.groups = nil
	p.mu.Unlock()
	for _, g := range groups {
		g.hurry()
	}
}

// begin notes a write, and reports whether waiting would hold the producer back.
func (p *Producer) begin(g *Group, now time.Time) (heldBack bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.unanswered == 0 && now.Sub(p.answeredAt) < g.soon {
		p.prompt = min(p.prompt+1, mostPrompt)
	} else {
		p.prompt = max(p.prompt-lapse, 0)
	}
	if p.unanswered++; !slices.Contains(p.groups, g) {
		p.groups = append(p.groups, g)
	}
	return p.prompt >= heldBackFrom
}

func (p *Producer) end() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.unanswered--; p.unanswered == 0 {
		p.answeredAt, p.groups = time.Now(), p.groups[:0]
	}
}

// lose notes that a write may not have been stored, and returns the first such error.
func (p *Producer) lose(err error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lost = cmp.Or(p.lost, err)
	return p.lost
}

func (p *Producer) loss() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.lost
}
