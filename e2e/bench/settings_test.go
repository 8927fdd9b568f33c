//go:build e2e

package bench

import (
	"cmp"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"
)

// settings are what the environment asks for; doc.go describes them.
type settings struct {
	rows                  *regexp.Regexp
	rounds, warmUp        int
	turn                  time.Duration
	env                   []string
	yaml, other, profiles string
}

func readSettings(t testing.TB) settings {
	get := func(name string) string { return os.Getenv("KPROXY_BENCH_" + name) }
	rows, err := regexp.Compile(get("ROWS"))
	if err != nil {
		t.Fatalf("KPROXY_BENCH_ROWS: %v", err)
	}
	rounds, err := strconv.Atoi(cmp.Or(get("ROUNDS"), "5"))
	if err != nil || rounds < 1 {
		t.Fatal("KPROXY_BENCH_ROUNDS must be a whole number above 0")
	}
	warmUp, err := strconv.Atoi(cmp.Or(get("WARMUP"), "4"))
	if err != nil || warmUp < 0 {
		t.Fatal("KPROXY_BENCH_WARMUP must be a whole number")
	}
	turn, err := time.ParseDuration(cmp.Or(get("SECONDS"), "1") + "s")
	if err != nil || turn <= 0 {
		t.Fatal("KPROXY_BENCH_SECONDS must be a number above 0")
	}
	return settings{
		rows: rows, rounds: rounds, warmUp: warmUp, turn: turn,
		env: strings.Fields(get("ENV")), yaml: get("YAML"), other: get("OTHER"), profiles: get("PROFILE"),
	}
}
