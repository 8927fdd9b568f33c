// Package browser drives headless Chromium.
package browser

import (
	"bufio"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"testing"

	"kproxy/e2e/internal/proc"
	"kproxy/e2e/internal/suite"
	"kproxy/e2e/internal/tools"
)

var flags = []string{
	"--headless", "--disable-gpu", "--no-first-run", "--disable-extensions", "--disable-dev-shm-usage", "--hide-scrollbars",
	// Pipes, so that it listens on no port.
	"--remote-debugging-pipe",
	// Left alone it calls its makers. What the first line misses finds no address.
	// No flag stops it asking the kernel for an IPv6 route, but that sends no packet.
	"--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic",
	"--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
}

// Tab is a browser with one page. It is for the test's own goroutine.
type Tab struct {
	// Requests has every URL that the page has asked for.
	Requests []string
	// Complaints has all that went to the console, exceptions and policy violations too.
	Complaints []string
	// Loads counts the documents that have been asked for.
	Loads int

	t                 testing.TB
	commands, replies *os.File
	reader            *bufio.Reader
	session           string
	lastID            int
}

// Start runs Chromium until the test ends.
func Start(t testing.TB) *Tab {
	t.Helper()
	tools.Require(t, "chromium")
	home := t.TempDir()
	cmd := exec.Command("chromium", append([]string{"--user-data-dir=" + home}, flags...)...)
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox") // It will not start as root with one.
	}
	cmd.Env = append(os.Environ(), "XDG_CONFIG_HOME="+home, "XDG_CACHE_HOME="+home)
	itsCommands, commands := pipe(t)
	replies, itsReplies := pipe(t)
	cmd.ExtraFiles = []*os.File{itsCommands, itsReplies}
	process := proc.Start(t, "chromium", cmd)
	itsReplies.Close() // so that a crash ends the replies
	t.Cleanup(func() {
		commands.Close() // It then quits in good order. If killed, its children would go on writing to home.
		process.Wait(t)
	})

	tab := &Tab{t: t, commands: commands, replies: replies, reader: bufio.NewReader(replies)}
	target := tab.call("Target.createTarget", params{URL: "about:blank"}).TargetID
	tab.session = tab.call("Target.attachToTarget", params{TargetID: target, Flatten: true}).SessionID
	for _, domain := range []string{"Page", "Network", "Runtime", "Log"} {
		tab.call(domain+".enable", params{})
	}
	return tab
}

func pipe(t testing.TB) (r, w *os.File) {
	t.Helper()
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		r.Close()
		w.Close()
	})
	return r, w
}

// Open loads a server's front page.
func (tab *Tab) Open(server netip.AddrPort) {
	tab.t.Helper()
	url := "http://" + server.String() + "/"
	if failure := tab.call("Page.navigate", params{URL: url}).ErrorText; failure != "" {
		tab.t.Fatalf("open %s: %s", server, failure)
	}
	suite.WaitFor(tab.t, func() error {
		if got := tab.Eval(`[location.href, document.readyState]`); got != url+",complete" {
			return fmt.Errorf("the page is at %s", got)
		}
		return nil
	})
}

// Eval returns the value of a JavaScript expression, as a string.
func (tab *Tab) Eval(expression string) string {
	tab.t.Helper()
	r := tab.call("Runtime.evaluate", params{Expression: "String(" + expression + ")"})
	if r.ExceptionDetails != nil {
		tab.t.Fatalf("%s: %s", expression, r.ExceptionDetails)
	}
	return r.Result.Value
}

// Resize sets the size of the window's content.
func (tab *Tab) Resize(width, height int) {
	tab.t.Helper()
	tab.call("Emulation.setDeviceMetricsOverride", params{Width: width, Height: height, Scale: 1, Mobile: new(false)})
}

// Prefer sets the user's colour scheme: "light" or "dark".
func (tab *Tab) Prefer(scheme string) {
	tab.t.Helper()
	tab.call("Emulation.setEmulatedMedia", params{Features: []feature{{"prefers-color-scheme", scheme}}})
}

// Screenshot returns the window's content as a PNG.
func (tab *Tab) Screenshot() []byte {
	tab.t.Helper()
	return tab.call("Page.captureScreenshot", params{}).Data
}
