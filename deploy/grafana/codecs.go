package main

import (
	"fmt"

	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
)

func codecs() row {
	const (
		cpu, raw, compressed = "kproxy_codec_cpu_seconds_total", "kproxy_codec_raw_bytes_total", "kproxy_codec_compressed_bytes_total"
		work, workLegend     = "codec, level, op", "{{op}} {{codec}} {{level}}"
		side                 = "direction, peer"
		noWork               = "No codec work"
	)
	return row{"Codecs", [][]panel{{
		{
			title: "Compression ratio", unit: unitRatio, empty: noWork,
			description: "Raw bytes over compressed bytes, for what kproxy compresses and what it decompresses.",
			queries:     []query{{workLegend, divide(sumBy(work, rate(raw)), sumBy(work, rate(compressed)))}},
		},
		{
			title: "Cores", unit: unitCores,
			description: "CPU time in each codec, and in the processes as a whole.",
			queries: []query{
				{workLegend, sumBy(work, rate(cpu))},
				{"all of kproxy", sum(ours(rate("process_cpu_seconds_total")))},
			},
		},
		{
			title: "CPU seconds per GB", unit: unitCPUPerGB, empty: noWork,
			description: "CPU time for each GB of uncompressed records.",
			queries:     []query{{workLegend, "1e9 * " + divide(sumBy(work, rate(cpu)), sumBy(work, rate(raw)))}},
		},
		{
			title: "Mean batch size", unit: unitBytes, empty: "No traffic",
			description: "On each side of kproxy. Batches of a record or two hardly compress: raise the producers' linger.ms, or merge on produce or on fetch.",
			queries: []query{{
				"{{direction}}, {{peer}} side",
				divide(sumBy(side, rate("kproxy_batch_bytes_total")), sumBy(side, rate("kproxy_batches_total"))),
			}},
		},
	}, {
		estimatedSize(produce), estimatedCPU(produce), estimatedSize(fetch), estimatedCPU(fetch),
	}}}
}

const (
	estimateBytes = "kproxy_estimate_bytes_total"
	noSample      = "No sample yet"
)

// perSample divides each codec's figure by the size of the same sample in the codec called base.
func perSample(d direction, name, codecs, base string) string {
	in := fmt.Sprintf("direction=%q", d.name)
	return fmt.Sprintf("%s / on () group_left () (%s > 0)",
		sumBy("codec, level", total(name, in, codecs)), sum(total(estimateBytes, in, fmt.Sprintf("codec=%q", base))))
}

func estimatedSize(d direction) panel {
	return panel{
		kind: bars, title: "Size in each codec: " + d.name, unit: unitShare, empty: noSample,
		description: "What each codec would make of a sample of the batches, as a share of their size as they came. It needs no rule.",
		queries:     []query{{"{{codec}} {{level}}", "sort(" + perSample(d, estimateBytes, `codec!="current"`, "current") + ")"}},
		colors:      []dashboard.Threshold{{Color: "green"}, from(1, "orange")},
	}
}

func estimatedCPU(d direction) panel {
	return panel{
		kind: bars, title: "CPU in each codec: " + d.name, unit: unitCPUPerGB, empty: noSample,
		description: "What each codec would spend to compress a GB of uncompressed batches, going by the same sample.",
		queries: []query{{
			"{{codec}} {{level}}",
			"sort(1e9 * " + perSample(d, "kproxy_estimate_cpu_seconds_total", `codec!~"current|none"`, "none") + ")",
		}},
	}
}
