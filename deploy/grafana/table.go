package main

import (
	"github.com/grafana/grafana-foundation-sdk/go/cog"
	"github.com/grafana/grafana-foundation-sdk/go/common"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/table"
)

// column is one query of a table. The labels of the first are columns too.
type column struct{ name, unit, expr string }

// organize is the options of Grafana's transformation of that name.
type organize struct {
	Exclude map[string]bool   `json:"excludeByName"`
	Index   map[string]int    `json:"indexByName"`
	Rename  map[string]string `json:"renameByName"`
}

// table joins the columns by their keys, and sorts by the first.
func (p panel) table(id, width uint32) *table.PanelBuilder {
	o := organize{Exclude: map[string]bool{"Time": true}, Index: map[string]int{}, Rename: map[string]string{}}
	legend := ""
	for _, key := range p.keys {
		o.Index[key], legend = len(o.Index), legend+"{{"+key+"}} "
	}
	for i, c := range p.columns {
		field := "Value #" + refID(i)
		o.Index[field], o.Rename[field] = len(o.Index), c.name
		p.queries = append(p.queries, query{legend + c.name, c.expr})
	}
	b := describe(table.NewPanelBuilder(), p, id, width).Height(10).
		WithTransformation(dashboard.DataTransformerConfig{Id: "merge", Options: struct{}{}}).
		WithTransformation(dashboard.DataTransformerConfig{Id: "organize", Options: o}).
		SortBy([]cog.Builder[common.TableSortByFieldState]{common.NewTableSortByFieldStateBuilder().DisplayName(p.columns[0].name).Desc(true)})
	for _, c := range p.columns {
		b.OverrideByName(c.name, []dashboard.DynamicConfigValue{{Id: "unit", Value: c.unit}})
	}
	return b
}
