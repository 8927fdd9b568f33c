package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"kproxy/codec"
	"kproxy/internal/batchtest"
)

func TestRecommendedRulesPassCheck(t *testing.T) {
	var oneByOne []byte
	for _, r := range batchtest.Text(0, 200) {
		oneByOne = append(oneByOne, batchtest.V2(codec.None, []batchtest.Record{r})...)
	}
	args, dir := []string{"analyze"}, t.TempDir()
	segments := map[string][]byte{
		"small-0":  oneByOne,
		"large-0":  batchtest.V2(codec.None, batchtest.Text(0, 500)),
		"legacy-0": batchtest.Legacy(1, codec.None, batchtest.Text(0, 20)),
		"true-0":   oneByOne, // not a string to YAML, unless quoted
		"copied":   oneByOne,
		"vacant-0": nil,
	}
	for i := range 12 { // enough for their list to wrap
		segments[fmt.Sprintf("one-of-many-%d-0", i)] = oneByOne
	}
	for folder, segment := range segments {
		path := filepath.Join(dir, folder, "00000000000000000000.log")
		if err := os.Mkdir(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, segment, 0o600); err != nil {
			t.Fatal(err)
		}
		args = append(args, path)
	}
	report := quietOutput(t, "", args...)
	_, rules, _ := strings.Cut(report, "\nrules:\n")
	for _, want := range []string{`"small"`, `["large"], produce:`, `"legacy"`, "format: v2", `"true"`, `"TOPIC"`, "merge: all", "max_wait: 100ms", "merge: non_idempotent, max_wait: 20ms"} {
		expectOutput(t, "the rules", rules, want)
	}
	checked := quietOutput(t, "upstream: {bootstrap: broker.invalid:9092}\nrules:\n"+rules, "check", "--config", "k.yaml")
	expectOutput(t, "check", checked, "k.yaml: ok")
	for i := range 12 {
		expectOutput(t, "check", checked, fmt.Sprint("one-of-many-", i))
	}
	expectOutput(t, "the details", quietOutput(t, "", append(args, "--details")...), "Batch by batch")
}

// quietOutput runs a command that must succeed, with no progress and no
// warning but the one that any stored zstd gets.
func quietOutput(t *testing.T, config string, args ...string) string {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd := command(t, config, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		t.Fatalf("%s: %v\n%s%s", args[0], err, &stdout, &stderr)
	}
	for line := range strings.Lines(stderr.String()) {
		expectOutput(t, "stderr", line, "stores zstd")
	}
	return stdout.String()
}
