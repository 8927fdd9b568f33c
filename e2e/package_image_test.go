//go:build e2e

package e2e

import (
	"debug/elf"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// This needs no Docker engine: it runs the Dockerfile's build command on the
// files that .dockerignore lets through, and follows the binary to the entry point.
func TestPackageDockerfileBuildsFromItsContext(t *testing.T) {
	t.Parallel()
	dockerfile := textOf(t, "../Dockerfile")
	instruction := func(pattern string) string {
		t.Helper()
		match := regexp.MustCompile(`(?m)^` + pattern + `$`).FindStringSubmatch(dockerfile)
		if match == nil {
			t.Fatalf("no instruction matches %s", pattern)
		}
		return match[len(match)-1]
	}
	instruction(`COPY \. \.`)
	workdir := buildContext(t)
	stdoutOf(t, workdir, "env", instruction(`ARG (VERSION)`)+"=1.2.3", instruction(`ARG (TARGETARCH)`)+"="+runtime.GOARCH,
		"sh", "-c", instruction(`RUN (.* go build .*)`))

	built := instruction(`COPY --from=build ` + instruction(`WORKDIR (\S+)`) + `/(\S+) ` + instruction(`ENTRYPOINT \["(\S+)"\]`))
	binary := filepath.Join(workdir, built)
	wantWorkingBinary(t, binary, "1.2.3 ")
	file, err := elf.Open(binary)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	wantEqual(t, "needs a loader, which the image lacks",
		slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }), false)
	wantEqual(t, "user", instruction(`USER (.*)`), "65532:65532")
}

// buildContext copies what .dockerignore lets through. The last pattern that matches decides.
func buildContext(t *testing.T) string {
	t.Helper()
	patterns := regexp.MustCompile(`(?m)^[^#\n].*$`).FindAllString(textOf(t, "../.dockerignore"), -1)
	dir := t.TempDir()
	err := fs.WalkDir(os.DirFS(".."), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		ignored := false
		for _, line := range patterns {
			pattern, exception := strings.CutPrefix(line, "!")
			subject := name
			if rest, anywhere := strings.CutPrefix(pattern, "**/"); anywhere {
				pattern, subject = rest, entry.Name()
			}
			if matched, _ := path.Match(pattern, subject); matched {
				ignored = !exception
			}
		}
		switch {
		case ignored && entry.IsDir():
			return fs.SkipDir
		case !ignored && !entry.IsDir():
			putText(t, filepath.Join(dir, name), textOf(t, "..", name))
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return dir
}
