package main

import (
	"github.com/grafana/grafana-foundation-sdk/go/common"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
)

var datasource = common.DataSourceRef{Type: new("prometheus"), Uid: new("${datasource}")}

type row struct {
	title string
	// Each line of panels shares the grid's width evenly.
	lines [][]panel
}

const gridWidth = 24

//nolint:staticcheck // the SDK prefers schema v2, which older Grafanas cannot load
func newDashboard() *dashboard.DashboardBuilder {
	d := dashboard.NewDashboardBuilder("kproxy").
		Uid("kproxy").
		Description("What kproxy saves, what that costs, and whether it is the cause of a problem.").
		Tags([]string{"kafka", "kproxy"}).
		Time("now-1h", "now").
		Refresh("1m").
		Tooltip(dashboard.DashboardCursorSyncCrosshair).
		WithVariable(dashboard.NewDatasourceVariableBuilder("datasource").Label("Data source").Type("prometheus")).
		WithVariable(labelVariable("job", "Job", `label_values(kproxy_build_info, job)`)).
		// A list of every pod that ever ran would make the queries too long.
		WithVariable(labelVariable("instance", "Instance", `label_values(kproxy_build_info{job=~"$job"}, instance)`).AllValue(".+")).
		WithVariable(numberVariable("price_per_gb", "$ per GB", "0.02", "What one copy of a GB costs you to move and keep.")).
		WithVariable(numberVariable("price_per_core", "$ per core-month", "30", "What one core costs you for a month.")).
		WithVariable(numberVariable("replication_factor", "Replication factor", "3", "How many copies the brokers keep of what is produced."))

	var id uint32
	for _, r := range []row{health(), savings(), whoCostsWhat(), merging(), codecs(), isItKproxy(), oldClients()} {
		id++
		d.WithRow(dashboard.NewRowBuilder(r.title).Id(id))
		for _, line := range r.lines {
			for _, p := range line {
				id++
				d.WithPanel(p.builder(id, gridWidth/uint32(len(line))))
			}
		}
	}
	return d
}

func labelVariable(name, label, query string) *dashboard.QueryVariableBuilder {
	return dashboard.NewQueryVariableBuilder(name).Label(label).
		Datasource(datasource).
		Query(dashboard.StringOrMap{String: &query}).
		Refresh(dashboard.VariableRefreshOnTimeRangeChanged).
		Sort(dashboard.VariableSortAlphabeticalAsc).
		Multi(true).IncludeAll(true).
		Current(option("All", "$__all"))
}

func numberVariable(name, label, value, description string) *dashboard.TextBoxVariableBuilder {
	return dashboard.NewTextBoxVariableBuilder(name).Label(label).Description(description).
		DefaultValue(dashboard.StringOrMap{String: &value}).
		Current(option(value, value))
}

func option(text, value string) dashboard.VariableOption {
	return dashboard.VariableOption{
		Text:  dashboard.StringOrArrayOfString{String: &text},
		Value: dashboard.StringOrArrayOfString{String: &value},
	}
}
