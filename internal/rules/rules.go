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
	// ProduceMaxWait is how long a write may wait for others to merge with.
	ProduceMaxWait time.Duration
	// Zones are the clients'; an empty list matches all. Percent, unless nil, is the share of clients that match.
	Zones   []string
	Percent *float64
}

// LongestProduceWait bounds ProduceMaxWait, far below any client's timeout.
const LongestProduceWait = 100 * time.Millisecond

// Merging is a produce section that merges.
type Merging struct {
	// Target is for the merged batch.
	Target  rewrite.Target
	MaxWait time.Duration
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

// Changes reports whether the section may rewrite anything.
func Changes(f Fetch) bool { return f.Target != rewrite.Target{} || f.Accept != nil }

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
		r.Topics, r.ClientIDs, r.Zones = slices.Clone(r.Topics), slices.Clone(r.ClientIDs), slices.Clone(r.Zones)
		if r.Percent != nil {
			r.Percent = new(*r.Percent)
		}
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

// RequiredOnly returns the rules without their optional rewrites.
func (l List) RequiredOnly() List {
	var kept List
	for _, r := range l {
		if r.Fetch != nil {
			r.Produce, r.ProduceMaxWait, r.Fetch = nil, 0, &Fetch{Accept: r.Fetch.Accept}
			kept = append(kept, r)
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

func matchAny(patterns []string, name string) bool {
	return len(patterns) == 0 || slices.ContainsFunc(patterns, func(pattern string) bool {
		ok, _ := path.Match(hideSlashes(pattern), hideSlashes(name)) // a malformed pattern matches nothing
		return ok
	})
}

// hideSlashes lets * match a slash, which is ordinary text in a client id.
func hideSlashes(s string) string { return strings.ReplaceAll(s, "/", "\x00") }
