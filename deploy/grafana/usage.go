package main

import (
	"fmt"

	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
)

func whoCostsWhat() row {
	const remedies = "Remedies: merge, a rule with produce.merge; linger, raise the producer's linger.ms; compress or zstd, a produce rule with codec zstd; " +
		"merge_fetches, larger batches or a rule with fetch.merge; fix_errors, see the broker errors."
	clients, topics := ranking{"client", "client_id"}, ranking{"topic", "topic"}
	return row{"Who costs what", [][]panel{{
		clients.table("Busiest clients", "By bytes on the clients' side over the chosen range. A * stands for a counter or a UUID, and (other) for those past metrics.max_clients. "+remedies,
			column{"Errors", unitCount, clients.sum(total("kproxy_client_errors_total"))}),
	}, {
		topics.table("Busiest topics", "By bytes on the clients' side over the chosen range. (other) is those past metrics.max_topics. "+remedies,
			column{"Codec CPU", unitSeconds, topics.sum(total("kproxy_topic_cpu_seconds_total"))}),
	}, {
		{
			title: "Errors from brokers", unit: unitPerSecond, empty: "None",
			description: "Partitions that brokers answered with an error. Refused writes count as no saving. A few NOT_LEADER_OR_FOLLOWER are usual when leaders move.",
			queries:     []query{{"{{api}} {{error}}", occurring("api, error", "kproxy_broker_errors_total")}},
		},
		{
			kind: number, title: "Topics that undo a produce rule", unit: unitCount, empty: "No rule", colorsOf: map[string][]dashboard.Threshold{"overridden": badAboveZero},
			description: "overridden: the topic has its own compression.type, so the broker recompresses, and the topic is left out of the saving. " +
				"not known: kproxy may not read that setting. The status page names them.",
			queries: []query{
				{"overridden", "sum(max by (topic) (" + series("kproxy_topic_codec_overridden") + "))"},
				{"not known", orZero("count(group by (topic) (" + series("kproxy_topic_codec_info", `compression_type="unknown"`) + "))")},
			},
		},
	}}}
}

// ranking is of the series kproxy_<prefix>_*, by a label and the direction.
type ranking struct{ prefix, label string }

func (r ranking) series(suffix string) string { return "kproxy_" + r.prefix + "_" + suffix }
func (r ranking) keys() string                { return r.label + ", direction" }
func (r ranking) sum(expr string) string      { return sumBy(r.keys(), expr) }

func (r ranking) table(title, description string, last column) panel {
	top := fmt.Sprintf("topk(20, %s)", r.sum(total(r.series("bytes_total"), `peer="client"`)))
	// Instances may differ, so the commonest description stands for all.
	described := fmt.Sprintf("topk by (%s) (1, count by (%[1]s, codec, idempotent, remedy) (%s)) ^ 0", r.keys(), series(r.series("info")))
	ranked := func(c column) column {
		return column{c.name, c.unit, fmt.Sprintf("(%s) and %s", c.expr, top)}
	}
	return panel{
		kind: rows, title: title, description: description, unit: unitCount, empty: "–", keys: []string{r.label, "direction"},
		columns: []column{
			{"Bytes", unitBytes, fmt.Sprintf("%s * on (%s) group_left (codec, idempotent, remedy) %s", top, r.keys(), described)},
			ranked(column{"Records per batch", unitCount, divide(r.sum(total(r.series("records_total"))), r.sum(total(r.series("batches_total"))))}),
			ranked(last),
		},
	}
}
