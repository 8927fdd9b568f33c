package brokertest

import (
	"syscall"
	"testing"
)

// ReservePort returns a loopback port that refuses connections until the test
// listens on it. It stays bound, so that no other process is handed it meanwhile.
func ReservePort(tb testing.TB) int {
	tb.Helper()
	check := func(err error) {
		if err != nil {
			tb.Fatal(err)
		}
	}
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	check(err)
	tb.Cleanup(func() { _ = syscall.Close(fd) })
	check(syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1))
	check(syscall.Bind(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	addr, err := syscall.Getsockname(fd)
	check(err)
	return addr.(*syscall.SockaddrInet4).Port
}
