// Command kproxy is a Kafka proxy that recompresses record batches, converts
// their format, and measures both.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
)

const usage = `kproxy is a Kafka proxy that recompresses batches and converts their format.

Usage:
  kproxy run --upstream ADDR [flags]   relay clients to a cluster
  kproxy run --config FILE             the same, with every setting at hand
  kproxy check --config FILE           check a file without starting anything
  kproxy analyze --upstream ADDR ...   tell what codecs and merging would save
  kproxy analyze FILE.log ...          the same, from a broker's segment files
  kproxy demo [--duration D]           show kproxy at work on an embedded cluster
  kproxy version                       print the version

Example:
  kproxy run --upstream 127.0.0.1:9092 --produce-codec zstd
  Clients then bootstrap from 127.0.0.1:9192, and their batches are stored as zstd.

"kproxy COMMAND --help" lists a command's flags.
`

// A usageError is a mistake in the command line or the configuration. It is
// printed as it is, and the exit status is 2.
type usageError struct{ error }

func usagef(format string, args ...any) error {
	return usageError{fmt.Errorf(format, args...)}
}

func main() {
	err := dispatch(os.Args[1:])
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

func dispatch(args []string) error {
	if len(args) == 0 {
		return usagef("%s", strings.TrimSpace(usage))
	}
	switch command, args := args[0], args[1:]; command {
	case "run":
		return runCommand(args)
	case "check":
		return checkCommand(args)
	case "analyze", "analyse":
		return analyzeCommand(args)
	case "demo":
		return demoCommand(args)
	case "version", "--version", "-version":
		return versionCommand(args)
	case "help", "--help", "-help", "-h":
		fmt.Print(usage)
		return nil
	default:
		return usagef("kproxy: %q is not a command; the commands are run, check, analyze, demo and version, and flags come after them", command)
	}
}

// parseFlags is parseArguments for a command that takes only flags.
func parseFlags(set *flag.FlagSet, summary string, args []string) error {
	others, err := parseArguments(set, summary, args)
	if err != nil || len(others) == 0 {
		return err
	}
	cause := fmt.Sprintf("unexpected argument %q", others[0])
	if set.Lookup("config") != nil {
		cause += "; a file goes after --config"
	}
	return misuse(set, cause)
}

// parseArguments returns the arguments that are not flags, which may come in
// any order up to a "--". It returns flag.ErrHelp once it has printed the help.
func parseArguments(set *flag.FlagSet, summary string, args []string) (others []string, _ error) {
	set.SetOutput(io.Discard)
	for {
		switch err := set.Parse(args); {
		case errors.Is(err, flag.ErrHelp):
			printHelp(set, summary)
			return nil, err
		case err != nil:
			// The flag package writes one dash where our help has two.
			return nil, misuse(set, strings.NewReplacer(": -", ": --", "flag -", "flag --").Replace(err.Error()))
		}
		rest := set.Args()
		if parsed := len(args) - len(rest); len(rest) == 0 || parsed > 0 && args[parsed-1] == "--" {
			return append(others, rest...), nil
		}
		others, args = append(others, rest[0]), rest[1:]
	}
}

func misuse(set *flag.FlagSet, cause string) error {
	return usagef("kproxy %[1]s: %[2]s (see kproxy %[1]s --help)", set.Name(), cause)
}

func printHelp(set *flag.FlagSet, summary string) {
	fmt.Println(summary)
	heading := "\nFlags:\n"
	set.VisitAll(func(f *flag.Flag) {
		placeholder, text := flag.UnquoteUsage(f)
		fmt.Printf("%s  %-24s%s\n", heading, "--"+f.Name+" "+placeholder, text)
		heading = ""
	})
}
