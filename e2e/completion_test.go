//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/tools"
)

// typeAndTab is a zsh script. It starts the shell $1 on a terminal, has it read
// the commands $2, types the line $3 and a tab, and runs the completed line as
// the arguments of echo.
const typeAndTab = `
zmodload zsh/zpty
zpty shell "$1"
zpty -w shell "$2; echo rea''dy"
zpty -r shell output '*ready*'
zpty -w shell "$3"$'\t\1'"echo >result "
zpty -w shell "echo fini''shed"
zpty -r shell output '*finished*'
zpty -d shell
cat result
`

func TestCompletionInRealShells(t *testing.T) {
	t.Parallel()
	for shell, run := range map[string]struct{ start, load string }{
		"bash": {"bash --norc", "source <(kproxy completion bash)"},
		"zsh":  {"zsh -f", "bindkey -e; kproxy completion zsh >_kproxy; fpath=($PWD); fpath+=($(zsh -fc 'echo $fpath')); autoload compinit; compinit -uD"},
		"fish": {"fish --no-config", "fish_default_key_bindings; kproxy completion fish | source"},
	} {
		t.Run(shell, func(t *testing.T) {
			t.Parallel()
			tools.Require(t, "zsh", "timeout", shell)
			for typed, want := range map[string]string{
				"kproxy ana": "kproxy analyze",
				"kproxy run --upstream kafka:9092 --produce-c": "kproxy run --upstream kafka:9092 --produce-codec",
				"kproxy run --produce-merge non_":              "kproxy run --produce-merge non_idempotent",
				"kproxy run --fetch-codec z":                   "kproxy run --fetch-codec zstd",
				"kproxy run --fetch-merge=s":                   "kproxy run --fetch-merge=same_producer",
				"kproxy check --config set":                    "kproxy check --config settings.yaml",
				"kproxy check --config=set":                    "kproxy check --config=settings.yaml",
				"kproxy analyze --json set":                    "kproxy analyze --json settings.yaml",
				"kproxy run --upstream set":                    "kproxy run --upstream set",
			} {
				dir := t.TempDir()
				putText(t, filepath.Join(dir, "settings.yaml"), "")
				got := stdoutOf(t, dir, "env", "-i", "HOME="+dir, "TERM=xterm", "PATH="+filepath.Dir(kproxy.Binary(t))+":"+os.Getenv("PATH"),
					"timeout", "60", "zsh", "-fc", typeAndTab, "zsh", run.start, run.load, typed)
				wantEqual(t, typed, got, want+"\n")
			}
		})
	}
}
