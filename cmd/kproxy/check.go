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

func checkCommand() subcommand {
	return subcommand{
		name: "check", brief: "check a configuration without starting anything", summary: checkSummary,
		examples: []example{{"Find a file's mistakes, and see its rules as kproxy understood them.", "check --config kproxy.yaml"}},
		define: func(set *flag.FlagSet) validator {
			file := set.String("config", "", "the YAML `FILE` to check")
			return func([]string) (action, error) {
				if *file == "" {
					return nil, usagef("kproxy check: give --config FILE")
				}
				return func() error { return checkFile(*file) }, nil
			}
		},
	}
}

func checkFile(file string) error {
	cfg, err := config.Load(file)
	if err != nil {
		return usageError{err}
	}
	for _, warning := range cfg.Warnings {
		fmt.Fprintln(os.Stderr, "warning:", warning)
	}
	for _, caution := range cfg.Cautions() {
		fmt.Fprintf(os.Stderr, "warning: %s: %s\n", file, caution)
	}
	// Only a warning, since a file is often checked away from its secrets.
	if _, err := config.LoadCredentials(cfg.Proxy.Security); err != nil {
		for cause := range strings.SplitSeq(err.Error(), "\n") {
			fmt.Fprintf(os.Stderr, "warning: %s: kproxy would not start here: %s\n", file, cause)
		}
	}
	fmt.Printf("%s: ok\n%s", file, cfg.Summary())
	return nil
}
