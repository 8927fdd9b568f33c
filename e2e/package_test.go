//go:build e2e

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"kproxy/e2e/internal/proc"
	"kproxy/e2e/internal/suite"
	"kproxy/e2e/internal/tools"
)

const shippedConfig = "../deploy/package/kproxy.yaml"

// A release is what make package leaves for this machine's architecture.
type release struct{ version, dir string }

var (
	firstRelease = suite.Shared(func(t testing.TB) release { return makePackage(t, "1.0.0") })
	// nextRelease ships another configuration, or a package manager would have nothing to overwrite.
	nextRelease = suite.Shared(func(t testing.TB) release {
		config := filepath.Join(t.TempDir(), "kproxy.yaml")
		putText(t, config, textOf(t, shippedConfig)+"# a new default\n")
		return makePackage(t, "1.1.0-rc1", "PACKAGE_CONFIG="+config)
	})
)

func makePackage(t testing.TB, version string, variables ...string) release {
	t.Helper()
	tools.Require(t, "make", "tar", "sha256sum")
	r := release{version, t.TempDir()}
	// Without -trimpath, the build shares Go's cache with the rig's own.
	stdoutOf(t, "..", "make", append(variables, "package", "BUILD_FLAGS=", "ARCHES="+runtime.GOARCH, "VERSION=v"+version, "DIST="+r.dir)...)
	return r
}

func (r release) file(t testing.TB, extension string) string {
	t.Helper()
	found, _ := filepath.Glob(filepath.Join(r.dir, "kproxy*."+extension))
	if len(found) != 1 {
		t.Fatalf("want one %s, found %v", extension, found)
	}
	return found[0]
}

func (r release) unpackedDeb(t testing.TB) string {
	t.Helper()
	tools.Require(t, "dpkg-deb")
	root := t.TempDir()
	stdoutOf(t, root, "dpkg-deb", "--extract", r.file(t, "deb"), ".")
	return root
}

func TestPackageChecksums(t *testing.T) {
	t.Parallel()
	report := stdoutOf(t, firstRelease(t).dir, "sha256sum", "--check", "SHA256SUMS")
	wantEqual(t, "files with a checksum", strings.Count(report, "\n"), 3)
}

func TestPackageTarballRunsOutsideTheCheckout(t *testing.T) {
	t.Parallel()
	r, dir := firstRelease(t), t.TempDir()
	stdoutOf(t, dir, "tar", "-xzf", r.file(t, "tar.gz"), "--strip-components=1")
	binary := filepath.Join(dir, "kproxy")
	wantWorkingBinary(t, binary, r.version)
	stdoutOf(t, dir, binary, "check", "--config", "kproxy.yaml")
	for _, path := range []string{"deploy/systemd/kproxy.service", "deploy/grafana/kproxy.json", "deploy/prometheus/alerts.yaml", "configs/tls.yaml", "docs/install.md"} {
		wantEqual(t, path, textOf(t, dir, path), textOf(t, "..", path))
	}
}

func TestPackageDebRunsOutsideTheCheckout(t *testing.T) {
	t.Parallel()
	r := firstRelease(t)
	root := r.unpackedDeb(t)
	binary := filepath.Join(root, "usr/bin/kproxy")
	wantWorkingBinary(t, binary, r.version)
	stdoutOf(t, root, binary, "check", "--config", "etc/kproxy/kproxy.yaml")
	for _, path := range []string{"grafana/kproxy.json", "prometheus/alerts.yaml"} {
		wantEqual(t, path, textOf(t, root, "usr/share/kproxy", path), textOf(t, "../deploy", path))
	}
	for shell, path := range map[string]string{
		"bash": "bash-completion/completions/kproxy", "zsh": "zsh/vendor-completions/_kproxy", "fish": "fish/vendor_completions.d/kproxy.fish",
	} {
		wantEqual(t, path, textOf(t, root, "usr/share", path), stdoutOf(t, root, binary, "completion", shell))
	}
}

func TestPackageRefusesAVersionThatCannotBeOrdered(t *testing.T) {
	t.Parallel()
	tools.Require(t, "make")
	_, err := proc.Output(exec.Command("make", "-C", "..", "package", "VERSION=latest", "DIST="+t.TempDir()))
	wantErrorAbout(t, "make package", err, "VERSION=latest is not of the form 1.2.3")
}

// wantWorkingBinary runs the demo in an empty folder. version is the start of what it must report.
func wantWorkingBinary(t *testing.T, binary, version string) {
	t.Helper()
	dir := t.TempDir()
	wantText(t, "version", stdoutOf(t, dir, binary, "version"), "kproxy "+version)
	wantText(t, "demo", stdoutOf(t, dir, binary, "demo", "--duration", "1ms"), "records came back equal")
}

func wantText(t *testing.T, what, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Fatalf("%s: want %q in:\n%s", what, want, got)
	}
}

// stdoutOf runs a program in dir, and fails the test if it fails.
func stdoutOf(t testing.TB, dir, program string, args ...string) string {
	t.Helper()
	cmd := exec.Command(program, args...)
	cmd.Dir = dir
	stdout, err := proc.Output(cmd)
	if err != nil {
		t.Fatal(err)
	}
	return stdout
}

func textOf(t testing.TB, path ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

// putText writes a file and its folders. The file is executable, for the sake of those that are programs.
func putText(t testing.TB, path, content string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		t.Fatal(err)
	}
	// A process that another test forks meanwhile would hold a program open for writing.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	if err := os.WriteFile(path, []byte(content), 0o700); err != nil {
		t.Fatal(err)
	}
}
