package rules

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"kproxy/codec"
	"kproxy/rewrite"
)

// These bound a Table, whatever names clients make up. What is dropped is only
// worked out again.
const (
	maxMatchers = 1 << 8
	maxChoices  = 1 << 15
	// longestTopic is Kafka's limit.
	longestTopic = 249
)

// Table is a List that remembers its answers, so that many rules cost a request
// no more than one. It is safe for concurrent use.
type Table struct {
	rules List

	mu sync.RWMutex
	// matchers are by which of the rules they have.
	matchers map[string]*Matcher
	choices  map[choiceKey]choice
}

type choiceKey struct {
	matcher *Matcher
	topic   string
}

// choice is the sections that apply to a topic. Either may be nil.
type choice struct {
	produce *Rule
	fetch   *Fetch
}

// NewTable takes over rules.
func NewTable(rules List) *Table {
	return &Table{rules: rules, matchers: map[string]*Matcher{}, choices: map[choiceKey]choice{}}
}

// Matcher is the rules that can apply to a client. Clients with the same rules share one.
type Matcher struct {
	// ChangesProduce and ChangesFetch are true if any rule may rewrite in that direction.
	ChangesProduce, ChangesFetch bool
	// MergesProduce is true if any rule may merge writes.
	MergesProduce bool
	// ProduceNamesTopics and FetchNamesTopics are true if choosing needs a topic's name.
	ProduceNamesTopics, FetchNamesTopics bool
	// MinBytes and MaxWait are those of the first fetch section for all topics.
	MinBytes int
	MaxWait  time.Duration

	table *Table
	rules []*Rule
	// unnamed is for a topic whose name is not known.
	unnamed choice
}

// ForClient returns the rules that can apply to a client.
func (t *Table) ForClient(c Client) *Matcher {
	which := make([]byte, (len(t.rules)+7)/8)
	var rules []*Rule
	for i := range t.rules {
		if c.against(&t.rules[i]) == matches {
			which[i/8] |= 1 << (i % 8)
			rules = append(rules, &t.rules[i])
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.matchers[string(which)] == nil {
		put(t.matchers, maxMatchers, string(which), newMatcher(t, rules))
	}
	return t.matchers[string(which)]
}

// put makes room by dropping any one entry, so that a working set that is a
// little too large still mostly hits.
func put[K comparable, V any](m map[K]V, most int, key K, value V) {
	for other := range m {
		if len(m) < most {
			break
		}
		delete(m, other)
	}
	m[key] = value
}

func newMatcher(t *Table, rules []*Rule) *Matcher {
	m := &Matcher{table: t, rules: rules}
	var accepted []codec.Codec // by every rule that might apply
	var produceSettled, fetchSettled bool
	for _, r := range rules {
		named := len(r.Topics) > 0
		if r.Produce != nil && !produceSettled {
			m.ChangesProduce = m.ChangesProduce || withoutMerge(*r.Produce) != rewrite.Target{}
			m.MergesProduce = m.MergesProduce || r.Produce.Merge != rewrite.MergeNone
			m.ProduceNamesTopics, produceSettled = m.ProduceNamesTopics || named, !named
			m.unnamed.produce = r
		}
		if r.Fetch != nil && !fetchSettled {
			m.ChangesFetch = m.ChangesFetch || Changes(*r.Fetch)
			m.FetchNamesTopics, fetchSettled = m.FetchNamesTopics || named, !named
			m.unnamed.fetch, accepted = r.Fetch, common(accepted, r.Fetch.Accept)
			if !named {
				m.MinBytes, m.MaxWait = r.Fetch.MinBytes, r.Fetch.MaxWait
			}
		}
	}
	if m.ProduceNamesTopics {
		m.unnamed.produce = nil
	}
	if m.FetchNamesTopics {
		m.unnamed.fetch = &Fetch{Accept: accepted}
	}
	return m
}

// common returns the codecs that are in both lists. Nil has them all.
func common(a, b []codec.Codec) []codec.Codec {
	if a == nil {
		return slices.Clone(b)
	}
	return slices.DeleteFunc(a, func(c codec.Codec) bool { return b != nil && !slices.Contains(b, c) })
}

// ChangesFetchByTopic reports whether it takes the topics to tell if a Fetch is rewritten.
func (m *Matcher) ChangesFetchByTopic() bool { return m.ChangesFetch && m.FetchNamesTopics }

// Produce returns the target for batches written to topic. An empty topic
// stands for an id whose name is not known, and gets no rule that names topics.
func (m *Matcher) Produce(topic string) rewrite.Target {
	if c := m.choose(topic, m.ProduceNamesTopics); c.produce != nil {
		return withoutMerge(*c.produce.Produce)
	}
	return rewrite.Target{}
}

// Merging is Produce for the rules that merge writes.
func (m *Matcher) Merging(topic string) (_ Merging, merges bool) {
	if r := m.choose(topic, m.ProduceNamesTopics).produce; r != nil && r.Produce.Merge != rewrite.MergeNone {
		return Merging{withoutMerge(*r.Produce), r.ProduceMaxWait}, true
	}
	return Merging{}, false
}

func withoutMerge(t rewrite.Target) rewrite.Target {
	t.Merge = rewrite.MergeNone
	return t
}

// Fetch returns the section for batches read from topic. An empty topic stands
// for an id whose name is not known: it gets no optional rewrite, and only the
// codecs that every rule that might apply accepts.
func (m *Matcher) Fetch(topic string) Fetch {
	if c := m.choose(topic, m.FetchNamesTopics); c.fetch != nil {
		return *c.fetch
	}
	return Fetch{}
}

func (m *Matcher) choose(topic string, nameMatters bool) choice {
	if !nameMatters || topic == "" || len(topic) > longestTopic {
		return m.unnamed
	}
	t, key := m.table, choiceKey{m, topic}
	t.mu.RLock()
	c, known := t.choices[key]
	t.mu.RUnlock()
	if known {
		return c
	}
	for _, r := range m.rules {
		if takes := c.produce == nil && r.Produce != nil || c.fetch == nil && r.Fetch != nil; takes && matchAny(r.Topics, topic) {
			if c.fetch = cmp.Or(c.fetch, r.Fetch); r.Produce != nil {
				c.produce = cmp.Or(c.produce, r)
			}
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	put(t.choices, maxChoices, key, c)
	return c
}
