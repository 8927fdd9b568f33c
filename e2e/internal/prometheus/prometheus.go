// Package prometheus runs a real Prometheus, and queries it.
package prometheus

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"kproxy/e2e/internal/loopback"
	"kproxy/e2e/internal/proc"
	"kproxy/e2e/internal/tools"
)

// Job is the name under which the target is scraped. It does not say kproxy, as an operator's need not.
const Job = "pods"

// Server is a running Prometheus.
type Server struct {
	*proc.Process
	// Addr is its HTTP address, and its own instance label.
	Addr netip.AddrPort
}

// Start scrapes target and evaluates a file of rules until the test ends. The
// server also scrapes itself, to stand for another program in the same job.
func Start(t testing.TB, target netip.AddrPort, rules string) *Server {
	t.Helper()
	tools.Require(t, "prometheus")
	rules, err := filepath.Abs(rules)
	if err != nil {
		t.Fatal(err)
	}
	addr, dir := netip.AddrPortFrom(loopback.Localhost, loopback.Reserve(t)), t.TempDir()
	config := filepath.Join(dir, "prometheus.yaml")
	text := fmt.Sprintf(`
global: {scrape_interval: 500ms, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs: [{job_name: %s, static_configs: [{targets: ["%s", "%s"]}]}]
`, rules, Job, target, addr)
	if err := os.WriteFile(config, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	s := &Server{Addr: addr, Process: proc.Start(t, "prometheus", exec.Command("prometheus",
		"--config.file", config, "--storage.tsdb.path", filepath.Join(dir, "data"), "--web.listen-address", addr.String()))}
	s.WaitFor(t, func() error {
		_, err := get[[]string](s, "labels", nil)
		return err
	})
	return s
}
