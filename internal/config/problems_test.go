package config

import (
	"os"
	"strings"
	"testing"
)

// TestProblems runs the cases in testdata/problems.txt, whose head gives the layout.
func TestProblems(t *testing.T) {
	t.Setenv("BROKER", "kafka")
	t.Setenv("EMPTY", "")
	data, err := os.ReadFile("testdata/problems.txt")
	if err != nil {
		t.Fatal(err)
	}
	invisible := strings.NewReplacer("<tab>", "\t", "<nul>", "\x00", "<e9>", "\xe9", "<minimal>\n", minimal)
	for _, section := range strings.Split(string(data), "\n== ")[1:] {
		name, body, _ := strings.Cut(section, "\n")
		var file, want strings.Builder
		for line := range strings.Lines(body) {
			if message, ok := strings.CutPrefix(line, "> "); ok {
				want.WriteString(strings.TrimSpace(message) + "\n")
			} else {
				file.WriteString(line)
			}
		}
		t.Run(name, func(t *testing.T) {
			expectEqual(t, problems(invisible.Replace(file.String())), want.String())
		})
	}
}

func problems(text string) string {
	c, err := Parse("k.yaml", []byte(text))
	if err != nil {
		return err.Error() + "\n"
	}
	var b strings.Builder
	for _, warning := range c.Warnings {
		b.WriteString("warning: " + warning.String() + "\n")
	}
	return b.String()
}
