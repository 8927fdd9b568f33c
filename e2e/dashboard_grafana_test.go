//go:build e2e

package e2e

import (
	"encoding/json"
	"math"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/model"

	"kproxy/e2e/internal/prometheus"
)

// grafanaDashboard is the part of the dashboard's file that leads to queries.
type grafanaDashboard struct {
	Templating struct {
		List []struct{ Type, Name, Query, AllValue string }
	}
	Panels []struct {
		Title   string
		Targets []grafanaTarget
	}
}

type grafanaTarget struct {
	Expr, LegendFormat string
	Instant            bool
}

// grafanaView does Grafana's part: it fills in the variables, and runs the queries over a range.
type grafanaView struct {
	grafanaDashboard
	server     *prometheus.Server
	variables  map[string]string
	start, end time.Time
}

var (
	labelValuesQuery = regexp.MustCompile(`^label_values\((.+), (\w+)\)$`)
	legendLabel      = regexp.MustCompile(`{{\w+}}`)
)

// openDashboard chooses "All" and the defaults. The range's ends must be the
// times of scrapes, so that Prometheus has nothing to extrapolate.
func openDashboard(t *testing.T, server *prometheus.Server, start, end time.Time) *grafanaView {
	t.Helper()
	// From Prometheus 3 on, a window leaves out its first instant.
	window := model.Duration(end.Sub(start) + time.Millisecond).String()
	v := &grafanaView{server: server, start: start, end: end, variables: map[string]string{"__range": window, "__rate_interval": window}}
	data, err := os.ReadFile("../deploy/grafana/kproxy.json")
	if err == nil {
		err = json.Unmarshal(data, &v.grafanaDashboard)
	}
	if err != nil {
		t.Fatal(err)
	}
	for _, variable := range v.Templating.List {
		switch variable.Type {
		case "textbox":
			v.variables[variable.Name] = variable.Query
		case "query":
			parts := labelValuesQuery.FindStringSubmatch(v.expand(t, variable.Query))
			if parts == nil {
				t.Fatalf("$%s has the unknown query %s", variable.Name, variable.Query)
			}
			values := server.LabelValues(t, parts[1], parts[2])
			if len(values) != 1 {
				t.Fatalf("$%s offers %q, want only kproxy's", variable.Name, values)
			}
			v.variables[variable.Name] = values[0]
			if variable.AllValue != "" {
				v.variables[variable.Name] = variable.AllValue
			}
		}
	}
	return v
}

func (v *grafanaView) expand(t *testing.T, query string) string {
	t.Helper()
	return os.Expand(query, func(name string) string {
		value, ok := v.variables[name]
		if !ok {
			t.Fatalf("$%s is not defined in %s", name, query)
		}
		return value
	})
}

// run returns a query's values at the end of the range, by legend. All its values must be finite.
func (v *grafanaView) run(t *testing.T, target grafanaTarget) map[string]float64 {
	t.Helper()
	expr, values := v.expand(t, target.Expr), map[string]float64{}
	add := func(labels model.Metric, at model.Time, value model.SampleValue) {
		if math.IsNaN(float64(value)) || math.IsInf(float64(value), 0) {
			t.Errorf("%s is %v for %s", expr, value, labels)
		}
		if !at.Time().Equal(v.end) {
			return
		}
		legend := strings.TrimSpace(legendLabel.ReplaceAllStringFunc(target.LegendFormat, func(name string) string {
			return string(labels[model.LabelName(strings.Trim(name, "{}"))])
		}))
		if _, twice := values[legend]; twice || legend == "" {
			t.Errorf("the legend %q does not tell apart the series of %s", legend, expr)
		}
		values[legend] = float64(value)
	}
	if target.Instant {
		for _, sample := range v.server.Query(t, expr, v.end) {
			add(sample.Metric, sample.Timestamp, sample.Value)
		}
		return values
	}
	for _, series := range v.server.QueryRange(t, expr, v.start, v.end) {
		for _, point := range series.Values {
			add(series.Metric, point.Timestamp, point.Value)
		}
	}
	return values
}

// eachQuery runs every query of every panel.
func (v *grafanaView) eachQuery(t *testing.T, check func(panel string, target grafanaTarget, values map[string]float64)) {
	t.Helper()
	for _, panel := range v.Panels {
		for _, target := range panel.Targets {
			check(panel.Title, target, v.run(t, target))
		}
	}
}

// grafanaScreen is what the dashboard shows, by panel and legend.
type grafanaScreen map[[2]string]float64

func (v *grafanaView) screen(t *testing.T) grafanaScreen {
	t.Helper()
	screen := grafanaScreen{}
	v.eachQuery(t, func(panel string, _ grafanaTarget, values map[string]float64) {
		for legend, value := range values {
			screen[[2]string{panel, legend}] = value
		}
	})
	return screen
}

// want allows for the millisecond that openDashboard adds to a range of half a second or more.
func (s grafanaScreen) want(t *testing.T, panel, legend string, want float64) {
	t.Helper()
	got, ok := s[[2]string{panel, legend}]
	if !ok {
		t.Errorf("%q does not show %q, want %v", panel, legend, want)
	} else if math.Abs(got-want) > 0.005*math.Abs(want)+1e-6 {
		t.Errorf("%q shows %v for %q, want %v", panel, got, legend, want)
	}
}
