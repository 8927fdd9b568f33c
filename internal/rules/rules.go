// Package rules picks the rewrite that applies to a client and a topic.
package rules

import (
	"math"
	"path"
	"slices"
	"strings"
	"time"

	"kproxy/codec"
	"kproxy/rewrite"
)

// Rule says what to do with the batches of some topics and clients. For each
// direction, the first rule that matches and has that section applies.
type Rule struct {
	// Topics and ClientIDs are globs; an empty list matches everything.
	Topics    []string
	ClientIDs []string
	Produce   *rewrite.Target
	Fetch     *Fetch
}

// Fetch is a rule's section for consumers.
type Fetch struct {
	rewrite.Target
	// Accept lists the codecs that these consumers can read; nil means all.
	Accept []codec.Codec
	// MinBytes makes a broker gather that much for a fetch, for at most MaxWait.
	// They cover a whole request, so they count only in a rule without Topics.
	MinBytes int
	MaxWait  time.Duration
}

// AutoLevel is the Level of a Target with zstd that stands for codec auto: the
// strongest level that there is CPU for, or no rewrite at all.
const AutoLevel = math.MinInt32

// List is an ordered set of rules.
type List []Rule

// Clone returns rules that share no memory with l. An Accept that is empty stays apart from a nil one.
func (l List) Clone() List {
	clone := slices.Clone(l)
	for i := range clone {
		r := &clone[i]
		r.Topics, r.ClientIDs = slices.Clone(r.Topics), slices.Clone(r.ClientIDs)
		if r.Produce != nil {
			r.Produce = new(*r.Produce)
		}
		if r.Fetch != nil {
			r.Fetch = new(*r.Fetch)
			r.Fetch.Accept = slices.Clone(r.Fetch.Accept)
		}
	}
	return clone
}

// ForClient returns the rules that can apply to a client.
func (l List) ForClient(id string) List {
	return slices.DeleteFunc(slices.Clone(l), func(r Rule) bool { return !matchAny(r.ClientIDs, id) })
}

// RequiredOnly returns the rules without their optional rewrites.
func (l List) RequiredOnly() List {
	var kept List
	for _, r := range l {
		if r.Fetch != nil {
			kept = append(kept, Rule{Topics: r.Topics, ClientIDs: r.ClientIDs, Fetch: &Fetch{Accept: r.Fetch.Accept}})
		}
	}
	return kept
}

// UsesAuto reports whether any rule has codec auto.
func (l List) UsesAuto() bool {
	return slices.ContainsFunc(l, func(r Rule) bool {
		return r.Produce != nil && r.Produce.Level == AutoLevel || r.Fetch != nil && r.Fetch.Level == AutoLevel
	})
}

// ChangesProduce reports whether any rule may rewrite what is produced.
func (l List) ChangesProduce() bool {
	return slices.ContainsFunc(l, func(r Rule) bool { return r.Produce != nil && *r.Produce != rewrite.Target{} })
}

// ChangesFetch reports whether any rule may rewrite what is fetched.
func (l List) ChangesFetch() bool {
	return slices.ContainsFunc(l, func(r Rule) bool {
		return r.Fetch != nil && (r.Fetch.Target != rewrite.Target{} || r.Fetch.Accept != nil)
	})
}

// Gathering returns MinBytes and MaxWait of the first fetch section for all topics.
func (l List) Gathering() (minBytes int, maxWait time.Duration) {
	for _, r := range l {
		if r.Fetch != nil && len(r.Topics) == 0 {
			return r.Fetch.MinBytes, r.Fetch.MaxWait
		}
	}
	return 0, 0
}

// ProduceNamesTopics reports whether Produce needs a topic's name to choose.
func (l List) ProduceNamesTopics() bool {
	i := slices.IndexFunc(l, func(r Rule) bool { return r.Produce != nil })
	return i >= 0 && len(l[i].Topics) > 0
}

// FetchNamesTopics reports whether Fetch needs a topic's name to choose.
func (l List) FetchNamesTopics() bool {
	i := slices.IndexFunc(l, func(r Rule) bool { return r.Fetch != nil })
	return i >= 0 && len(l[i].Topics) > 0
}

// Produce returns the target for batches written to topic. An empty topic
// stands for an id whose name is not known.
func (l List) Produce(topic string) rewrite.Target {
	if topic == "" && l.ProduceNamesTopics() {
		return rewrite.Target{}
	}
	for _, r := range l {
		if r.Produce != nil && matchAny(r.Topics, topic) {
			return *r.Produce
		}
	}
	return rewrite.Target{}
}

// Fetch returns the section for batches read from topic. An empty topic stands
// for an id whose name is not known: it gets no optional rewrite, and only the
// codecs that every rule that might apply accepts.
func (l List) Fetch(topic string) Fetch {
	if topic == "" && l.FetchNamesTopics() {
		return Fetch{Accept: l.acceptedByAll()}
	}
	for _, r := range l {
		if r.Fetch != nil && matchAny(r.Topics, topic) {
			return *r.Fetch
		}
	}
	return Fetch{}
}

func (l List) acceptedByAll() []codec.Codec {
	var common []codec.Codec
	for _, r := range l {
		if r.Fetch == nil {
			continue
		}
		switch accept := r.Fetch.Accept; {
		case accept == nil:
		case common == nil:
			common = slices.Clone(accept)
		default:
			common = slices.DeleteFunc(common, func(c codec.Codec) bool { return !slices.Contains(accept, c) })
		}
		if len(r.Topics) == 0 {
			break // no later rule can apply
		}
	}
	return common
}

func matchAny(patterns []string, name string) bool {
	return len(patterns) == 0 || slices.ContainsFunc(patterns, func(pattern string) bool {
		ok, _ := path.Match(hideSlashes(pattern), hideSlashes(name)) // a malformed pattern matches nothing
		return ok
	})
}

// hideSlashes lets * match a slash, which is ordinary text in a client id.
func hideSlashes(s string) string { return strings.ReplaceAll(s, "/", "\x00") }
