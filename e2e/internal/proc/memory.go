package proc

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"

	"kproxy/e2e/internal/suite"
)

// RSS returns the bytes of the process that are in memory now.
func (p *Process) RSS(t testing.TB) int {
	t.Helper()
	return p.statusBytes(t, "VmRSS")
}

// PeakRSS returns the most that RSS has been. The kernel keeps it, so no burst is missed.
func (p *Process) PeakRSS(t testing.TB) int {
	t.Helper()
	return p.statusBytes(t, "VmHWM")
}

func (p *Process) statusBytes(t testing.TB, field string) int {
	t.Helper()
	if runtime.GOOS != "linux" {
		suite.Missing(t, "Linux's /proc")
	}
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Pid()))
	if err != nil {
		t.Fatal(err)
	}
	_, value, _ := strings.Cut(string(status), field+":")
	var kibibytes int
	if _, err := fmt.Sscan(value, &kibibytes); err != nil {
		t.Fatalf("%s of %s: %v", field, p.name, err)
	}
	return kibibytes << 10
}
