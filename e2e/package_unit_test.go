//go:build e2e

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/manifest"
	"kproxy/e2e/internal/tools"
)

func TestPackageUnitPassesSystemdAnalyze(t *testing.T) {
	t.Parallel()
	tools.Require(t, "systemd-analyze")
	root := firstRelease(t).unpackedDeb(t)
	units := filepath.Join(root, "usr/lib/systemd/system")
	// What the unit takes from the machine.
	putText(t, filepath.Join(root, "bin/sh"), "")
	if err := os.WriteFile(filepath.Join(units, "sysinit.target"), []byte("[Unit]\nDefaultDependencies=no\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	shipped := textOf(t, units, "kproxy.service")

	for _, tc := range []struct{ name, from, to, complaint string }{
		{name: "as shipped"},
		{"a misspelt key", "ProtectHome=", "ProtectHouse=", "ProtectHouse"},
		{"a program that the package lacks", "ExecStart=kproxy", "ExecStart=kproxyd", "kproxyd"},
		{"less hardening", "CapabilityBoundingSet=\n", "", "exit status"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			// The file exists, so it keeps the package's mode.
			putText(t, filepath.Join(units, "kproxy.service"), strings.Replace(shipped, tc.from, tc.to, 1))
			complaints := analyzeUnit(root, "verify")
			if complaints == "" {
				// The threshold is an exposure of 2.0, on a scale to 10.
				complaints = analyzeUnit(root, "security", "--offline=true", "--threshold=20")
			}
			wantText(t, "complaints", complaints, tc.complaint)
			if tc.complaint == "" {
				wantEqual(t, "complaints", complaints, "")
			}
		})
	}
}

// After a handover, systemd kills whatever outlasts ExecStop.
func TestPackageUnitStopsOnlyOnceKproxyHasDrained(t *testing.T) {
	t.Parallel()
	script := regexp.MustCompile(`(?m)^ExecStop=/bin/sh -c '(.*)'$`).FindStringSubmatch(textOf(t, "../deploy/systemd/kproxy.service"))
	if script == nil {
		t.Fatal("the unit has no ExecStop")
	}
	proxy := kproxy.Start(t, oneBroker(t).Addr(), "shutdown: {delay: 1s}")
	for _, mainPID := range []string{strconv.Itoa(proxy.Pid()), ""} { // which is empty if kproxy has ended by itself
		stop := exec.Command("/bin/sh", "-c", script[1])
		stop.Env = append(os.Environ(), "MAINPID="+mainPID)
		mustRun(t, stop)
		wantEqual(t, "a signal afterwards", syscall.Kill(proxy.Pid(), 0), error(syscall.ESRCH))
	}
	wantEqual(t, "exit status", proxy.Stop(t, syscall.SIGKILL), 0)
}

// analyzeUnit returns complaints. They include warnings, which leave the exit status at 0.
func analyzeUnit(root string, args ...string) string {
	var complaints strings.Builder
	cmd := exec.Command("systemd-analyze", append(args, "--root="+root, "kproxy.service")...)
	cmd.Stderr = &complaints
	if err := cmd.Run(); err != nil {
		complaints.WriteString(err.Error())
	}
	return complaints.String()
}

// Nothing else takes their connections while they drain, and an idle client that uses acks=0 holds a drain to its end.
func TestLoneInstancesDrainBriefly(t *testing.T) {
	t.Parallel()
	for _, path := range []string{shippedConfig, "../configs/routing-sidecar.yaml", "../deploy/kustomize/kproxy.yaml"} {
		config := textOf(t, path)
		wantAccepted(t, config)
		wantEqual(t, "shutdown.drain in "+path, manifest.Parse(t, config)[0].At("shutdown", "drain").String(), "2s")
	}
}
