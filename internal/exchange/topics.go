package exchange

import (
	"encoding/base64"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// maxCachedTopics bounds the cache where topics come and go. Starting over
	// costs only some look-ups.
	maxCachedTopics = 200_000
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
	mu     sync.RWMutex
	byID   map[topicID]string
	exists map[string]bool
}

func (c *topicCache) learn(resp *kmsg.MetadataResponse) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byID == nil || max(len(c.byID), len(c.exists)) > maxCachedTopics {
		c.byID, c.exists = map[topicID]string{}, map[string]bool{}
	}
	for _, t := range resp.Topics {
		if t.ErrorCode == 0 && t.Topic != nil {
			c.exists[*t.Topic] = true
			if t.TopicID != (topicID{}) {
				c.byID[t.TopicID] = *t.Topic
			}
		}
	}
}

// name returns the name of a topic given either way, or "" if it is not known.
func (c *topicCache) name(name string, id topicID) string {
	if name != "" {
		return name
	}
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.byID[id]
}

func (c *topicCache) has(name string) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.exists[name]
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
		if id := idOf(t); id != (topicID{}) && !missing[id] && x.topics.name("", id) == "" {
			missing[id], due = true, due || !x.unresolved.ids[id]
			req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{TopicID: id})
		}
	}
	// The overdraft ticket is never held across a round trip.
	if len(missing) == 0 || !due || in.Lease.Overdrawn() {
		return nil
	}
	versions, err := x.brokerVersions()
	if err != nil || !versions.Serves(kmsg.Metadata, metadataByID) {
		return err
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
	x.topics.learn(resp)
	x.unresolved = unresolvedIDs{ids: missing, until: time.Now().Add(lookupPause)}
	return nil
}
