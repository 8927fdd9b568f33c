package main

import (
	"cmp"
	"strings"

	"github.com/grafana/grafana-foundation-sdk/go/bargauge"
	"github.com/grafana/grafana-foundation-sdk/go/cog"
	"github.com/grafana/grafana-foundation-sdk/go/cog/variants"
	"github.com/grafana/grafana-foundation-sdk/go/common"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/prometheus"
	"github.com/grafana/grafana-foundation-sdk/go/stat"
	"github.com/grafana/grafana-foundation-sdk/go/timeseries"
)

type kind int

const (
	graph  kind = iota // values over time
	number             // values at the end of the range
	bars               // the same, side by side
	rows               // the same, in a table
)

type panel struct {
	kind                     kind
	title, unit, description string
	queries                  []query
	// colors apply to a number or to bars; nil is a neutral colour.
	colors []dashboard.Threshold
	// colorsOf replace colors for the numbers with these legends.
	colorsOf map[string][]dashboard.Threshold
	// words stand in for the values that are their keys.
	words map[string]string
	// empty is shown when the queries return nothing.
	empty string
	// A table has columns in place of queries, and a row for each value of the labels that are its keys.
	columns []column
	keys    []string
}

type query struct{ legend, expr string }

// from starts a colour at a value.
func from(value float64, color string) dashboard.Threshold {
	return dashboard.Threshold{Value: &value, Color: color}
}

// scale colours the values below the first step with lowest.
// Grafana writes "No data" in the base colour, so that one is neutral.
func scale(lowest string, steps ...dashboard.Threshold) []dashboard.Threshold {
	return append([]dashboard.Threshold{{Color: "text"}, from(-1e18, lowest)}, steps...)
}

var (
	badAboveZero = scale("green", from(0.001, "red"))
	badBelowZero = scale("red", from(0, "green"))
)

func (p panel) builder(id, width uint32) cog.Builder[dashboard.Panel] {
	last := common.NewReduceDataOptionsBuilder().Calcs([]string{"lastNotNull"})
	switch p.kind {
	case number:
		text := common.BigValueTextModeValueAndName
		if len(p.queries) == 1 && p.queries[0].legend == "" {
			text = common.BigValueTextModeValue
		}
		b := describe(stat.NewPanelBuilder(), p, id, width)
		for _, q := range p.queries {
			if steps, ok := p.colorsOf[q.legend]; ok {
				own := dashboard.ThresholdsConfig{Mode: dashboard.ThresholdsModeAbsolute, Steps: steps}
				b.OverrideByName(q.legend, []dashboard.DynamicConfigValue{{Id: "thresholds", Value: own}})
			}
		}
		return b.Height(4).
			ReduceOptions(last).Thresholds(p.thresholds()).Mappings(p.mappings()).
			Orientation(common.VizOrientationAuto).TextMode(text).GraphMode(common.BigValueGraphModeNone).ColorMode(common.BigValueColorModeValue)
	case rows:
		return p.table(id, width)
	case bars:
		return describe(bargauge.NewPanelBuilder(), p, id, width).Height(8).
			ReduceOptions(last).Thresholds(p.thresholds()).Min(0).
			Orientation(common.VizOrientationHorizontal).DisplayMode(common.BarGaugeDisplayModeBasic)
	default:
		return describe(timeseries.NewPanelBuilder(), p, id, width).Height(8).
			FillOpacity(10).AxisSoftMin(0).ShowPoints(common.VisibilityModeAuto).
			Legend(common.NewVizLegendOptionsBuilder().ShowLegend(true).
				DisplayMode(common.LegendDisplayModeList).Placement(common.LegendPlacementBottom)).
			Tooltip(common.NewVizTooltipOptionsBuilder().Mode(common.TooltipDisplayModeMulti).Sort(common.SortOrderDescending))
	}
}

// panelBuilder is what the SDK's builders for each kind of panel have in common.
type panelBuilder[B any] interface {
	Id(uint32) B
	Span(uint32) B
	Title(string) B
	Description(string) B
	Unit(string) B
	NoValue(string) B
	Datasource(common.DataSourceRef) B
	WithTarget(cog.Builder[variants.Dataquery]) B
}

func describe[B panelBuilder[B]](b B, p panel, id, width uint32) B {
	b.Id(id).Span(width).Title(p.title).Description(p.description).Unit(p.unit).Datasource(datasource).
		NoValue(cmp.Or(p.empty, "No data"))
	for i, q := range p.queries {
		target := prometheus.NewDataqueryBuilder().RefId(refID(i)).
			Datasource(datasource).Expr(q.expr).LegendFormat(cmp.Or(q.legend, p.title))
		if p.kind == rows {
			target.Format(prometheus.PromQueryFormatTable)
		}
		if p.kind == graph {
			b.WithTarget(target.Range())
		} else {
			b.WithTarget(target.Instant())
		}
	}
	return b
}

func refID(i int) string { return string(rune('A' + i)) }

func (p panel) thresholds() *dashboard.ThresholdsConfigBuilder {
	steps := p.colors
	if steps == nil {
		steps = []dashboard.Threshold{{Color: "blue"}}
	}
	return dashboard.NewThresholdsConfigBuilder().Mode(dashboard.ThresholdsModeAbsolute).Steps(steps)
}

func (p panel) mappings() []dashboard.ValueMapping {
	if p.words == nil {
		return nil
	}
	values := dashboard.NewValueMap()
	for value, word := range p.words {
		values.Options[value] = dashboard.ValueMappingResult{Text: &word}
	}
	return []dashboard.ValueMapping{{ValueMap: values}}
}

// Grafana's names for units. Bytes are in powers of ten, as prices are.
const (
	unitBytes     = "decbytes"
	unitByteRate  = "Bps"
	unitShare     = "percentunit"
	unitCount     = "short"
	unitSeconds   = "s"
	unitPerSecond = "cps"
	unitMoney     = "currencyUSD"
	unitCores     = "suffix: cores"
	unitDays      = "suffix: days"
	unitRatio     = "suffix:×"
	unitCPUPerGB  = "suffix: s/GB"
)

// counted graphs a counter of events by some of its labels.
func counted(title, name string, labels []string, description string) panel {
	return panel{
		title: title, unit: unitPerSecond, description: description, empty: "None",
		queries: []query{{"{{" + strings.Join(labels, "}} {{") + "}}", sumBy(strings.Join(labels, ", "), rate(name))}},
	}
}
