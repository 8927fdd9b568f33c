// Package usage keeps what each client and each topic sends and fetches, to tell an
// operator who costs what, and what would help.
package usage

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"kproxy/codec"
)

// Other stands for all the clients, or topics, that have no row of their own.
const Other = "(other)"

const (
	// round is how often the clients are ranked.
	round = 10 * time.Second
	// maxCandidates bounds the clients that are watched for a row.
	maxCandidates = 2048
	// A candidate displaces a client that weighs less than its own weight over margin,
	// so that two alike do not take turns.
	margin = 2
	// After goneAfter silent rounds, a client weighs nothing, however much it once sent.
	goneAfter = 4
	// fading is what is left, after a round, of the traffic that a remedy is chosen by.
	fading = 0.8
)

// Direction is the way that records flow.
type Direction uint8

// The directions.
const (
	Produce Direction = iota
	Fetch
)

// Part is what one frame carried for one topic.
type Part struct {
	// Codec is the one that the client saw. Sequenced means that the batches have a
	// producer id, Merges that a merge rule applies to them, and Merged that it had an effect.
	Codec                     codec.Codec
	Sequenced, Merges, Merged bool

	Batches, Records         int
	ClientBytes, BrokerBytes int
	// Errors counts the partitions that were answered with one.
	Errors int
	CPU    time.Duration
}

// Add makes p stand for both.
func (p *Part) Add(other *Part) {
	if other.ClientBytes > p.ClientBytes {
		p.Codec, p.Sequenced, p.Merges, p.Merged = other.Codec, other.Sequenced, other.Merges, other.Merged
	}
	p.Batches, p.Records = p.Batches+other.Batches, p.Records+other.Records
	p.ClientBytes, p.BrokerBytes = p.ClientBytes+other.ClientBytes, p.BrokerBytes+other.BrokerBytes
	p.Errors, p.CPU = p.Errors+other.Errors, p.CPU+other.CPU
}

// sums adds up Parts.
type sums struct {
	clientBytes, brokerBytes, batches, records, errors, cpuSeconds float64
	// These are parts of clientBytes. A batch's attributes can name eight codecs.
	sequenced, merges, merged float64
	byCodec                   [8]float64
}

func (s *sums) add(p *Part) {
	bytes := float64(p.ClientBytes)
	s.clientBytes += bytes
	s.brokerBytes += float64(p.BrokerBytes)
	s.batches += float64(p.Batches)
	s.records += float64(p.Records)
	s.errors += float64(p.Errors)
	s.cpuSeconds += p.CPU.Seconds()
	s.byCodec[p.Codec] += bytes
	if p.Sequenced {
		s.sequenced += bytes
	}
	if p.Merges {
		s.merges += bytes
	}
	if p.Merged {
		s.merged += bytes
	}
}

// plus returns s and so many times other.
func (s sums) plus(times float64, other *sums) sums {
	s.clientBytes += times * other.clientBytes
	s.brokerBytes += times * other.brokerBytes
	s.batches += times * other.batches
	s.records += times * other.records
	s.errors += times * other.errors
	s.cpuSeconds += times * other.cpuSeconds
	s.sequenced += times * other.sequenced
	s.merges += times * other.merges
	s.merged += times * other.merged
	for i, bytes := range other.byCodec {
		s.byCodec[i] += times * bytes
	}
	return s
}

// flow is a client's or a topic's traffic in one direction.
type flow struct {
	// current is of this round. earlier is of all before it, and faded favours the latest of those.
	current, earlier, faded sums
}

func (f *flow) endRound() {
	if f.current != (sums{}) { // one that is idle stays as it was last seen
		*f = flow{earlier: f.earlier.plus(1, &f.current), faded: f.current.plus(fading, &f.faded)}
	}
}

type account struct {
	// own is true while it is one client's.
	own bool
	// silent counts the latest rounds without traffic.
	silent int
	// weight is its client-side bytes, of which half are forgotten in each round.
	weight float64
	flows  [2]flow
}

// candidate is a client that has no account.
type candidate struct {
	weight float64
	// lasted is true if it has outlived a round, and again if it has been heard from since.
	lasted, again bool
}

