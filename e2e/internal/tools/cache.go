// Package tools finds system tools, and fetches or builds everything else that
// the tests run. Downloads go through each ecosystem's own client, so they obey
// the machine's mirror settings.
package tools

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"kproxy/e2e/internal/proc"
)

// cacheVariable overrides where downloads are kept.
const cacheVariable = "KPROXY_TEST_CACHE"

// downloading keeps parallel tests from fetching the same thing twice.
var downloading sync.Mutex

// cached is cache for a test, which fill may end.
func cached(t testing.TB, kind string, packages []string, fill func(dir string)) string {
	t.Helper()
	dir, err := cache(kind, packages, func(dir, _ string) error {
		fill(dir)
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

// cache returns the folder for a list of packages, having fill make it the
// first time. A folder gets its final name only once it is complete, so an
// interrupted download is never taken for a finished one.
func cache(kind string, packages []string, fill func(dir, final string) error) (string, error) {
	downloading.Lock()
	defer downloading.Unlock()

	root, err := cacheRoot()
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256([]byte(strings.Join(packages, "\n")))
	dir := filepath.Join(root, fmt.Sprintf("%s-%x", kind, sum[:6]))
	if exists(dir) {
		return dir, nil
	}
	partial, err := os.MkdirTemp(root, "partial-") // A rename cannot cross file systems.
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(partial)
	if err := fill(partial, dir); err != nil {
		return "", err
	}
	// Another test process may have finished first.
	if err := os.Rename(partial, dir); err != nil && !exists(dir) {
		return "", err
	}
	fmt.Fprintf(os.Stderr, "fetched %s into %s\n", cmp.Or(strings.Join(packages, " "), kind), dir)
	return dir, nil
}

func cacheRoot() (string, error) {
	root := os.Getenv(cacheVariable)
	if root == "" {
		user, err := os.UserCacheDir()
		if err != nil {
			return "", fmt.Errorf("%w: set %s", err, cacheVariable)
		}
		root = filepath.Join(user, "kproxy-test")
	}
	if !filepath.IsAbs(root) {
		return "", fmt.Errorf("%s=%s is not an absolute path", cacheVariable, root)
	}
	return root, os.MkdirAll(root, 0o750)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func run(t testing.TB, cmd *exec.Cmd) {
	t.Helper()
	if err := execute(cmd); err != nil {
		t.Fatal(err)
	}
}

func execute(cmd *exec.Cmd) error {
	_, err := proc.Output(cmd)
	return err
}
