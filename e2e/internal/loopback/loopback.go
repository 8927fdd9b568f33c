// Package loopback hands out ports that child processes can bind without a race.
package loopback

import (
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"
	"testing"

	"kproxy/e2e/internal/suite"
)

// Blocks of ports lie below every system's ephemeral range, so no outgoing
// connection takes a port between its reservation and its use.
const (
	firstPort = 20000
	blockSize = 16
	blocks    = 700
)

// Localhost is 127.0.0.1.
var Localhost = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// turn rotates through the blocks, so that one just released gets a rest.
var turn atomic.Uint32

// Reserve returns the first of 15 consecutive free ports, which are the
// test's own on every loopback address until it ends.
func Reserve(t testing.TB) uint16 {
	t.Helper()
	for range blocks {
		base := uint16(firstPort + turn.Add(1)%blocks*blockSize)
		// Listening on a block's first port locks it against other test processes.
		lock, err := listen(Localhost, base)
		if err != nil {
			continue
		}
		if free(base+1, base+blockSize) {
			t.Cleanup(func() { lock.Close() })
			return base + 1
		}
		lock.Close()
	}
	t.Fatalf("no block of %d free ports from %d up", blockSize, firstPort)
	return 0
}

// Host returns 127.0.0.n. Linux has them all; elsewhere the test may be skipped.
func Host(t testing.TB, n byte) netip.Addr {
	t.Helper()
	host := netip.AddrFrom4([4]byte{127, 0, 0, n})
	l, err := listen(host, 0)
	if err != nil {
		suite.Missing(t, "the loopback address "+host.String())
	}
	l.Close()
	return host
}

func free(from, to uint16) bool {
	// A child forked meanwhile would keep a probe's port bound past its Close.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	for port := from; port < to; port++ {
		probe, err := listen(Localhost, port)
		if err != nil {
			return false
		}
		probe.Close()
	}
	return true
}

func listen(host netip.Addr, port uint16) (net.Listener, error) {
	return net.Listen("tcp", netip.AddrPortFrom(host, port).String())
}
