package main

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// asKproxy makes the test binary act as the command, so that tests see real
// signals and exit statuses.
const asKproxy = "KPROXY_TEST_RUN_MAIN"

func TestMain(m *testing.M) {
	if os.Getenv(asKproxy) != "" {
		version = "1.2.3"
		main()
		return
	}
	m.Run()
}

// command prepares kproxy to run in a folder whose k.yaml holds config.
func command(t *testing.T, config string, args ...string) *exec.Cmd {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, self, args...)
	cmd.Dir = t.TempDir()
	cmd.Env = append(os.Environ(), asKproxy+"=1", "GORACE=atexit_sleep_ms=0")
	writeFile(t, filepath.Join(cmd.Dir, "k.yaml"), config)
	return cmd
}

func writeFile(t *testing.T, path, content string) {
	t.Helper()
	must(t, os.WriteFile(path, []byte(content), 0o600))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func exitStatus(t *testing.T, err error) int {
	t.Helper()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	}
	if err != nil {
		t.Fatal(err)
	}
	return 0
}

func TestCommands(t *testing.T) {
	const valid = "upstream: {bootstrap: broker.invalid:9092}\n"
	const noCertificate = valid + "listen: {tls: {enabled: true, cert_file: absent.pem, key_file: absent.key}}"
	for _, tc := range []struct {
		args, config   string
		status         int
		stdout, stderr string
	}{
		{args: "", status: 2, stderr: "Usage:"},
		{args: "--help", stdout: "kproxy check --config kproxy.yaml"},
		{args: "help demo", stdout: "kproxy demo --duration 30s"},
		{args: "completion zsh", stdout: "#compdef kproxy"},
		{args: "completion", status: 2, stderr: "give one shell"},
		{args: "completion csh", status: 2, stderr: `"csh" is not bash, zsh or fish`},
		{args: "run --help", stdout: "--produce-codec CODEC"},
		{args: "version", stdout: "kproxy 1.2.3 (go"},
		{args: "start", status: 2, stderr: `"start" is not a command`},
		{args: "run", status: 2, stderr: "give --upstream ADDR or --config FILE"},
		{args: "run --upstrem x", status: 2, stderr: "not defined: --upstrem (see kproxy run --help)"},
		{args: "run --upstream kafka", status: 2, stderr: `--upstream: "kafka" has no port`},
		{args: "run --config k.yaml --fetch-codec gzip", status: 2, stderr: "--config does not mix with --fetch-codec"},
		{args: "run --config k.yaml", config: valid + "log: {level: loud}", status: 2, stderr: `k.yaml:2: log.level: "loud"`},
		{args: "check", status: 2, stderr: "give --config FILE"},
		{args: "check k.yaml", status: 2, stderr: "a file goes after --config"},
		{args: "check --config absent.yaml", status: 2, stderr: "absent.yaml: no such file"},
		{args: "check --config k.yaml", config: valid, stdout: "limit 256.0MiB; give the container"},
		{args: "check --config k.yaml", config: valid + "rules:\n- produce: {codec: zstd}", stdout: "k.yaml: ok", stderr: "warning: k.yaml: rule 1 stores zstd, which outlives kproxy"},
		{args: "check --config k.yaml", config: valid + "limts: {}", status: 2, stderr: `k.yaml:2: unknown key "limts"`},
		{args: "check --config k.yaml", config: valid + "rules:\n- fetch:\n- fetch:", stdout: "k.yaml: ok", stderr: "warning: k.yaml:4: "},
		{args: "check --config k.yaml", config: noCertificate, stdout: "k.yaml: ok", stderr: "warning: k.yaml: kproxy would not start here: open absent.pem"},
		{args: "run --config k.yaml", config: noCertificate, status: 1, stderr: "open absent.pem: no such file"},
		{args: "explain --address localhost", status: 2, stderr: "expected an IP address"},
		{args: "explain --config k.yaml --topic a", status: 2, stderr: "give --config, --topic and --client-id"},
		{args: "explain --config k.yaml --topic a --client-id=", config: valid + "rules: [{fetch: {codec: lz4}}]", stdout: "fetch: rule 1 applies: fetch as lz4"},
		{args: "explain --config k.yaml --topic a --client-id b", config: valid + "rules: [{percent: 5, fetch: {codec: lz4}}]", status: 2, stderr: "give --address IP"},
		{args: "explain --config k.yaml --topic a --client-id b --address b:1", status: 2, stderr: "--address"},
		{args: "analyze --help", stdout: "--sample-mib N"},
		{args: "analyze", status: 2, stderr: "give --upstream ADDR, --config FILE, or segment files"},
		{args: "analyze --config k.yaml", status: 2, stderr: "give --topic T or --all-topics"},
		{args: "analyze --config k.yaml --upstream b:1 --all-topics", status: 2, stderr: "--config does not mix with --upstream"},
		{args: "analyze --config k.yaml --topic a --all-topics", status: 2, stderr: "--all-topics does not mix with --topic"},
		{args: "analyze --config k.yaml --topic a b", status: 2, stderr: "each topic needs its own --topic"},
		{args: "analyze --config k.yaml --all-topics", config: valid + "limts: {}", status: 2, stderr: `k.yaml:2: unknown key "limts"`},
		{args: "analyze --upstream kafka --all-topics", status: 2, stderr: `--upstream: "kafka" has no port`},
		{args: "analyze 0.log --sample-mib 0", status: 2, stderr: "--sample-mib: want a whole number from 1 to 256"},
		{args: "analyze k.yaml --json", config: valid, status: 1, stdout: `"error": "this is text, not a segment`, stderr: "1 of 1 topics or files"},
		{args: "analyze -- a --json", status: 1, stdout: "--json: not analysed: no such file", stderr: "2 of 2"},
		{args: "demo --duration 5", status: 2, stderr: `--duration: "5" is not a duration`},
		{args: "demo --duration 1ms", stdout: "records came back equal"},
	} {
		t.Run(tc.args, func(t *testing.T) {
			var stdout, stderr strings.Builder
			cmd := command(t, tc.config, strings.Fields(tc.args)...)
			cmd.Stdout, cmd.Stderr = &stdout, &stderr
			if status := exitStatus(t, cmd.Run()); status != tc.status {
				t.Errorf("exit status %d, want %d", status, tc.status)
			}
			expectOutput(t, "stdout", stdout.String(), tc.stdout)
			expectOutput(t, "stderr", stderr.String(), tc.stderr)
		})
	}
}

// expectOutput wants silence if want is empty.
func expectOutput(t *testing.T, name, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) || want == "" && got != "" {
		t.Errorf("%s is %q, want %q", name, got, want)
	}
}
