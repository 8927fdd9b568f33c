// Package tools finds system tools, and fetches or builds everything else that
// the tests run. Downloads go through each ecosystem's own client, so they obey
// the machine's mirror settings.
package tools

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"kproxy/e2e/internal/proc"
	"kproxy/e2e/internal/suite"
)

// cacheVariable overrides where downloads are kept.
const cacheVariable = "KPROXY_TEST_CACHE"

// downloading keeps parallel tests from fetching the same thing twice.
var downloading sync.Mutex

// Require skips the test unless all the tools are on PATH.
func Require(t testing.TB, tools ...string) {
	t.Helper()
	for _, tool := range tools {
		if _, err := exec.LookPath(tool); err != nil {
			suite.Missing(t, tool)
		}
	}
}

// cached returns the cache's folder for a list of packages, having fill make it
// the first time. A folder gets its name only once it is complete, so an
// interrupted download is never taken for a finished one.
func cached(t testing.TB, kind string, packages []string, fill func(dir string)) string {
	t.Helper()
	downloading.Lock()
	defer downloading.Unlock()

	root := cacheRoot(t)
	sum := sha256.Sum256([]byte(strings.Join(packages, "\n")))
	dir := filepath.Join(root, fmt.Sprintf("%s-%x", kind, sum[:6]))
	if exists(dir) {
		return dir
	}
	partial, err := os.MkdirTemp(root, "partial-") //nolint:usetesting // A rename cannot cross file systems.
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(partial)
	fill(partial)
	// Another test process may have finished first.
	if err := os.Rename(partial, dir); err != nil && !exists(dir) {
		t.Fatal(err)
	}
	fmt.Printf("fetched %s into %s\n", strings.Join(packages, " "), dir)
	return dir
}

func cacheRoot(t testing.TB) string {
	t.Helper()
	root := os.Getenv(cacheVariable)
	if root == "" {
		user, err := os.UserCacheDir()
		if err != nil {
			t.Fatalf("%v: set %s", err, cacheVariable)
		}
		root = filepath.Join(user, "kproxy-test")
	}
	if !filepath.IsAbs(root) {
		t.Fatalf("%s=%s is not an absolute path", cacheVariable, root)
	}
	if err := os.MkdirAll(root, 0o750); err != nil {
		t.Fatal(err)
	}
	return root
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func run(t testing.TB, cmd *exec.Cmd) {
	t.Helper()
	if _, err := proc.Output(cmd); err != nil {
		t.Fatal(err)
	}
}
