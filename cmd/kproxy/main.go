// Command kproxy is a Kafka proxy that recompresses record batches, converts
// their format, and measures both.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
)

// A usageError is a mistake in the command line or the configuration. It is
// printed as it is, and the exit status is 2.
type usageError struct{ error }

func usagef(format string, args ...any) error {
	return usageError{fmt.Errorf(format, args...)}
}

func main() {
	act, err := parseCommandLine(os.Args[1:])
	if err == nil {
		err = act()
	}
	if err == nil || errors.Is(err, flag.ErrHelp) {
		return
	}
	if _, ok := errors.AsType[usageError](err); ok {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(2)
	}
	if !errors.Is(err, errLogged) {
		fmt.Fprintln(os.Stderr, "kproxy:", err)
	}
	os.Exit(1)
}

// parseCommandLine returns flag.ErrHelp once it has printed a help text.
func parseCommandLine(args []string) (action, error) {
	if len(args) == 0 {
		return nil, usagef("%s", strings.TrimSpace(overview()))
	}
	name, args := args[0], args[1:]
	switch name {
	case completeRequest:
		return func() error { return printCompletion(os.Stdout, args) }, nil
	case "help", "--help", "-help", "-h":
		if len(args) == 0 {
			fmt.Print(overview())
			return nil, flag.ErrHelp
		}
		name, args = args[0], []string{"--help"}
	}
	c, ok := findSubcommand(name)
	if !ok {
		var names []string
		for _, c := range subcommands() {
			names = append(names, c.name)
		}
		return nil, usagef("kproxy: %q is not a command; the commands are %s, and flags come after them", name, strings.Join(names, ", "))
	}
	return c.parse(args)
}
