//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"gopkg.in/yaml.v3"

	"kproxy/e2e/internal/proc"
	"kproxy/e2e/internal/tools"
)

const alertTestsFile = "../deploy/prometheus/alerts_test.yaml"

type alertRule struct {
	Alert       string
	Labels      struct{ Severity string }
	Annotations map[string]string
}

func readAlertsYAML[T any](t *testing.T, path string) (file T) {
	t.Helper()
	data, err := os.ReadFile(path)
	if err == nil {
		err = yaml.Unmarshal(data, &file)
	}
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func alertRules(t *testing.T) (rules []alertRule) {
	t.Helper()
	for _, group := range readAlertsYAML[struct{ Groups []struct{ Rules []alertRule } }](t, alertsFile).Groups {
		rules = append(rules, group.Rules...)
	}
	if len(rules) == 0 {
		t.Fatal("no alerts in", alertsFile)
	}
	return rules
}

func TestAlertsPassTheirUnitTests(t *testing.T) {
	t.Parallel()
	tools.Require(t, "promtool")
	if out, err := proc.Output(exec.Command("promtool", "test", "rules", alertTestsFile)); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestAlertsAreTestedFiringAndQuiet(t *testing.T) {
	t.Parallel()
	file := readAlertsYAML[struct {
		Tests []struct {
			Checks []struct {
				Alertname string
				Expected  []yaml.Node `yaml:"exp_alerts"`
			} `yaml:"alert_rule_test"`
		}
	}](t, alertTestsFile)
	firing, quiet := map[string]bool{}, map[string]bool{}
	for _, test := range file.Tests {
		for _, check := range test.Checks {
			if len(check.Expected) > 0 {
				firing[check.Alertname] = true
			} else {
				quiet[check.Alertname] = true
			}
		}
	}
	for _, rule := range alertRules(t) {
		if !firing[rule.Alert] || !quiet[rule.Alert] {
			t.Errorf("%s: tested firing %t, tested quiet %t", rule.Alert, firing[rule.Alert], quiet[rule.Alert])
		}
	}
}

func TestAlertsMatchTheRunbook(t *testing.T) {
	t.Parallel()
	runbook, err := os.ReadFile("../docs/runbook.md")
	if err != nil {
		t.Fatal(err)
	}
	var want, got []string
	for _, rule := range alertRules(t) {
		want = append(want, rule.Alert+" "+rule.Labels.Severity)
		if link := "docs/runbook.md#" + strings.ToLower(rule.Alert); rule.Annotations["runbook_url"] != link {
			t.Errorf("%s links to %q, want %s", rule.Alert, rule.Annotations["runbook_url"], link)
		}
	}
	for _, section := range regexp.MustCompile(`(?m)^## (Kproxy\w+)\n\n\W*(\w+)`).FindAllStringSubmatch(string(runbook), -1) {
		got = append(got, section[1]+" "+strings.ToLower(section[2]))
	}
	if !slices.Equal(got, want) {
		t.Errorf("the runbook's sections and their first words are\n%q, want\n%q", got, want)
	}
}

var kproxySelector = regexp.MustCompile(`\bkproxy_\w+({[^}]*})?`)

// wantLiveAlerts catches what the unit tests cannot, as they make up their series: a name or a label that kproxy does not have.
func wantLiveAlerts(t *testing.T, s *scrapedProxy) {
	t.Helper()
	awaitActiveAlerts(t, s, "KproxyCertificateExpiring")
	at := s.awaitScrape(t)
	loaded := s.server.Rules(t)
	if want := len(alertRules(t)); len(loaded) != want {
		t.Errorf("Prometheus has %d rules, want %d", len(loaded), want)
	}
	for _, rule := range loaded {
		for _, selector := range kproxySelector.FindAllString(rule.Query, -1) {
			if len(s.server.Query(t, selector, at)) == 0 {
				t.Errorf("%s uses %s, which matches nothing", rule.Name, selector)
			}
		}
	}
}

// awaitActiveAlerts waits until every rule has run, and only the named ones are pending or firing.
func awaitActiveAlerts(t *testing.T, s *scrapedProxy, want ...string) {
	t.Helper()
	s.server.WaitFor(t, func() error {
		var active []string
		for _, rule := range s.server.Rules(t) {
			if rule.Health != "ok" {
				return fmt.Errorf("the health of %s is %s", rule.Name, rule.Health)
			}
			// A busy machine can delay a frame by any amount.
			if rule.State != "inactive" && rule.Name != "KproxyAddedDelay" {
				active = append(active, rule.Name)
			}
		}
		if !slices.Equal(active, want) {
			return fmt.Errorf("the active alerts are %q, want %q", active, want)
		}
		return nil
	})
}
