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
that every record comes back equal, and prints what merging small writes saves,
and the bytes and CPU of each codec.`

func demoCommand() subcommand {
	return subcommand{
		name: "demo", brief: "show kproxy at work on an embedded cluster", summary: demoSummary,
		examples: []example{
			{"See what kproxy does. It needs no broker.", "demo"},
			{"Run for longer, for steadier figures.", "demo --duration 30s"},
		},
		define: func(set *flag.FlagSet) validator {
			text := set.String("duration", "3s", "send traffic for this duration `D` (default 3s)")
			return func([]string) (action, error) {
				duration, err := time.ParseDuration(*text)
				if err != nil || duration <= 0 {
					return nil, usagef("--duration: %q is not a duration above zero; write it as 500ms, 10s or 1m", *text)
				}
				return func() error { return demo.Run(context.Background(), os.Stdout, duration) }, nil
			}
		},
	}
}