// Table is safe for concurrent use. The heaviest clients have an account, and the caller bounds the topics.
type Table struct {
	maxClients int

	mu              sync.Mutex
	clients, topics map[string]*account
	otherClients    account
	candidates      map[string]*candidate
}

// NewTable returns one with room for so many clients.
func NewTable(maxClients int) *Table {
	return &Table{maxClients: maxClients, clients: map[string]*account{}, topics: map[string]*account{}, candidates: map[string]*candidate{}}
}

// A Meter adds to a Table for one goroutine at a time. It keeps the accounts that it
// used last: looking them up would cost as much as all the rest.
type Meter struct {
	table         *Table
	direction     Direction
	client, topic named
}

type named struct {
	name string
	*account
}

// Meter returns one for a direction.
func (t *Table) Meter(d Direction) *Meter { return &Meter{table: t, direction: d} }

// Add counts a Part for a topic, and for the client with that Name.
func (m *Meter) Add(client, topic string, p *Part) {
	t := m.table
	t.mu.Lock()
	defer t.mu.Unlock()
	if m.topic.account == nil || m.topic.name != topic {
		if t.topics[topic] == nil {
			t.topics[topic] = &account{}
		}
		m.topic = named{topic, t.topics[topic]}
	}
	if m.client.account == nil || m.client.name != client || !m.client.own {
		m.client = named{client, t.accountOf(client, float64(p.ClientBytes))}
	}
	m.client.weight += float64(p.ClientBytes)
	m.client.flows[m.direction].current.add(p)
	m.topic.flows[m.direction].current.add(p)
}

// accountOf returns the one that a client is counted in. If that is not its own, bytes add to its weight as a candidate.
func (t *Table) accountOf(client string, bytes float64) *account {
	a := t.clients[client]
	if a == nil && len(t.clients) < t.maxClients {
		a = &account{own: true}
		t.clients[client] = a
	}
	if a != nil {
		return a
	}
	c := t.candidates[client]
	if c == nil {
		if len(t.candidates) == maxCandidates { // a heavy one outlasts any flood of light ones
			for _, name := range t.heaviestCandidates()[maxCandidates/2:] {
				delete(t.candidates, name)
			}
		}
		c = &candidate{}
		t.candidates[client] = c
	}
	c.weight, c.again = c.weight+bytes, c.lasted
	return &t.otherClients
}

func (t *Table) heaviestCandidates() []string {
	return slices.SortedFunc(maps.Keys(t.candidates), func(a, b string) int {
		return cmp.Compare(t.candidates[b].weight, t.candidates[a].weight)
	})
}

// Run ranks the clients, until ctx ends.
func (t *Table) Run(ctx context.Context) {
	for ticks := time.Tick(round); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
			t.endRound()
		}
	}
}

func (t *Table) endRound() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.promote()
	for _, a := range t.clients {
		a.endRound()
	}
	for _, a := range t.topics {
		a.endRound()
	}
	t.otherClients.endRound()
	for name, c := range t.candidates {
		if c.weight, c.lasted, c.again = c.weight/2, true, false; c.weight < 1 {
			delete(t.candidates, name)
		}
	}
}

func (a *account) endRound() {
	if a.silent++; a.flows[Produce].current != (sums{}) || a.flows[Fetch].current != (sums{}) {
		a.silent = 0
	}
	if a.weight /= 2; a.silent >= goneAfter {
		a.weight = 0
	}
	a.flows[Produce].endRound()
	a.flows[Fetch].endRound()
}

// promote gives the accounts of the lightest clients to heavier candidates. Only those seen
// in two rounds count: each new name costs Prometheus its series, long after the client has gone.
// What a client sent before it had an account stays in Other.
func (t *Table) promote() {
	lightest := slices.SortedFunc(maps.Keys(t.clients), func(a, b string) int { return cmp.Compare(t.clients[a].weight, t.clients[b].weight) })
	for _, name := range t.heaviestCandidates() {
		c := t.candidates[name]
		if len(lightest) == 0 || c.weight <= margin*t.clients[lightest[0]].weight {
			return
		}
		if c.again {
			t.clients[lightest[0]].own = false
			delete(t.clients, lightest[0])
			delete(t.candidates, name)
			t.clients[name], lightest = &account{own: true, weight: c.weight}, lightest[1:]
		}
	}
}
