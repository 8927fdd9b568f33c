package main

import (
	"flag"
	"fmt"
	"strings"
	"testing"
)

// offered gives the candidates for the last word of line, without their meanings.
func offered(t *testing.T, line string) (words []string) {
	t.Helper()
	var answer strings.Builder
	must(t, printCompletion(&answer, strings.Split(line, " ")))
	for line := range strings.Lines(answer.String()) {
		word, _, _ := strings.Cut(strings.TrimSpace(line), "\t")
		words = append(words, word)
	}
	return words
}

func TestComplete(t *testing.T) {
	for line, want := range map[string]string{
		"c":                     "check completion",
		"help d":                "demo",
		"start ":                "",
		"check ":                "--config --help",
		"check --config ":       ":files",
		"run --upstream ":       "",
		"run -fetch-codec s":    "snappy",
		"run --produce-merge ":  "none non_idempotent",
		"run --admin x --f":     "--fetch-codec --fetch-merge",
		"analyse --all-topics ": ":files",
		"analyze 0.log --j":     "--json",
		"completion ":           "bash zsh fish",
	} {
		if got := strings.Join(offered(t, line), " "); got != want {
			t.Errorf("%q: got %q, want %q", line, got, want)
		}
	}
}

// The parser names its choices when it refuses a value.
func TestCompleteOffersTheValuesThatRunTakes(t *testing.T) {
	set, _ := runCommand().flags()
	compared := 0
	set.VisitAll(func(f *flag.Flag) {
		args := []string{"run", "--upstream", "broker.invalid:9092", "--" + f.Name, "?"}
		_, err := parseCommandLine(args)
		if _, want, ok := strings.Cut(fmt.Sprint(err), "is not one of "); ok {
			compared++
			if got := strings.Join(offered(t, "run --"+f.Name+" "), ", "); got != want {
				t.Errorf("--%s: got %q, want %q", f.Name, got, want)
			}
		}
	})
	if compared == 0 {
		t.Error("no flag named its choices")
	}
}
