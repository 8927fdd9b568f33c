package client

import (
	"context"
	"net/netip"
	"os/exec"
	"strings"
	"testing"

	"kproxy/e2e/internal/proc"
	"kproxy/e2e/internal/suite"
	"kproxy/e2e/internal/tools"
)

// OldKcat runs kcat as if the broker were a release from before ApiVersions,
// such as 0.9.0.1, and returns its output.
func OldKcat(t testing.TB, release string, bootstrap netip.AddrPort, input string, args ...string) (string, error) {
	t.Helper()
	tools.Require(t, "kcat")
	ctx, cancel := context.WithTimeout(t.Context(), suite.Patience)
	defer cancel()
	pinned := []string{"-b", bootstrap.String(), "-X", "api.version.request=false", "-X", "broker.version.fallback=" + release}
	cmd := exec.CommandContext(ctx, "kcat", append(pinned, args...)...)
	cmd.Stdin = strings.NewReader(input)
	return proc.Output(cmd)
}
