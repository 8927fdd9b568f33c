package tools

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"kproxy/e2e/internal/suite"
)

// python is the last release on which the old clients under test install and run.
const python = "python3.11"

// jvmFlags trade peak speed for a quick start on few cores.
var jvmFlags = []string{"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xms128m", "-Xmx512m"}

// Java returns a command that runs java with Maven artifacts, each
// "group:artifact:version", and their dependencies on its class path.
func Java(t testing.TB, artifacts []string, args ...string) *exec.Cmd {
	t.Helper()
	Require(t, "java", "mvn")
	dir := cached(t, "maven", artifacts, func(dir string) {
		pomPath := filepath.Join(dir, "pom.xml")
		if err := os.WriteFile(pomPath, []byte(pom(artifacts)), 0o600); err != nil {
			t.Fatal(err)
		}
		run(t, exec.Command("mvn", "--batch-mode", "--quiet", "--strict-checksums", "--file", pomPath,
			"org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies",
			"-DincludeScope=runtime", "-DoutputDirectory="+dir))
	})
	options := []string{
		"-cp", filepath.Join(dir, "*"),
		"-Djava.io.tmpdir=" + t.TempDir(), // Codecs unpack libraries there, which a killed JVM leaves behind.
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
	}
	return exec.Command("java", slices.Concat(jvmFlags, options, args)...)
}

// serverFlags are those of kafka-server-start.sh.
var serverFlags = []string{
	"-Xms1G", "-Xmx1G", "-server", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35",
	"-XX:+ExplicitGCInvokesConcurrent", "-XX:MaxInlineLevel=15",
	"-XX:-UsePerfData", // A killed JVM would leave its file behind.
}

// AtFullSpeed gives a command from Java the full JIT, and Kafka's usual collector and heap.
func AtFullSpeed(java *exec.Cmd) {
	java.Args = slices.Replace(java.Args, 1, 1+len(jvmFlags), serverFlags...)
}

func pom(artifacts []string) string {
	var dependencies strings.Builder
	for _, artifact := range artifacts {
		part := strings.Split(artifact, ":")
		fmt.Fprintf(&dependencies, "<dependency><groupId>%s</groupId><artifactId>%s</artifactId><version>%s</version></dependency>\n",
			part[0], part[1], part[2])
	}
	return `<project><modelVersion>4.0.0</modelVersion>
<groupId>kproxy</groupId><artifactId>e2e</artifactId><version>0</version>
<dependencies>` + dependencies.String() + "</dependencies></project>\n"
}

// Python returns a command that runs a script with pip requirements installed.
func Python(t testing.TB, requirements []string, args ...string) *exec.Cmd {
	t.Helper()
	interpreter, err := FetchPython(requirements)
	mustHave(t, python, err)
	return exec.Command(interpreter, append([]string{"-B"}, args...)...)
}

// FetchPython returns the path of an interpreter that has pip requirements installed.
func FetchPython(requirements []string) (string, error) {
	base := python
	// Debian ships venv's pip apart, and a version manager's shim may lead nowhere.
	if exec.Command(base, "-c", "import ensurepip").Run() != nil {
		fetched, err := Fetch(python)
		if err != nil {
			return "", err
		}
		base = fetched
	}
	dir, err := cache(python, requirements, func(dir, _ string) error {
		if err := execute(exec.Command(base, "-m", "venv", dir)); err != nil || len(requirements) == 0 {
			return err
		}
		install := []string{"-m", "pip", "install", "--quiet", "--only-binary=:all:"}
		return execute(exec.Command(filepath.Join(dir, "bin", "python"), slices.Concat(install, requirements)...))
	})
	return filepath.Join(dir, "bin", "python"), err
}

// WheelLibrary returns the path of a C library that a wheel for another release
// of Python bundles. The pattern is relative to the wheel's root.
func WheelLibrary(t testing.TB, requirement, pythonRelease, pattern string) string {
	t.Helper()
	if runtime.GOOS != "linux" || runtime.GOARCH != "amd64" {
		suite.Missing(t, "Linux on amd64, for "+requirement+",")
	}
	pip := Python(t, nil, "-m", "pip", "install", "--quiet", "--only-binary=:all:", "--no-deps", "--no-compile",
		"--platform=manylinux1_x86_64", "--python-version="+pythonRelease, requirement)
	dir := cached(t, "wheel", []string{requirement, "for Python " + pythonRelease}, func(dir string) {
		pip.Args = append(pip.Args, "--target="+dir)
		run(t, pip)
	})
	found, err := fs.Glob(os.DirFS(dir), pattern)
	if len(found) != 1 {
		t.Fatalf("%s has %q for %s: %v", requirement, found, pattern, err)
	}
	return filepath.Join(dir, found[0])
}

// Node returns a command that runs a script with npm packages installed.
func Node(t testing.TB, packages []string, script string) *exec.Cmd {
	t.Helper()
	Require(t, "node", "npm")
	dir := cached(t, "npm", packages, func(dir string) {
		install := []string{"install", "--prefix", dir, "--ignore-scripts", "--no-audit", "--no-fund"}
		run(t, exec.Command("npm", slices.Concat(install, packages)...))
	})
	cmd := exec.Command("node", script)
	cmd.Env = append(os.Environ(), "NODE_PATH="+filepath.Join(dir, "node_modules"))
	return cmd
}

// GoBuild builds the program in dir, static as a release is, and returns its path.
func GoBuild(t testing.TB, dir string, flags ...string) string {
	t.Helper()
	binary := filepath.Join(t.TempDir(), filepath.Base(dir))
	cmd := exec.Command("go", slices.Concat([]string{"build", "-C", dir, "-o", binary}, flags, []string{"."})...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	run(t, cmd)
	return binary
}
