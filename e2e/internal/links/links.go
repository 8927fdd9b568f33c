// Package links puts toxiproxy between two programs, to slow, slice and reset their connections.
package links

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os/exec"
	"testing"

	"kproxy/e2e/internal/loopback"
	"kproxy/e2e/internal/proc"
	"kproxy/e2e/internal/suite"
	"kproxy/e2e/internal/tools"
)

// Tests run in e2e/.
var binary = suite.Shared(func(t testing.TB) string { return tools.GoBuild(t, "drivers/toxiproxy") })

// Links are forwarded ports that suffer the same faults.
type Links struct {
	api netip.AddrPort
	// routes map where a link listens to where it leads.
	routes map[netip.AddrPort]netip.AddrPort
	up     bool
}

// Start forwards each key of routes to its value, until the test ends.
func Start(t testing.TB, routes map[netip.AddrPort]netip.AddrPort) *Links {
	t.Helper()
	l := &Links{api: netip.AddrPortFrom(loopback.Localhost, loopback.Reserve(t)), routes: routes}
	process := proc.Start(t, "toxiproxy", exec.Command(binary(t), l.api.String()))
	process.WaitFor(t, func() error { return l.call(http.MethodGet, "/version", nil) })
	l.Set(t)
	return l
}

// Set cuts every connection, and gives later ones these toxics and no others.
// Changing the toxics of a live connection can deadlock toxiproxy, or make it
// drop bytes from the middle of a stream, which TCP never does.
func (l *Links) Set(t testing.TB, toxics ...Toxic) {
	t.Helper()
	l.Down(t)
	for listen, target := range l.routes {
		link := map[string]any{"name": name(listen), "listen": listen, "upstream": target, "enabled": false}
		l.must(t, http.MethodPost, "/proxies", link)
		for _, toxic := range toxics {
			l.must(t, http.MethodPost, "/proxies/"+name(listen)+"/toxics", toxic)
		}
		link["enabled"] = true
		l.must(t, http.MethodPatch, "/proxies/"+name(listen), link)
	}
	l.up = true
}

// Down cuts every connection, and refuses new ones until Set.
func (l *Links) Down(t testing.TB) {
	t.Helper()
	if !l.up {
		return
	}
	for listen := range l.routes {
		l.must(t, http.MethodDelete, "/proxies/"+name(listen), nil)
	}
	l.up = false
}

func name(listen netip.AddrPort) string { return fmt.Sprint(listen.Port()) }

func (l *Links) must(t testing.TB, method, path string, body any) {
	t.Helper()
	if err := l.call(method, path, body); err != nil {
		t.Fatal(err)
	}
}

func (l *Links) call(method, path string, body any) error {
	data, err := json.Marshal(body)
	if err != nil {
		return err
	}
	req, err := http.NewRequest(method, "http://"+l.api.String()+path, bytes.NewReader(data))
	if err != nil {
		return err
	}
	resp, err := (&http.Client{Timeout: suite.Patience}).Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	if resp.StatusCode >= http.StatusBadRequest {
		return fmt.Errorf("toxiproxy: %s %s: %s: %s", method, path, resp.Status, answer)
	}
	return err
}
