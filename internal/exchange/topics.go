package exchange

import (
	"cmp"
	"encoding/base64"
	"errors"
	"iter"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// These bound the caches where topics come and go. Starting over costs only
	// some look-ups.
	maxSeenTopics = 2000
	maxKeptTopics = 200_000
	// metadataByID is the first Metadata version that finds topics by id.
	metadataByID = 12
	// lookupPause is how long an id that did not resolve is left alone.
	lookupPause = 5 * time.Second
)

type topicID = [16]byte

// topicKey is a topic as a message names it: one field or the other.
type topicKey struct {
	name string
	id   topicID
}

// String returns the name, or else the id as Kafka's tools print it.
func (k topicKey) String() string {
	if k.name != "" || k.id == (topicID{}) {
		return k.name
	}
	return base64.RawURLEncoding.EncodeToString(k.id[:])
}

// topicCache holds the topics that Metadata replies have shown to exist.
type topicCache struct {
	mu sync.RWMutex
	// kept are those whose names a rule or a label has needed.
	kept map[topicID]string
	// seen and exists are from recent replies to clients. They are small, so that
	// the size of the cluster costs nothing.
	seen   map[topicID]string
	exists map[string]bool
}

func existing(resp *kmsg.MetadataResponse) iter.Seq2[topicID, string] {
	return func(yield func(topicID, string) bool) {
		for _, t := range resp.Topics {
			if t.ErrorCode == 0 && t.Topic != nil && !yield(t.TopicID, *t.Topic) {
				return
			}
		}
	}
}

// see notes the topics of a reply that passes.
func (c *topicCache) see(resp *kmsg.MetadataResponse) {
	if len(resp.Topics) > maxSeenTopics {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.seen == nil || max(len(c.seen), len(c.exists)) > maxSeenTopics {
		c.seen, c.exists = map[topicID]string{}, map[string]bool{}
	}
	for id, name := range existing(resp) {
		if c.exists[name] = true; id != (topicID{}) {
			c.seen[id] = name
		}
	}
}

func (c *topicCache) keep(id topicID, name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.kept == nil || len(c.kept) > maxKeptTopics {
		c.kept = map[topicID]string{}
	}
	c.kept[id] = name
}

// keepIfKnown reports whether an id has a name. That is then kept, since a fetch
// session will not ask for it again.
func (c *topicCache) keepIfKnown(id topicID) bool {
	c.mu.RLock()
	kept, seen := c.kept[id], c.seen[id]
	c.mu.RUnlock()
	if kept == "" && seen != "" {
		c.keep(id, seen)
	}
	return kept != "" || seen != ""
}

// name returns the name of a topic given either way, or "" if it is not known.
func (c *topicCache) name(name string, id topicID) string {
	if name != "" {
		return name
	}
	c.mu.RLock()
	defer c.mu.RUnlock()
	return cmp.Or(c.kept[id], c.seen[id])
}

func (c *topicCache) has(key topicKey) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.exists[key.name] || c.kept[key.id] != ""
}

// unresolvedIDs are those of a session's last look-up that found no topic.
type unresolvedIDs struct {
	ids   map[topicID]bool
	until time.Time
}

// resolve looks up the ids of a request that are not known yet. It asks on the
// client's own connection, and so with the client's own rights.
func resolve[T any](x *exchange, in received, topics []T, idOf func(T) topicID) error {
	req := kmsg.NewPtrMetadataRequest()
	req.Version = metadataByID
	due := time.Now().After(x.unresolved.until)
	missing := map[topicID]bool{}
	for _, t := range topics {
		if id := idOf(t); id != (topicID{}) && !missing[id] && !x.topics.keepIfKnown(id) {
			missing[id], due = true, due || !x.unresolved.ids[id]
			req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{TopicID: id})
		}
	}
	// The overdraft ticket is never held across a round trip.
	if len(missing) == 0 || !due || in.Lease.Overdrawn() || !x.brokerVersions().Serves(kmsg.Metadata, metadataByID) {
		return nil
	}
	resp := kmsg.NewPtrMetadataResponse()
	reply, err := x.do(req, resp)
	if errors.Is(err, ErrDraining) {
		return nil // a write with acks=0 must still go out
	}
	if err != nil {
		return err
	}
	reply.Lease.Release()
	for id, name := range existing(resp) {
		x.topics.keep(id, name)
	}
	x.unresolved = unresolvedIDs{ids: missing, until: time.Now().Add(lookupPause)}
	return nil
}
