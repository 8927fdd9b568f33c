package main

import (
	"strings"
	"testing"
)

// The examples are parsed and validated, but never run.
func TestExamplesAreValid(t *testing.T) {
	t.Chdir(t.TempDir())
	writeFile(t, "kproxy.yaml", "upstream: {bootstrap: broker.invalid:9092}\n")
	for _, c := range subcommands() {
		if len(c.examples) == 0 {
			t.Errorf("%s has no example", c.name)
		}
		for _, e := range c.examples {
			line, _, _ := strings.Cut(e.args, " > ")
			args := strings.Fields(line)
			if _, err := parseCommandLine(args); err != nil || args[0] != c.name {
				t.Errorf("kproxy %s is no example of %s: %v", e.args, c.name, err)
			}
			expectOutput(t, c.name+"'s help", c.help(), "\n  kproxy "+e.args+"\n")
		}
	}
}
