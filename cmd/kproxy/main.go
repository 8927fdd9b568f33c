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
	case "demo":
		return demoCommand(args)
	case "version", "--version", "-version":
		return versionCommand(args)
	case "help", "--help", "-help", "-h":
		fmt.Print(usage)
		return nil
	default:
		return usagef("kproxy: %q is not a command; the commands are run, check, demo and version, and flags come after them", command)
	}
}

// parseFlags returns flag.ErrHelp once it has printed the command's help.
func parseFlags(set *flag.FlagSet, summary string, args []string) error {
	set.SetOutput(io.Discard)
	err := set.Parse(args)
	if errors.Is(err, flag.ErrHelp) {
		printHelp(set, summary)
		return err
	}
	if err == nil && set.NArg() > 0 {
		err = fmt.Errorf("unexpected argument %q", set.Arg(0))
		if set.Lookup("config") != nil {
			err = fmt.Errorf("%w; a file goes after --config", err)
		}
	}
	if err != nil {
		// The flag package writes one dash where our help has two.
		cause := strings.NewReplacer(": -", ": --", "flag -", "flag --").Replace(err.Error())
		return usagef("kproxy %[1]s: %[2]s (see kproxy %[1]s --help)", set.Name(), cause)
	}
	return nil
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
