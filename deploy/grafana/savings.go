package main

import "fmt"

const (
	// Both peers of these series appear together, so a difference never lacks a side.
	zoneBytes          = "kproxy_zone_bytes_total"
	topicBytes         = "kproxy_topic_bytes_total"
	acceptedBytes      = "kproxy_accepted_bytes_total"
	topicAcceptedBytes = "kproxy_topic_accepted_bytes_total"

	// gbPerMonth turns bytes a second into GB in 730 hours.
	gbPerMonth = "730 * 3600 / 1e9"
)

// A direction's records come in from one peer and go out to the other. On produce, only what brokers took is counted.
type direction struct {
	name, from, to string
	// bytes and topicBytes are series, which matchers narrow to the direction.
	bytes, topicBytes string
	matchers          []string
}

var (
	produce = direction{"produce", "client", "broker", acceptedBytes, topicAcceptedBytes, nil}
	fetch   = direction{"fetch", "broker", "client", zoneBytes, topicBytes, []string{`direction="fetch"`}}
)

func (d direction) at(m measure, name, peer string) string {
	return m(name, append([]string{`peer="` + peer + `"`}, d.matchers...)...)
}

func (d direction) in(m measure) string  { return sum(d.at(m, d.bytes, d.from)) }
func (d direction) out(m measure) string { return sum(d.at(m, d.bytes, d.to)) }

// saved is negative when kproxy expands the records.
func (d direction) saved(m measure) string { return orZero(d.in(m) + " - " + d.out(m)) }

func (d direction) share() string { return "1 - " + divide(d.out(total), d.in(total)) }

// savedByTopic adds the directions with "or": "+" would drop what has traffic in only one.
func savedByTopic(m measure) string {
	in := produce.at(m, produce.topicBytes, produce.from) + " or " + fetch.at(m, fetch.topicBytes, fetch.from)
	out := produce.at(m, produce.topicBytes, produce.to) + " or " + fetch.at(m, fetch.topicBytes, fetch.to)
	return sumBy("topic", in) + " - " + sumBy("topic", out)
}

func savings() row {
	produceMoney := produce.saved(meanRate) + " * " + gbPerMonth + " * $price_per_gb * $replication_factor"
	fetchMoney := fetch.saved(meanRate) + " * " + gbPerMonth + " * $price_per_gb"
	cpuMoney := orZero(sum(ours(meanRate("process_cpu_seconds_total")))) + " * $price_per_core"

	return row{"Savings", [][]panel{{
		{
			kind: number, title: "Net saving per month", unit: unitMoney, colors: badBelowZero,
			description: "Bytes saved less kproxy's CPU, if a month went like the chosen range. Set the prices at the top. " +
				"It leaves out that smaller stored batches also make every fetch smaller.",
			queries: []query{{"", produceMoney + " + " + fetchMoney + " - " + cpuMoney}},
		},
		{
			kind: number, title: "Money per month", unit: unitMoney, colors: badBelowZero,
			description: "The parts of the net saving. A byte saved on produce counts once for each replica, and one saved on fetch counts once. " +
				"CPU is all that the processes use, not only codecs.",
			queries: []query{{"produce", produceMoney}, {"fetch", fetchMoney}, {"CPU", "0 - " + cpuMoney}},
		},
		{
			kind: number, title: "Bytes saved", unit: unitBytes, colors: badBelowZero,
			description: "Batch bytes in less bytes out over the chosen range, before replication. Negative if kproxy expands them, as it may for old consumers.",
			queries:     []query{{"produce", produce.saved(total)}, {"fetch", fetch.saved(total)}},
		},
		{
			kind: number, title: "Share saved", unit: unitShare, colors: badBelowZero, empty: "No traffic",
			description: "Bytes saved as a share of the bytes that came in, over the chosen range.",
			queries:     []query{{"produce", produce.share()}, {"fetch", fetch.share()}},
		},
	}, {
		{
			title: "Produce: bytes in and out", unit: unitByteRate,
			description: "Batches that the brokers took: as producers sent them, and as the brokers got them. The gap is saved on disk, in replication and in every fetch. " +
				"A topic with its own compression.type counts as unchanged.",
			queries: []query{{"from producers", orZero(produce.in(rate))}, {"to brokers", orZero(produce.out(rate))}},
		},
		{
			title: "Fetch: bytes in and out", unit: unitByteRate,
			description: "Batches from the brokers, and as sent to consumers. The gap is saved only between kproxy and the consumer.",
			queries:     []query{{"from brokers", orZero(fetch.in(rate))}, {"to consumers", orZero(fetch.out(rate))}},
		},
	}, {
		{
			title: "Top topics by bytes saved", unit: unitByteRate, empty: "No traffic",
			description: "Both directions together, for the ten topics that saved most over the chosen range. (other) is those past metrics.max_topics.",
			queries:     []query{{"{{topic}}", topTopics()}},
		},
		{
			title: "Saved by zone", unit: unitByteRate, empty: "No traffic",
			description: "By the client's zone in metrics.zones; (other) is clients in none. These are fetch savings, which are on the link to that zone. Produce savings begin at kproxy.",
			queries:     []query{{"{{zone}} fetch", sumBy("zone", fetch.at(rate, zoneBytes, fetch.from)) + " - " + sumBy("zone", fetch.at(rate, zoneBytes, fetch.to))}},
		},
	}}}
}

// topTopics ranks once, at the end of the range: topk at each step would draw more than ten broken lines.
func topTopics() string {
	return fmt.Sprintf("(%s) and topk(10, %s)", savedByTopic(rate), savedByTopic(wholeRange))
}
