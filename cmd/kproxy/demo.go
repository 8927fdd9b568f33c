package main

import (
	"context"
	"flag"
	"os"
	"time"

	"kproxy/internal/demo"
)

const demoSummary = `Usage: kproxy demo [--duration D]

Sends generated traffic through kproxy to an embedded, in-memory cluster, checks
that every record comes back equal, and prints the bytes and CPU of each codec,
and what merging small batches saves.`

func demoCommand(args []string) error {
	set := flag.NewFlagSet("demo", flag.ContinueOnError)
	text := set.String("duration", "3s", "send traffic for this duration `D` (default 3s)")
	if err := parseFlags(set, demoSummary, args); err != nil {
		return err
	}
	duration, err := time.ParseDuration(*text)
	if err != nil || duration <= 0 {
		return usagef("--duration: %q is not a duration above zero; write it as 500ms, 10s or 1m", *text)
	}
	return demo.Run(context.Background(), os.Stdout, duration)
}
