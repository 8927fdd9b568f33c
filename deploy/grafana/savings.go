package main

import "fmt"

const (
	// Both peers of these series appear together, so a difference never lacks a side.
	zoneBytes  = "kproxy_zone_bytes_total"
	topicBytes = "kproxy_topic_bytes_total"

	// gbPerMonth turns bytes a second into GB in 730 hours.
	gbPerMonth = "730 * 3600 / 1e9"
)

// A direction's records come in from one peer and go out to the other.
type direction struct{ name, from, to string }

var (
	produce = direction{"produce", "client", "broker"}
	fetch   = direction{"fetch", "broker", "client"}
)

func (d direction) at(peer string) string { return fmt.Sprintf("direction=%q, peer=%q", d.name, peer) }

func (d direction) in(m measure) string  { return sum(m(zoneBytes, d.at(d.from))) }
func (d direction) out(m measure) string { return sum(m(zoneBytes, d.at(d.to))) }

// saved is negative when kproxy expands the records.
func (d direction) saved(m measure) string { return orZero(d.in(m) + " - " + d.out(m)) }

func (d direction) share() string { return "1 - " + divide(d.out(total), d.in(total)) }

// savedBy adds the directions with "or": "+" would drop what has traffic in only one.
func savedBy(labels string, m measure, name string) string {
	in := m(name, produce.at(produce.from)) + " or " + m(name, fetch.at(fetch.from))
	out := m(name, produce.at(produce.to)) + " or " + m(name, fetch.at(fetch.to))
	return sumBy(labels, in) + " - " + sumBy(labels, out)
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
			description: "Batches from producers, and as sent to the brokers. The gap is saved on disk, in replication and in every fetch.",
			queries:     []query{{"from producers", orZero(produce.in(rate))}, {"to brokers", orZero(produce.out(rate))}},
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
			description: "By the client's zone in metrics.zones; (other) is clients in none. Only fetch savings are on the link to that zone: produce savings begin at kproxy.",
			queries:     []query{{"{{zone}} {{direction}}", savedBy("zone, direction", rate, zoneBytes)}},
		},
	}}}
}

// topTopics ranks once, at the end of the range: topk at each step would draw more than ten broken lines.
func topTopics() string {
	return fmt.Sprintf("(%s) and topk(10, %s)", savedBy("topic", rate, topicBytes), savedBy("topic", wholeRange, topicBytes))
}
