//go:build e2e

package bench

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/tools"
)

// trial is one row of BenchmarkIsolation at work.
type trial struct {
	*run
	// window is how long a healthy client is watched, unless the row needs longer.
	window time.Duration
}

type trialRow struct {
	name    string
	measure func(trial)
}

type section struct {
	title   string
	columns []string
	rows    []trialRow
}

// BenchmarkIsolation runs each selected row once. Use -benchtime 1x.
func BenchmarkIsolation(b *testing.B) {
	s, window := readSettings(b), 8*time.Second
	if os.Getenv("KPROXY_BENCH_SECONDS") != "" {
		window = s.turn
	}
	// The thousands of topics of the later rows would burden the broker in the earlier ones.
	sections := []section{neighbourSection(), memorySection(), workSection()}
	var names []string
	for _, section := range sections {
		for _, row := range section.rows {
			names = append(names, section.title+": "+row.name)
		}
	}
	if !slices.ContainsFunc(names, s.rows.MatchString) {
		b.Fatalf("%q matches none of these rows:\n%s", s.rows, strings.Join(names, "\n"))
	}
	b.Chdir("..") // where the drivers are
	program := kproxy.Program{Path: os.Getenv("KPROXY_BENCH_BINARY"), Env: s.env}
	if program.Path == "" {
		program.Path = tools.GoBuild(b, "../cmd/kproxy", "-trimpath")
	}

	var report strings.Builder
	for _, section := range sections {
		var lines table
		for _, row := range section.rows {
			if !s.rows.MatchString(section.title + ": " + row.name) {
				continue
			}
			if !b.Run(row.name, func(b *testing.B) {
				row.measure(trial{&run{B: b, settings: s, name: row.name, program: program, table: &lines}, window})
			}) {
				lines.add(row.name, "**failed**")
			}
		}
		if lines.lines.Len() > 0 {
			fmt.Fprintf(&report, "\n### %s\n\n| %s |\n|%s\n%s", section.title, strings.Join(section.columns, " | "),
				strings.Repeat("---|", len(section.columns)), &lines.lines)
		}
	}
	fmt.Println(&report)
}

// start runs kproxy in front of the shared broker. With cores at 0, GOMAXPROCS is left alone.
func (t trial) start(cores int, yaml string) *kproxy.Proxy {
	program := t.program
	if cores > 0 {
		program.Env = append(slices.Clone(program.Env), fmt.Sprint("GOMAXPROCS=", cores))
	}
	return program.Start(t, latest(t).Addr(), t.mergeYAML([]string{yaml, t.yaml}))
}

func (t trial) add(cells ...string) { t.table.add(append([]string{t.name}, cells...)...) }

// closures lists why kproxy has closed clients that had not hung up.
func (t trial) closures(proxy *kproxy.Proxy) string {
	page, err := proxy.Get("/metrics")
	t.check(err)
	var reasons []string
	for line := range strings.Lines(page) {
		if rest, ok := strings.CutPrefix(strings.TrimSpace(line), `kproxy_connections_closed_total{reason="`); ok {
			if reason, count, _ := strings.Cut(rest, `"} `); reason != "client" && count != "0" {
				reasons = append(reasons, fmt.Sprintf("%s `%s`", count, reason))
			}
		}
	}
	return cmp.Or(strings.Join(reasons, ", "), "0")
}
