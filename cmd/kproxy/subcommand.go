package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"
)

// A subcommand is described once, for the parser, the help and the completion.
type subcommand struct {
	name    string
	aliases []string
	// brief is its line in the list of commands, and summary opens its own help.
	brief, summary string
	examples       []example
	// operands is what it takes besides flags; nil is nothing.
	operands *completion
	// define declares its flags in set.
	define func(set *flag.FlagSet) validator
}

// An example is a command line, after "kproxy", and what it is for.
type example struct{ purpose, args string }

// A validator checks the parsed flags and the operands, and starts nothing.
type validator func(operands []string) (action, error)

// An action does what a valid command line asks for.
type action func() error

func subcommands() []subcommand {
	return []subcommand{runCommand(), checkCommand(), explainCommand(), analyzeCommand(), demoCommand(), completionCommand(), versionCommand()}
}

func findSubcommand(name string) (subcommand, bool) {
	for _, c := range subcommands() {
		if c.name == name || slices.Contains(c.aliases, name) {
			return c, true
		}
	}
	return subcommand{}, false
}

func (c subcommand) flags() (*flag.FlagSet, validator) {
	set := flag.NewFlagSet(c.name, flag.ContinueOnError)
	set.SetOutput(io.Discard)
	return set, c.define(set)
}

// parse returns flag.ErrHelp once it has printed the help.
func (c subcommand) parse(args []string) (action, error) {
	set, validate := c.flags()
	operands, err := parseArguments(set, args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Print(c.help())
		return nil, err
	case err != nil:
		// The flag package writes one dash where our help has two.
		return nil, misuse(set, strings.NewReplacer(": -", ": --", "flag -", "flag --").Replace(err.Error()))
	case c.operands == nil && len(operands) > 0:
		cause := fmt.Sprintf("unexpected argument %q", operands[0])
		if set.Lookup("config") != nil {
			cause += "; a file goes after --config"
		}
		return nil, misuse(set, cause)
	}
	return validate(operands)
}

// parseArguments returns the arguments that are not flags, which may come in
// any order up to a "--".
func parseArguments(set *flag.FlagSet, args []string) (operands []string, _ error) {
	for {
		if err := set.Parse(args); err != nil {
			return nil, err
		}
		rest := set.Args()
		if parsed := len(args) - len(rest); len(rest) == 0 || parsed > 0 && args[parsed-1] == "--" {
			return append(operands, rest...), nil
		}
		operands, args = append(operands, rest[0]), rest[1:]
	}
}

func misuse(set *flag.FlagSet, cause string) error {
	return usagef("kproxy %[1]s: %[2]s (see kproxy %[1]s --help)", set.Name(), cause)
}
