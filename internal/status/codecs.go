package status

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	dto "github.com/prometheus/client_model/go"
)

// cpuTotal is the CPU of all codecs: a share of one core of late, if there are
// samples yet, and the time since the start.
type cpuTotal struct{ Share, Time string }

func newCPUTotal(m snapshot, recent []sample) cpuTotal {
	total := cpuTotal{Time: seconds(m.sum(codecCPU))}
	if len(recent) > 1 {
		first, last, used := recent[0], recent[len(recent)-1], 0.0
		for i := range codecs {
			used += last.cpu[i] - first.cpu[i]
		}
		total.Share = ofCore(used / last.at.Sub(first.at).Seconds())
	}
	return total
}

type codecRow struct{ Codec, Op, Raw, Ratio, CPU, PerGB string }

func codecRows(m snapshot) (rows []codecRow) {
	for _, op := range []string{"compress", "decompress"} {
		for _, name := range codecs {
			sum := func(series string) float64 { return m.sum(series, pair{"codec", name}, pair{"op", op}) }
			raw, compressed, cpu := sum("kproxy_codec_raw_bytes_total"), sum("kproxy_codec_compressed_bytes_total"), sum(codecCPU)
			if compressed > 0 {
				rows = append(rows, codecRow{name, op, size(raw), fmt.Sprintf("%.1f×", raw/compressed), seconds(cpu), perGB(cpu, raw)})
			}
		}
	}
	return rows
}

// estimates is what each codec would make of one direction's sample.
type estimates struct {
	Title, Sample string
	Rows          []estimateRow
}

type estimateRow struct {
	Name, Level, Class string
	// Size is against the sample as it came, and Bar against the largest row.
	Size, Bar, PerGB string
}

func allEstimates(m snapshot) (all []estimates) {
	const bytes, cpu = "kproxy_estimate_bytes_total", "kproxy_estimate_cpu_seconds_total"
	for _, d := range []struct{ label, title string }{{"produce", "Produced"}, {"fetch", "Fetched"}} {
		direction := pair{"direction", d.label}
		current, raw := m.sum(bytes, direction, pair{"codec", "current"}), m.sum(bytes, direction, pair{"codec", "none"})
		if current == 0 {
			continue
		}
		series := slices.DeleteFunc(slices.Clone(m[bytes]), func(s *dto.Metric) bool { return label(s, "direction") != d.label })
		slices.SortStableFunc(series, func(a, b *dto.Metric) int { return cmp.Compare(value(b), value(a)) })

		e := estimates{Title: d.title, Sample: size(current)}
		for _, s := range series {
			codec, level := label(s, "codec"), label(s, "level")
			row := estimateRow{
				Name: codec, Level: level, Class: codec,
				Size: percent(value(s) / current), Bar: fmt.Sprint(math.Ceil(100*value(s)/value(series[0])), "%"),
				PerGB: perGB(m.sum(cpu, direction, pair{"codec", codec}, pair{"level", level}), raw),
			}
			if codec == "current" {
				row.Name = "as it came"
			}
			e.Rows = append(e.Rows, row)
		}
		all = append(all, e)
	}
	return all
}
