package status

import (
	"cmp"
	"maps"
	"math"
	"slices"
)

const maxTopics = 8

// saving is a flow in words.
type saving struct {
	// Idle is true if no bytes have passed.
	Idle bool
	// Verb is "saved", or "added" if more left than came. Share and Bytes have no sign.
	Verb, Share, Bytes string
	In, Out            string
	// Class is "good", "bad", or empty for no change.
	Class string
}

func newSaving(f flow) saving {
	if f.in == 0 {
		return saving{Idle: true}
	}
	change := math.Abs(f.saved())
	s := saving{Verb: "saved", Share: percent(change / f.in), Bytes: size(change), In: size(f.in), Out: size(f.out)}
	if f.saved() > 0 {
		s.Class = "good"
	} else if f.saved() < 0 {
		s.Verb, s.Class = "added", "bad"
	}
	return s
}

type topicRow struct {
	Name           string
	Produce, Fetch saving
}

// topics lists the busiest first.
func topics(m snapshot) list[topicRow] {
	byName := map[string]flows{}
	for _, series := range m["kproxy_topic_bytes_total"] {
		name := label(series, "topic")
		f := byName[name]
		f.add(series)
		byName[name] = f
	}
	volume := func(name string) float64 { return byName[name].produce.in + byName[name].fetch.in }
	maps.DeleteFunc(byName, func(name string, _ flows) bool { return volume(name) == 0 })
	names := slices.SortedFunc(maps.Keys(byName), func(a, b string) int {
		return cmp.Or(cmp.Compare(volume(b), volume(a)), cmp.Compare(a, b))
	})
	return cut(names, maxTopics, func(name string) topicRow {
		return topicRow{visible(name, maxName), newSaving(byName[name].produce), newSaving(byName[name].fetch)}
	})
}
