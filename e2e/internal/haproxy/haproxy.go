// Package haproxy runs HAProxy as a plain TCP relay, for benchmarks to compare kproxy with, or as its load balancer.
package haproxy

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"kproxy/e2e/internal/loopback"
	"kproxy/e2e/internal/pki"
	"kproxy/e2e/internal/proc"
	"kproxy/e2e/internal/tools"
)

// debianPath is on the PATH of root alone.
const debianPath = "/usr/sbin/haproxy"

const config = `global
	nbthread 1
	maxconn 400
	tune.bufsize 262144
	# Go's choice, so that both proxies do the same work.
	ssl-default-bind-ciphersuites TLS_AES_128_GCM_SHA256
listen relay
	mode tcp
	timeout connect 1m
	timeout client 1h
	timeout server 1h
	bind %v %s
	server broker %v %s
`

// TLS has HAProxy end the client's session and open a verified one to the broker.
type TLS struct {
	Own      *pki.Cert
	BrokerCA pki.CA
}

// Start runs HAProxy in front of a broker until the test ends. secure may be nil.
func Start(t testing.TB, upstream netip.AddrPort, secure *TLS) (*proc.Process, netip.AddrPort) {
	t.Helper()
	var front, back string
	if secure != nil {
		front, back = fmt.Sprintf("ssl crt %q", secure.Own.BothFile), fmt.Sprintf("ssl verify required ca-file %q", secure.BrokerCA.File)
	}
	return start(t, upstream, front, back)
}

// Balance runs HAProxy in front of one port of kproxy, with these options on its server line.
func Balance(t testing.TB, upstream netip.AddrPort, options string) (*proc.Process, netip.AddrPort) {
	t.Helper()
	return start(t, upstream, "", options)
}

func start(t testing.TB, upstream netip.AddrPort, front, back string) (*proc.Process, netip.AddrPort) {
	t.Helper()
	program, err := exec.LookPath("haproxy")
	if err != nil {
		program = debianPath
		tools.Require(t, program)
	}
	addr, path := netip.AddrPortFrom(loopback.Localhost, loopback.Reserve(t)), filepath.Join(t.TempDir(), "haproxy.cfg")
	if err := os.WriteFile(path, fmt.Appendf(nil, config, addr, front, upstream, back), 0o600); err != nil {
		t.Fatal(err)
	}
	process := proc.Start(t, "HAProxy at "+addr.String(), exec.Command(program, "-db", "-f", path))
	process.WaitFor(t, func() error {
		probe, err := net.Dial("tcp", addr.String())
		if err == nil {
			probe.Close()
		}
		return err
	})
	return process, addr
}
