// Package merge gathers the small writes of producers that are not idempotent, and
// gives a broker one batch for each partition.
//
// Nothing here makes a client wait for room. What a Group cannot take just now goes on
// the client's own connection, as it would with no rule.
package merge

import (
	"context"
	"hash/maphash"
	"math/bits"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/budget"
	"kproxy/internal/metrics"
	"kproxy/internal/record"
	"kproxy/internal/rules"
	"kproxy/internal/upstream"
)

const (
	// A group costs a goroutine, and a shared one a connection too.
	ownGroupBytes, sharedGroupBytes = 16 << 10, 64 << 10
	// maxOpened is the groups that one connection may start in an idle time.
	maxOpened = 8
	// maxLonely bounds the keys whose writes are known to be rare.
	maxLonely = 1 << 12
)

// Key is all that a broker judges a write by, but for its records.
type Key struct {
	Peer upstream.Peer
	// Owner is set for a client with its own SASL login, whose connection no other can share.
	// Any other request of that client, even an unmerged write, first flushes the group.
	Owner         *Producer
	ClientID      string
	Acks, Version int16
	// Timeout is from TimeoutClass.
	Timeout int
	Rule    rules.Merging
}

// TimeoutClass keeps a producer with a short timeout from timing others out. Only
// acks=-1 has a use for one. A class lies between two powers of two, and a merged
// request gets the shortest timeout among its writes.
func TimeoutClass(acks int16, millis int32) int {
	if acks != -1 {
		return 0
	}
	return bits.Len32(uint32(max(millis, 0)))
}

func (k *Key) cost() int {
	if k.Owner != nil {
		return ownGroupBytes + len(k.ClientID)
	}
	return sharedGroupBytes + len(k.ClientID)
}

// alone is the reason for a write that has found no other.
func (k *Key) alone() Reason {
	if k.Owner != nil {
		return OwnLogin
	}
	return Alone
}

// Sender is a group's way to its broker, for one goroutine.
type Sender interface {
	// Connect comes before each request, and does nothing while the connection is good.
	Connect(ctx context.Context) error
	// Compress gives a merged batch the rule's codec, or else the one that its records came in.
	Compress(to Partition, plain record.Batch, came codec.Codec) (_ record.Batch, cpu time.Duration, _ error)
	// Produce makes one round trip. After an error the request may have been stored.
	Produce(ctx context.Context, req *kmsg.ProduceRequest) (*kmsg.ProduceResponse, error)
	Close()
}

// Options configure a Pool.
type Options struct {
	// Account is charged for groups and writes, up to half of MemoryBytes each.
	Account     *budget.Account
	MemoryBytes int
	// MaxBatchBytes bounds a merged batch before it is compressed.
	MaxBatchBytes int
	Metrics       *metrics.Metrics
	// ConnectWait is how long a new group's first writes wait for its connection.
	// Overdue is when a round trip has become slow, beyond what connecting took.
	// Idle is when a group ends for want of writes. Patience is how long a broker
	// gets for the writes of clients that may have left.
	ConnectWait, Overdue, Idle, Patience time.Duration
}

// Pool is the groups of one proxy. It is safe for concurrent use.
type Pool struct {
	options Options
	ctx     context.Context // the proxy's lifetime
	running sync.WaitGroup
	// Groups and writes have a share each, so that neither crowds the other out.
	forGroups, forWrites share

	mu     sync.Mutex
	groups map[Key]*Group
	// lonely has the latest write of keys whose last group merged nothing, by their hash.
	lonely map[uint64]time.Time
	seed   maphash.Seed
	// fullAt is when a group was last refused for want of room.
	fullAt time.Time
}

// NewPool returns a Pool whose groups end with ctx.
func NewPool(ctx context.Context, o Options) *Pool {
	p := &Pool{options: o, ctx: ctx, groups: map[Key]*Group{}, lonely: map[uint64]time.Time{}, seed: maphash.MakeSeed()}
	lease := o.Account.Open(ctx, 0, nil)
	p.forGroups.lease, p.forGroups.limit = lease, o.MemoryBytes/2
	p.forWrites.lease, p.forWrites.limit = lease, o.MemoryBytes/2
	return p
}

// Wait returns once the groups have ended.
func (p *Pool) Wait() { p.running.Wait() }

// Group returns key's, if it takes writes just now. A new one gets a Sender from open.
func (p *Pool) Group(key Key, by *Producer, open func() Sender) (*Group, Reason) {
	g, reason := p.find(key, by, open)
	if g == nil {
		return nil, reason
	}
	select {
	case <-g.connected:
	default:
		select {
		case <-g.connected:
		case <-time.After(p.options.ConnectWait - time.Since(g.created)):
			return nil, NoConnection
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if reason := g.refusal(); reason != "" {
		return nil, reason
	}
	return g, ""
}

func (p *Pool) find(key Key, by *Producer, open func() Sender) (*Group, Reason) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if g := p.groups[key]; g != nil {
		return g, ""
	}
	// A connection and a wait for each write would cost more than the write.
	hash, now := maphash.Comparable(p.seed, key), time.Now()
	if last, ok := p.lonely[hash]; ok && now.Sub(last) > p.options.Idle {
		p.lonely[hash] = now
		return nil, key.alone()
	}
	if now.Sub(by.openedSince) > p.options.Idle {
		by.opened, by.openedSince = 0, now
	}
	if by.opened == maxOpened {
		return nil, NoConnection
	}
	if !p.forGroups.take(key.cost()) {
		p.fullAt = now
		return nil, NoConnection
	}
	by.opened++
	g := newGroup(p, key, open())
	p.groups[key] = g
	p.running.Go(func() {
		g.run()
		p.remove(g, hash)
	})
	return g, ""
}

func (p *Pool) remove(g *Group, hash uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.groups, g.key)
	p.forGroups.give(g.key.cost())
	if delete(p.lonely, hash); len(p.lonely) == maxLonely {
		clear(p.lonely)
	}
	if !g.hasMerged && g.ctx.Err() == nil {
		p.lonely[hash] = g.latest
	}
}

func (p *Pool) wasFullSince(t time.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.fullAt.After(t)
}

// share is a part of an account that is never waited for.
type share struct {
	lease *budget.Lease
	limit int
	used  atomic.Int64
}

func (s *share) take(n int) bool {
	if s.used.Add(int64(n)) <= int64(s.limit) && s.lease.TryCharge(n) {
		return true
	}
	s.used.Add(-int64(n))
	return false
}

func (s *share) give(n int) {
	s.used.Add(-int64(n))
	s.lease.Refund(n)
}
