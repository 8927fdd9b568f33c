//go:build !linux

package brokertest

import "testing"

// ReservePort skips the test: only Linux lets a listener share a bound port.
func ReservePort(tb testing.TB) int {
	tb.Skip("reserving a port needs Linux")
	return 0
}
