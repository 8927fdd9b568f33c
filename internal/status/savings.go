package status

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	dto "github.com/prometheus/client_model/go"
)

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

// topicFlows returns those of each topic's label.
func topicFlows(m snapshot) map[string]flows {
	byName := map[string]flows{}
	for _, series := range slices.Concat(m["kproxy_topic_bytes_total"], m["kproxy_topic_accepted_bytes_total"]) {
		name := label(series, "topic")
		f := byName[name]
		f.add(series)
		byName[name] = f
	}
	return byName
}

// savingNotices say what the saving on produce leaves out, and what it may overstate.
func savingNotices(m snapshot) (notices []notice) {
	var overridden, own, unknown []string
	for _, series := range m["kproxy_topic_codec_info"] {
		topic, codec := label(series, "topic"), label(series, "compression_type")
		named := fmt.Sprintf("%s (%s)", visible(topic, maxName), visible(codec, maxName))
		switch {
		case codec == "producer":
		case codec == "unknown":
			unknown = append(unknown, visible(topic, maxName))
		case m.sum("kproxy_topic_codec_overridden", pair{"topic", topic}) > 0:
			overridden = append(overridden, named)
		default:
			own = append(own, named)
		}
	}
	add := func(names []string, title, format string) {
		if len(names) > 0 {
			notices = append(notices, notice{title, fmt.Sprintf(format, listed(names))})
		}
	}
	add(refusals(m), "Brokers have refused writes.", "Those count as no saving. Partitions answered with an error since the start: %s.")
	add(overridden, "The broker undoes a produce rule.", "These topics have their own compression.type, so the rule's codec costs CPU and saves no disk. "+
		"They count as unchanged: %s. Set it to producer, or take them out of the rule.")
	add(own, "Some topics count as unchanged.", "They have their own compression.type, so the broker would have compressed them too: %s.")
	add(unknown, "kproxy does not know whether the broker undoes a produce rule.",
		"It cannot read the compression.type of %s. The saving holds only if that is producer. The log has the cause.")
	return notices
}

// refusals lists the errors of writes with their counts, the commonest first. A leader's move is routine.
func refusals(m snapshot) (names []string) {
	all := slices.Clone(m["kproxy_broker_errors_total"])
	slices.SortStableFunc(all, func(a, b *dto.Metric) int { return cmp.Compare(value(b), value(a)) })
	for _, series := range all {
		if label(series, "api") == "Produce" && label(series, "error") != "NOT_LEADER_OR_FOLLOWER" && value(series) > 0 {
			names = append(names, fmt.Sprintf("%s (%s)", label(series, "error"), count(value(series))))
		}
	}
	return names
}

func listed(names []string) string {
	const most = 10
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
