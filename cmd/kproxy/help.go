package main

import (
	"flag"
	"fmt"
	"strings"
)

// overview is the help of kproxy itself.
func overview() string {
	var b strings.Builder
	b.WriteString("kproxy is a Kafka proxy that recompresses batches and converts their format.\n\n" +
		"Usage: kproxy COMMAND [flags]\n\nCommands:\n")
	for _, c := range subcommands() {
		fmt.Fprintf(&b, "  %-12s%s\n", c.name, c.brief)
	}
	writeExamples(&b, []example{demoCommand().examples[0], runCommand().examples[0], checkCommand().examples[0]})
	b.WriteString("\n\"kproxy COMMAND --help\" gives a command's flags and more examples.\n")
	return b.String()
}

func (c subcommand) help() string {
	var b strings.Builder
	b.WriteString(c.summary + "\n")
	set, _ := c.flags()
	heading := "\nFlags:\n"
	set.VisitAll(func(f *flag.Flag) {
		placeholder, text := flag.UnquoteUsage(f)
		fmt.Fprintf(&b, "%s  %-24s%s\n", heading, "--"+f.Name+" "+placeholder, text)
		heading = ""
	})
	writeExamples(&b, c.examples)
	return b.String()
}

func writeExamples(b *strings.Builder, examples []example) {
	b.WriteString("\nExamples:")
	for _, e := range examples {
		fmt.Fprintf(b, "\n  # %s\n  kproxy %s\n", e.purpose, e.args)
	}
}
