// Package clients remembers what each client has used of the protocol, to tell
// before an upgrade which of them Kafka 4 would disconnect.
package clients

import (
	"container/list"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// maxClients of each kind are kept: those that Kafka 4 would break, and the
	// others. So a flood of made-up ids from current clients hides no old one.
	maxClients = 1000
	maxText    = 200
	// maxVersion is the last that a usage's mask can hold; no API is near it.
	maxVersion = 31
)

// Identity tells clients apart. All but the host is the client's own word.
type Identity struct {
	Host, ClientID, Software, SoftwareVersion string
}

// Registry is the clients seen lately. Its zero value is ready, and it is safe
// for concurrent use.
type Registry struct {
	mu      sync.Mutex
	entries map[Identity]*entry
	// fine and breaking have the entry seen last at the front.
	fine, breaking list.List
	forgotten      int
}

type entry struct {
	Identity
	lastSeen time.Time
	// versions has a bit for each version used, by API key.
	versions [kmsg.MaxKey + 1]uint32
	// codecs and formats have a bit for each seen on the client's side.
	codecs, formats uint8
	scram           bool

	in      *list.List
	element *list.Element
}

// Request notes a request. What kproxy does not know is left out.
func (r *Registry) Request(id Identity, key kmsg.Key, version int16) {
	r.update(id, func(e *entry) bool {
		if key < 0 || key > kmsg.MaxKey || version < 0 || version > maxVersion {
			return false
		}
		e.versions[key] |= 1 << version
		return removed(key, version)
	})
}

// Batches notes the codec and format, by Kafka's numbers, of batches that a
// client has sent or been given.
func (r *Registry) Batches(id Identity, codec, magic uint8) {
	r.update(id, func(e *entry) bool {
		e.codecs |= 1 << codec
		e.formats |= 1 << magic
		return false
	})
}

// Login notes a SASL mechanism.
func (r *Registry) Login(id Identity, mechanism string) {
	r.update(id, func(e *entry) bool {
		e.scram = e.scram || strings.HasPrefix(mechanism, "SCRAM-")
		return e.repeatsNonce()
	})
}

// update applies note, which reports whether the client would break.
func (r *Registry) update(id Identity, note func(*entry) bool) {
	id = id.cut(func(s string) string { return s })
	r.mu.Lock()
	defer r.mu.Unlock()
	e := r.entries[id]
	if e == nil {
		if r.entries == nil {
			r.entries = map[Identity]*entry{}
		}
		e = &entry{Identity: id.cut(strings.Clone)} // not to pin the longer text
		r.entries[e.Identity] = e
	}
	e.lastSeen = time.Now()
	switch breaks := note(e); {
	case breaks && e.in != &r.breaking:
		r.move(e, &r.breaking)
	case e.in == nil:
		r.move(e, &r.fine)
	default:
		e.in.MoveToFront(e.element)
	}
}

func (r *Registry) move(e *entry, to *list.List) {
	if e.in != nil {
		e.in.Remove(e.element)
	}
	e.in, e.element = to, to.PushFront(e)
	if to.Len() > maxClients {
		delete(r.entries, to.Remove(to.Back()).(*entry).Identity)
		r.forgotten++
	}
}

func (id Identity) cut(keep func(string) string) Identity {
	short := func(s string) string { return keep(s[:min(len(s), maxText)]) }
	return Identity{id.Host, short(id.ClientID), short(id.Software), short(id.SoftwareVersion)}
}
