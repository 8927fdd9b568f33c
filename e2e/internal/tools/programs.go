package tools

import (
	"errors"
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

// A release is a version of some programs that can be installed without root.
type release struct {
	conda, version string
	// module and command are the Go source, for a machine without micromamba.
	// Kubernetes and etcd have none: they build only in their own repositories.
	module, command string
}

var kubernetes = release{conda: "kubernetes-server", version: "1.34.3"}

// releases is by program. A copy on PATH does not do, since tests match these versions' messages.
var releases = map[string]release{
	"helm":           {"kubernetes-helm", "4.2.0", "helm.sh/helm/v4", "./cmd/helm"},
	"kustomize":      {"kustomize", "5.8.1", "sigs.k8s.io/kustomize/kustomize/v5", "."},
	"docker-compose": {"docker-compose", "5.5.1", "github.com/docker/compose/v5", "./cmd"},
	"golangci-lint":  {"golangci-lint", "2.12.2", "github.com/golangci/golangci-lint/v2", "./cmd/golangci-lint"},
	"etcd":           {conda: "etcd", version: "3.4.16"},
	"kube-apiserver": kubernetes,
	"kubectl":        kubernetes,
}

var errNoMicromamba = errors.New("only micromamba can fetch it")

// changingPath keeps parallel tests from undoing each other's additions to PATH.
var changingPath sync.Mutex

// Require makes sure that the tools are on PATH. It fetches those that it can,
// and skips the test if the machine lacks another.
func Require(t testing.TB, tools ...string) {
	t.Helper()
	for _, tool := range tools {
		if _, ok := releases[tool]; !ok {
			if !onPath(tool) {
				suite.Missing(t, tool)
			}
			continue
		}
		if err := fetchOntoPath(tool); errors.Is(err, errNoMicromamba) {
			suite.Missing(t, "micromamba, which fetches "+tool+",")
		} else if err != nil {
			t.Fatal(err)
		}
	}
}

func fetchOntoPath(program string) error {
	path, err := Fetch(program)
	if err != nil {
		return err
	}
	changingPath.Lock()
	defer changingPath.Unlock()
	if found, _ := exec.LookPath(program); found == path {
		return nil
	}
	return os.Setenv("PATH", filepath.Dir(path)+string(os.PathListSeparator)+os.Getenv("PATH"))
}

// Fetch returns the path of a program in the cache, and installs it the first time.
func Fetch(program string) (string, error) {
	r, ok := releases[program]
	if !ok {
		return "", fmt.Errorf("no release of %s is listed", program)
	}
	spec := r.conda + "=" + r.version
	dir, err := cache(r.conda, []string{spec}, func(dir string) error {
		switch {
		case onPath("micromamba"): // A download takes seconds, and compiling takes minutes.
			// The folder is new because micromamba refuses one that exists.
			return execute(exec.Command("micromamba", "create", "--quiet", "--yes", "--prefix", filepath.Join(dir, "env"),
				"--override-channels", "--channel", "conda-forge", spec))
		case r.module != "":
			return r.compile(filepath.Join(dir, "env", "bin", program))
		default:
			return fmt.Errorf("%s: %w", program, errNoMicromamba)
		}
	})
	return filepath.Join(dir, "env", "bin", program), err
}

// compile builds inside the module, since go install refuses one whose go.mod has an exclude.
func (r release) compile(binary string) error {
	module := r.module + "@v" + r.version
	fmt.Fprintf(os.Stderr, "compiling %s, which takes minutes; micromamba would download it\n", module)
	if err := execute(exec.Command("go", "-C", os.TempDir(), "mod", "download", module)); err != nil {
		return err
	}
	modules, err := proc.Output(exec.Command("go", "env", "GOMODCACHE"))
	if err != nil {
		return err
	}
	build := exec.Command("go", "-C", filepath.Join(strings.TrimSpace(modules), module), "build", "-buildvcs=false", "-o", binary, r.command)
	build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off")
	return execute(build)
}

func onPath(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil
}
