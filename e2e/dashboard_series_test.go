//go:build e2e

package e2e

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/proc"
	"kproxy/e2e/internal/tools"
)

func metricsPage(t *testing.T, proxy *kproxy.Proxy) *strings.Reader {
	t.Helper()
	page, err := proxy.Get("/metrics")
	if err != nil {
		t.Fatal(err)
	}
	return strings.NewReader(page)
}

func wantLintedMetrics(t *testing.T, proxy *kproxy.Proxy) {
	t.Helper()
	tools.Require(t, "promtool")
	cmd := exec.Command("promtool", "check", "metrics")
	cmd.Stdin = metricsPage(t, proxy)
	if out, err := proc.Output(cmd); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

// seriesRow matches a series and its labels in a table.
var seriesRow = regexp.MustCompile("(?m)^\\| `(kproxy_\\w+)` \\|([^|]*)\\|")

// wantDocumentedMetrics needs a proxy that has had every kind of traffic.
func wantDocumentedMetrics(t *testing.T, proxy *kproxy.Proxy) {
	t.Helper()
	doc, err := os.ReadFile("../docs/metrics.md")
	if err != nil {
		t.Fatal(err)
	}
	parser := expfmt.NewTextParser(model.LegacyValidation)
	live, err := parser.TextToMetricFamilies(metricsPage(t, proxy))
	if err != nil {
		t.Fatal(err)
	}
	for _, row := range seriesRow.FindAllStringSubmatch(string(doc), -1) {
		name, documented := row[1], strings.Fields(strings.ReplaceAll(row[2], ",", " "))
		family, ok := live[name]
		if !ok {
			t.Errorf("docs/metrics.md lists %s twice, or kproxy does not serve it", name)
			continue
		}
		delete(live, name)
		var labels []string
		for _, label := range family.GetMetric()[0].GetLabel() {
			labels = append(labels, label.GetName())
		}
		slices.Sort(labels)
		slices.Sort(documented)
		if !slices.Equal(labels, documented) {
			t.Errorf("%s has the labels %q, and docs/metrics.md says %q", name, labels, documented)
		}
	}
	for name := range live {
		if !strings.HasPrefix(name, "go_") && !strings.HasPrefix(name, "process_") {
			t.Errorf("docs/metrics.md lacks %s", name)
		}
	}
}
