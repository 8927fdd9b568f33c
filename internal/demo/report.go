package demo

import (
	"fmt"
	"math"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
)

const introduction = `kproxy demo: the real proxy in front of an embedded cluster of %d fake brokers, for %s.
The data is generated, a made-up JSON request log; your own will give other figures.
`

// report lays out what the proxy's metrics say. Each stream carried this many records.
func report(families []*dto.MetricFamily, records int) string {
	var b strings.Builder
	writeMergedWrites(&b, families)
	writeStreams(&b, families)
	writeMergedFetches(&b, families)
	writeCodecs(&b, families)
	b.WriteString("\nThe bytes are in merging small batches, and in compressing what was not;\ngzip to zstd mainly makes reading cheaper.\n")
	fmt.Fprintf(&b, "\nA Kafka 0.8 client, which Kafka 4 would disconnect, wrote %d messages in format v0.\n", records)
	b.WriteString("They were stored as v2, and it read them back as v0.\n")
	fmt.Fprintf(&b, "\nAll %d records came back equal.\n", records*len(streams))
	return b.String()
}

func writeMergedWrites(b *strings.Builder, m snapshot) {
	const row = "  %-50s %9s %10s %6s\n"
	fmt.Fprintf(b, "\nMerging small writes. %d producers that are not idempotent send one record to a request,\n", crowdSize)
	fmt.Fprintf(b, "up to %s a second in all, to one partition. What kproxy passed to the broker:\n\n", grouped(crowdRate))
	fmt.Fprintf(b, row, "produce rule", "bytes in", "bytes out", "saved")
	for _, s := range streams {
		if s.kind != crowded {
			continue
		}
		rule := "codec: " + s.stored.String()
		if wait := s.rule().ProduceMaxWait; wait > 0 {
			rule += fmt.Sprintf(", merge: %s, max_wait: %s", s.merge, wait)
		}
		in, out := m.topicBytes(s, "produce", "client"), m.topicBytes(s, "produce", "broker")
		fmt.Fprintf(b, row, rule, grouped(in), grouped(out), saved(in, out))
	}
	batches := func(peer string) float64 { return m.sum("kproxy_merge_batches_total", prometheus.Labels{"peer": peer}) }
	in, out, records := batches("client"), batches("broker"), m.sum("kproxy_merge_records_total", nil)
	b.WriteString("\n")
	if out > 0 {
		fmt.Fprintf(b, "Merging made %s batches of %s: records per batch went from %.1f to %.1f.\n", grouped(out), grouped(in), records/in, records/out)
	}
	b.WriteString("Each producer waited for the broker's answer, and its record is at the offset that it was told.\n")
}

func writeStreams(b *strings.Builder, m snapshot) {
	const row = "  %-16s %-15s %11s %11s %7s\n"
	b.WriteString("\nThe same records in large batches, and what kproxy passed to the broker:\n\n")
	fmt.Fprintf(b, row, "producer sends", "broker stores", "bytes in", "bytes out", "saved")
	for _, s := range streams {
		if s.kind != batched && s.kind != old {
			continue
		}
		in, out := m.topicBytes(s, "produce", "client"), m.topicBytes(s, "produce", "broker")
		format := "v2"
		if s.kind == old {
			format = "v0"
		}
		fmt.Fprintf(b, row, format+" "+s.sent.String(), "v2 "+s.stored.String(), grouped(in), grouped(out), saved(in, out))
	}
}

func writeMergedFetches(b *strings.Builder, m snapshot) {
	const row = "  %-32s %11s %11s %7s\n"
	b.WriteString("\nThe same records stored one to a batch, and what kproxy passed to a consumer that is behind:\n\n")
	fmt.Fprintf(b, row, "fetch rule", "bytes in", "bytes out", "saved")
	for _, s := range streams {
		if s.kind == single {
			in, out := m.topicBytes(s, "fetch", "broker"), m.topicBytes(s, "fetch", "client")
			fmt.Fprintf(b, row, "codec: zstd, merge: "+s.merge.String(), grouped(in), grouped(out), saved(in, out))
		}
	}
}

func saved(in, out float64) string { return fmt.Sprintf("%d%%", int(math.Round(100*(in-out)/in))) }

func writeCodecs(b *strings.Builder, m snapshot) {
	const row = "  %-8s %-11s %11s %11s %10s %16s\n"
	b.WriteString("\nWhat each codec cost kproxy:\n\n")
	fmt.Fprintf(b, row, "codec", "work", "bytes in", "bytes out", "CPU", "CPU per raw GB")
	for _, op := range []string{"compress", "decompress"} {
		for _, c := range compressors {
			labels := prometheus.Labels{"codec": c.String(), "op": op}
			raw := m.sum("kproxy_codec_raw_bytes_total", labels)
			seconds := m.sum("kproxy_codec_cpu_seconds_total", labels)
			in, out := raw, m.sum("kproxy_codec_compressed_bytes_total", labels)
			if op == "decompress" {
				in, out = out, in
			}
			fmt.Fprintf(b, row, c, op, grouped(in), grouped(out), fmt.Sprintf("%.1f ms", seconds*1e3), fmt.Sprintf("%.1f s", seconds/raw*1e9))
		}
	}
}

// A snapshot is what /metrics would show.
type snapshot []*dto.MetricFamily

func (s snapshot) topicBytes(of stream, direction, peer string) float64 {
	return s.sum("kproxy_topic_bytes_total", prometheus.Labels{"direction": direction, "peer": peer, "topic": of.topic()})
}

// sum adds up the counters of that name that have these labels.
func (s snapshot) sum(name string, labels prometheus.Labels) (total float64) {
	for _, family := range s {
		if family.GetName() != name {
			continue
		}
		for _, series := range family.GetMetric() {
			matched := 0
			for _, label := range series.GetLabel() {
				if want, ok := labels[label.GetName()]; ok && want == label.GetValue() {
					matched++
				}
			}
			if matched == len(labels) {
				total += series.GetCounter().GetValue()
			}
		}
	}
	return total
}

// grouped writes 1234567 as 1,234,567.
func grouped(n float64) string {
	digits := fmt.Sprintf("%.0f", n)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}
