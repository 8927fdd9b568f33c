package main

import (
	"flag"
	"fmt"
	"os"
	"strings"

	"kproxy/internal/config"
)

const checkSummary = `Usage: kproxy check --config FILE

Checks a configuration without opening any connection. The exit status is 0,
or 2 with FILE:LINE and the cause of each error.`

func checkCommand(args []string) error {
	set := flag.NewFlagSet("check", flag.ContinueOnError)
	file := set.String("config", "", "the YAML `FILE` to check")
	if err := parseFlags(set, checkSummary, args); err != nil {
		return err
	}
	if *file == "" {
		return usagef("kproxy check: give --config FILE")
	}
	cfg, err := config.Load(*file)
	if err != nil {
		return usageError{err}
	}
	for _, warning := range cfg.Warnings {
		fmt.Fprintln(os.Stderr, "warning:", warning)
	}
	for _, caution := range cfg.Cautions() {
		fmt.Fprintf(os.Stderr, "warning: %s: %s\n", *file, caution)
	}
	// Only a warning, since a file is often checked away from its secrets.
	if _, err := config.LoadCredentials(cfg.Proxy.Security); err != nil {
		for cause := range strings.SplitSeq(err.Error(), "\n") {
			fmt.Fprintf(os.Stderr, "warning: %s: kproxy would not start here: %s\n", *file, cause)
		}
	}
	fmt.Printf("%s: ok\n%s", *file, cfg.Summary())
	return nil
}
