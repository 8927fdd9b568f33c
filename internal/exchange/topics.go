package exchange

import (
	"cmp"
	"encoding/base64"
	"iter"
	"maps"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/compat"
	"kproxy/internal/merge"
	"kproxy/internal/relay"
)

const (
	// These bound the caches where topics come and go. Starting over costs only
	// some look-ups.
	maxSeenTopics = 2000
	maxKeptTopics = 200_000
	// metadataByID is the first Metadata version that finds topics by id.
	metadataByID = 12
	// maxLookups bounds the ids of one look-up.
	maxLookups = 1 << 13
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

// at returns one of the topic's partitions, as a Produce request names it.
func (k topicKey) at(index int32) merge.Partition {
	if k.id != (topicID{}) {
		return merge.Partition{TopicID: k.id, Index: index}
	}
	return merge.Partition{Topic: k.name, Index: index}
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

// keepIfKnown returns an id's name, or "". That is then kept, since a fetch session
// will not ask for it again.
func (c *topicCache) keepIfKnown(id topicID) string {
	c.mu.RLock()
	kept, seen := c.kept[id], c.seen[id]
	c.mu.RUnlock()
	if kept == "" && seen != "" {
		c.keep(id, seen)
	}
	return cmp.Or(kept, seen)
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

// lookups are a client's topic ids that have no name yet.
type lookups struct {
	// wanted are for the next look-up. failed are those of the last one, until retry.
	wanted, failed map[topicID]bool
	retry          time.Time
}

// nameOf names a topic that a request's walk has come to. An id's name is only looked for if needed is true,
// or while the topic could get a label.
func (x *exchange) nameOf(topic []byte, needed bool) string {
	if x.header.Key != kmsg.ShareFetch && x.header.Version < compat.TopicIDs {
		if string(topic) != x.client.lastTopic { // which mostly spares a copy
			x.client.lastTopic = string(topic)
		}
		return x.client.lastTopic
	}
	id, l := topicID(topic), &x.client.lookups
	if !needed && !x.shared.Metrics.HasRoomForTopics() {
		return ""
	}
	name := x.shared.topics.keepIfKnown(id)
	if name == "" && id != (topicID{}) && len(l.wanted) < maxLookups && (!l.failed[id] || time.Now().After(l.retry)) {
		if l.wanted == nil {
			l.wanted = map[topicID]bool{}
		}
		l.wanted[id] = true
	}
	return name
}

// lookUp asks for the names that are wanted, and reports whether it has learnt any.
// It asks on the client's own connection, and so with the client's own rights.
func (x *exchange) lookUp() (learnt bool, _ error) {
	l := &x.client.lookups
	wanted := l.wanted
	if l.wanted = nil; len(wanted) == 0 || !x.versions.Serves(kmsg.Metadata, metadataByID) {
		return false, nil
	}
	req := &kmsg.MetadataRequest{Version: metadataByID}
	for id := range wanted {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{TopicID: id})
	}
	err := x.ask(req, func(f *relay.Frame) error {
		resp := kmsg.NewPtrMetadataResponse()
		_, err := holdReply(f, resp, req.Version)
		for id, name := range existing(resp) {
			if learnt = learnt || wanted[id] && name != ""; name != "" {
				x.shared.topics.keep(id, name)
				delete(wanted, id)
			}
		}
		return err
	})
	if time.Now().Before(l.retry) && len(l.failed) < maxLookups {
		maps.Copy(l.failed, wanted)
	} else {
		l.failed, l.retry = wanted, time.Now().Add(lookupPause)
	}
	return learnt, err
}
