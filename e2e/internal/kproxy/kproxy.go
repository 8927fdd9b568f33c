// Package kproxy builds the real binary, runs it, and reads its metrics.
package kproxy

import (
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"kproxy/e2e/internal/loopback"
	"kproxy/e2e/internal/proc"
	"kproxy/e2e/internal/suite"
	"kproxy/e2e/internal/tools"
)

// Tests run in e2e/.
var binary = suite.Shared(func(t testing.TB) string { return tools.GoBuild(t, "../cmd/kproxy") })

// Proxy is a running kproxy.
type Proxy struct {
	*proc.Process
	// Addr is where clients bootstrap.
	Addr netip.AddrPort

	admin netip.AddrPort
}

// Start runs kproxy in front of a broker until the test ends. The rig writes
// the upstream, listen and admin sections; yaml is the rest of the file.
func Start(t testing.TB, upstream netip.AddrPort, yaml string) *Proxy {
	t.Helper()
	return StartAt(t, netip.AddrPortFrom(loopback.Localhost, loopback.Reserve(t)), upstream, yaml)
}

// StartAt is Start for a test that has reserved the listen address itself.
func StartAt(t testing.TB, listen, upstream netip.AddrPort, yaml string) *Proxy {
	t.Helper()
	p := &Proxy{Addr: listen, admin: netip.AddrPortFrom(loopback.Localhost, loopback.Reserve(t))}
	config := filepath.Join(t.TempDir(), "kproxy.yaml")
	yaml = fmt.Sprintf("upstream: {bootstrap: [\"%v\"]}\nlisten: {address: \"%v\"}\nadmin: {address: \"%v\"}\n%s\n",
		upstream, listen, p.admin, yaml)
	if err := os.WriteFile(config, []byte(yaml), 0o600); err != nil {
		t.Fatal(err)
	}
	p.Process = proc.Start(t, "kproxy at "+listen.String(), exec.Command(binary(t), "run", "--config", config))
	p.WaitFor(t, func() error {
		_, err := p.Get("/readyz")
		return err
	})
	t.Cleanup(func() {
		if err := p.Exited(); err != nil {
			t.Error(err)
		}
	})
	return p
}

// Broker returns the address that the default routing gives a node.
func (p *Proxy) Broker(id int32) netip.AddrPort {
	return netip.AddrPortFrom(p.Addr.Addr(), p.Addr.Port()+1+uint16(id))
}

// AwaitLog waits for one line of the log to hold all the texts.
func (p *Proxy) AwaitLog(t testing.TB, texts ...string) {
	t.Helper()
	p.WaitFor(t, func() error {
		for line := range strings.Lines(p.Log()) {
			if !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(line, text) }) {
				return nil
			}
		}
		return fmt.Errorf("no line of the log has all of %q", texts)
	})
}

// Get returns a page of the admin server.
func (p *Proxy) Get(path string) (string, error) {
	client := http.Client{Timeout: suite.Patience}
	resp, err := client.Get("http://" + p.admin.String() + path)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return "", fmt.Errorf("GET %s: %s", path, resp.Status)
	}
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}
