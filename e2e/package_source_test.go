//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"kproxy/e2e/internal/suite"
	"kproxy/e2e/internal/tools"
)

// cloneHead clones the last commit through a URL, so that nothing uncommitted comes along.
func cloneHead(t *testing.T) string {
	t.Helper()
	tools.Require(t, "git")
	checkout, err := filepath.Abs("..")
	if err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(filepath.Join(checkout, ".git")); err != nil {
		suite.Missing(t, "a git checkout")
	}
	dir := t.TempDir()
	stdoutOf(t, dir, "git", "clone", "--quiet", "--depth=1", "--no-tags", "file://"+checkout, ".")
	return dir
}

func TestPackageInstallsFromAClone(t *testing.T) {
	t.Parallel()
	clone, bin := cloneHead(t), t.TempDir()
	// Without cgo, the build shares Go's cache with the rig's own.
	stdoutOf(t, clone, "env", "CGO_ENABLED=0", "GOBIN="+bin, "go", "install", "./cmd/kproxy")
	if err := os.RemoveAll(clone); err != nil {
		t.Fatal(err)
	}
	wantWorkingBinary(t, filepath.Join(bin, "kproxy"), "")
}

func TestPackageVersionComesFromGit(t *testing.T) {
	t.Parallel()
	tools.Require(t, "git")
	dir := t.TempDir()
	script := filepath.Join(dir, "deploy/package/version.sh")
	putText(t, script, textOf(t, "../deploy/package/version.sh"))
	const commit = "git -c user.name=test -c user.email=test@example.invalid commit --allow-empty -m test"
	for _, step := range []struct{ command, version string }{
		{"true", `0\.0\.0\+unknown`},
		{"git init && git add . && " + commit, `0\.0\.0\+git\d{14}\.[0-9a-f]+`},
		{"git tag v1.2.3", `1\.2\.3`},
		{commit, `1\.2\.3\+git\d{14}\.[0-9a-f]+`},
		{"git tag v1.3.0 && echo >>deploy/package/version.sh", `1\.3\.0\+git\d{14}\.[0-9a-f]+\.dirty`},
	} {
		stdoutOf(t, dir, "env", "GIT_CONFIG_GLOBAL=/dev/null", "sh", "-c", step.command)
		if got := stdoutOf(t, dir, script); !regexp.MustCompile(`^` + step.version + `\n$`).MatchString(got) {
			t.Fatalf("after %s: got %q, want %s", step.command, got, step.version)
		}
	}
}
