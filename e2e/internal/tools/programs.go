package tools

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"kproxy/e2e/internal/proc"
	"kproxy/e2e/internal/suite"
)

// A release is a version of some programs that can be installed without root.
type release struct {
	conda, version string
	// module and command, if set, are the Go source, for a machine without micromamba.
	module, command string
	// anyWillDo lets a copy on PATH serve. For the others, tests match this version's messages.
	anyWillDo bool
}

var (
	kubernetes = release{conda: "kubernetes-server", version: "1.34.3"}
	jdk        = release{conda: "openjdk", version: "17", anyWillDo: true}
	nodeJS     = release{conda: "nodejs", version: "20", anyWillDo: true}
)

// releases is by program.
var releases = map[string]release{
	"helm":           {conda: "kubernetes-helm", version: "4.2.0", module: "helm.sh/helm/v4", command: "./cmd/helm"},
	"kustomize":      {conda: "kustomize", version: "5.8.1", module: "sigs.k8s.io/kustomize/kustomize/v5", command: "."},
	"docker-compose": {conda: "docker-compose", version: "5.5.1", module: "github.com/docker/compose/v5", command: "./cmd"},
	"golangci-lint":  {conda: "golangci-lint", version: "2.12.2", module: "github.com/golangci/golangci-lint/v2", command: "./cmd/golangci-lint"},
	"etcd":           {conda: "etcd", version: "3.4.16"},
	"kube-apiserver": kubernetes,
	"kubectl":        kubernetes,
	"java":           jdk,
	"javac":          jdk,
	"mvn":            {conda: "maven", version: "3.9", anyWillDo: true},
	"node":           nodeJS,
	"npm":            nodeJS,
	python:           {conda: "python", version: "3.11"},
	"kcat":           {conda: "kafkacat", version: "1.7.1", anyWillDo: true},
	"prometheus":     {conda: "prometheus", version: "2.34", anyWillDo: true}, // which has no promtool
	"zsh":            {conda: "zsh", version: "5.9", anyWillDo: true},
	"fish":           {conda: "fish", version: "4", anyWillDo: true},
}

var errNoMicromamba = errors.New("only micromamba can fetch it")

// changingPath keeps parallel tests from undoing each other's additions to PATH.
var changingPath sync.Mutex

// Require makes sure that the tools are on PATH. It fetches those that it can,
// and skips the test if the machine lacks another.
func Require(t testing.TB, tools ...string) {
	t.Helper()
	for _, tool := range tools {
		switch r, listed := releases[tool]; {
		case (r.anyWillDo || !listed) && onPath(tool):
		case !listed:
			suite.Missing(t, tool)
		default:
			path, err := Fetch(tool)
			mustHave(t, tool, err)
			if err := putOnPath(path); err != nil {
				t.Fatal(err)
			}
		}
	}
}

// mustHave takes the outcome of fetching a tool.
func mustHave(t testing.TB, tool string, err error) {
	t.Helper()
	if errors.Is(err, errNoMicromamba) {
		suite.Missing(t, "micromamba, which fetches "+tool+",")
	} else if err != nil {
		t.Fatal(err)
	}
}

// putOnPath comes first only if it must, since the folder also has the program's dependencies.
func putOnPath(path string) error {
	changingPath.Lock()
	defer changingPath.Unlock()
	folders := []string{filepath.Dir(path), os.Getenv("PATH")}
	if found, err := exec.LookPath(filepath.Base(path)); found == path {
		return nil
	} else if err != nil {
		slices.Reverse(folders)
	}
	return os.Setenv("PATH", strings.Join(folders, string(os.PathListSeparator)))
}

// Fetch returns the path of a program in the cache, and installs it the first time.
func Fetch(program string) (string, error) {
	r, ok := releases[program]
	if !ok {
		return "", fmt.Errorf("no release of %s is listed", program)
	}
	spec := r.conda + "=" + r.version
	dir, err := cache(r.conda, []string{spec}, func(dir, final string) error {
		switch {
		case onPath("micromamba"): // A download takes seconds, and compiling takes minutes.
			// The folder is new because micromamba refuses one that exists.
			return execute(exec.Command("micromamba", "create", "--quiet", "--yes", "--prefix", filepath.Join(dir, "env"),
				"--relocate-prefix", filepath.Join(final, "env"), "--override-channels", "--channel", "conda-forge", spec))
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
