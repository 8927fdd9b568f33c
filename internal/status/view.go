package status

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"kproxy/proxy"
)

// view is all that page.html shows, already in words.
type view struct {
	Version, Listen, Upstream, Uptime, Now string
	Mode                                   proxy.Mode
	Notices                                []notice

	Produce, Fetch  saving
	CPU             cpuTotal
	Charts          []chart
	Merging         merging
	Busiest, Topics list[usageRow]
	Codecs          []codecRow
	Estimating      bool
	Estimates       []estimates

	Rewriting bool
	Rules     list[string]
	Brokers   list[brokerRow]
	Clients   oldClients
}

// notice is something that an operator should know before reading the figures.
type notice struct{ Title, Text string }

// list is the first rows of a table, and the number left out.
type list[T any] struct {
	Rows []T
	More int
}

func cut[From, To any](all []From, limit int, row func(From) To) list[To] {
	l := list[To]{More: max(0, len(all)-limit)}
	for _, each := range all[:len(all)-l.More] {
		l.Rows = append(l.Rows, row(each))
	}
	return l
}

const maxRules, maxRuleText = 50, 400

func (p *Page) view(now time.Time) view {
	o := p.options
	families, _ := o.Metrics.Gather() // one failing collector should not hide the others, and /metrics logs it
	m, lastMinute := newSnapshot(families), p.history.last(time.Minute)
	var total flows
	for _, series := range slices.Concat(m[batchBytes], m[acceptedBytes]) {
		total.add(series)
	}
	known, report := o.Brokers(), o.Clients()
	v := view{
		Version: o.Version, Listen: o.Listen, Upstream: strings.Join(o.Upstream, ", "), Mode: o.Mode,
		Uptime: duration(now.Sub(p.started)), Now: now.UTC().Format(time.DateTime) + " UTC",

		Produce: newSaving(total.produce), Fetch: newSaving(total.fetch),
		CPU:     newCPUTotal(m, lastMinute),
		Charts:  charts(p.history.last(longestSpan)),
		Merging: newMerging(m),
		Busiest: cut(report.Usage.Clients, maxRanked, newUsageRow), Topics: topicRows(report.Usage.Topics, m),
		Codecs:     codecRows(m),
		Estimating: o.Estimate, Estimates: allEstimates(m),

		Rewriting: m.sum("kproxy_rewrite_enabled") == 1,
		Rules:     cut(*p.rules.Load(), maxRules, func(rule string) string { return visible(rule, maxRuleText) }),
		Brokers:   brokers(known, now),
		Clients:   newOldClients(report, now),
	}

	warn := func(when bool, title, text string) {
		if when {
			v.Notices = append(v.Notices, notice{title, text})
		}
	}
	failed := m.sum("kproxy_rewrite_errors_total")
	warn(!o.Ready(), "Shutting down.", "kproxy is finishing the requests that it has.")
	v.Notices = append(v.Notices, unroutable(known)...)
	warn(len(lastMinute) > 0 && m.sum(upstreamErrors) > lastMinute[0].brokerFaults,
		"Trouble with a broker.", "One could not be reached, or broke off, in the last minute. The log says which.")
	// The cause stays in the log, since it may quote the file.
	warn(m.sum("kproxy_config_reload_success") == 0, "A reload failed.",
		"The configuration, or a certificate or password file, cannot be loaded. The last good one stays in force, and the log has the cause.")
	warn(!v.Rewriting, "Rewriting is off.", "With rewrite.enabled false, kproxy changes only what a client or broker could not read.")
	warn(failed > 0, "Required rewrites have failed.",
		fmt.Sprintf("Partitions answered with an error since the start: %.0f. The log names client, topic and offset.", failed))
	v.Notices = append(v.Notices, savingNotices(m)...)
	return v
}
