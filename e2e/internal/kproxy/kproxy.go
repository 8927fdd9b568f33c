// Package kproxy builds the real binary, runs it, and reads its metrics.
package kproxy

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"kproxy/e2e/internal/loopback"
	"kproxy/e2e/internal/proc"
	"kproxy/e2e/internal/suite"
	"kproxy/e2e/internal/tools"
)

// Tests run in e2e/.
var binary = suite.Shared(func(t testing.TB) string { return tools.GoBuild(t, "../cmd/kproxy") })

// Binary returns the path of the built program.
func Binary(t testing.TB) string {
	t.Helper()
	return binary(t)
}

// Program is a build of kproxy, and what to add to its environment.
type Program struct {
	Path string
	Env  []string
	// Stderr, if set, gets the log in place of Process.Log.
	Stderr io.Writer
}

// Proxy is a running kproxy.
type Proxy struct {
	*proc.Process
	// Addr is where clients bootstrap.
	Addr netip.AddrPort
	// Admin is the address of the admin server.
	Admin netip.AddrPort
	// Config is the path of its file.
	Config string

	program  Program
	upstream netip.AddrPort
	stopped  bool
}

// Start runs kproxy in front of a broker until the test ends. The rig adds
// upstream.bootstrap, listen.address and admin.address to yaml, unless it has them.
func Start(t testing.TB, upstream netip.AddrPort, yaml string) *Proxy {
	t.Helper()
	return StartAt(t, netip.AddrPortFrom(loopback.Localhost, loopback.Reserve(t)), upstream, yaml)
}

// StartAt is Start for a test that has reserved the listen address itself.
func StartAt(t testing.TB, listen, upstream netip.AddrPort, yaml string) *Proxy {
	t.Helper()
	return Program{Path: binary(t)}.startAt(t, listen, upstream, yaml)
}

// Start is the package's Start with this program.
func (program Program) Start(t testing.TB, upstream netip.AddrPort, yaml string) *Proxy {
	t.Helper()
	return program.startAt(t, netip.AddrPortFrom(loopback.Localhost, loopback.Reserve(t)), upstream, yaml)
}

func (program Program) startAt(t testing.TB, listen, upstream netip.AddrPort, yaml string) *Proxy {
	t.Helper()
	p := &Proxy{
		Addr: listen, Admin: netip.AddrPortFrom(loopback.Localhost, loopback.Reserve(t)),
		Config: filepath.Join(t.TempDir(), "kproxy.yaml"), program: program, upstream: upstream,
	}
	p.Configure(t, yaml)
	p.Run(t)
	return p
}

// Run starts a fresh process with the same file. It is for after Stop.
func (p *Proxy) Run(t testing.TB) {
	t.Helper()
	cmd := exec.Command(p.program.Path, "run", "--config", p.Config)
	cmd.Env = append(os.Environ(), p.program.Env...)
	cmd.Stderr = p.program.Stderr
	process := proc.Start(t, "kproxy at "+p.Addr.String(), cmd)
	p.Process, p.stopped = process, false
	p.WaitFor(t, func() error {
		_, err := p.Get("/readyz")
		return err
	})
	t.Cleanup(func() {
		if err := process.Exited(); err != nil && process == p.Process && !p.stopped {
			t.Error(err)
		}
	})
}

// Stop sends a signal, waits for the process to end, and returns its status.
func (p *Proxy) Stop(t testing.TB, signal os.Signal) int {
	t.Helper()
	p.stopped = true
	p.Signal(signal)
	return p.Wait(t)
}

var listening = regexp.MustCompile(`msg=listening .* pid=(\d+)`)

// HandOver returns once a new process has taken over, and the old one has drained.
func (p *Proxy) HandOver(t testing.TB) {
	t.Helper()
	proc.AdoptOrphans(t)
	before := len(p.Log())
	p.Signal(syscall.SIGUSR2)
	var line []string
	suite.WaitFor(t, func() error {
		if line = listening.FindStringSubmatch(p.Log()[before:]); line == nil {
			return errors.New("no new process is listening")
		}
		return nil
	})
	pid, _ := strconv.Atoi(line[1])
	if status := p.Follow(t, pid); status != 0 {
		t.Fatal("the old process ended with status", status)
	}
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
	resp, err := client.Get("http://" + p.Admin.String() + path)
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
