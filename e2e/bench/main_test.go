//go:build e2e

package bench

import (
	"fmt"
	"slices"
	"testing"

	"kproxy/e2e/internal/corpus"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/suite"
	"kproxy/e2e/internal/tools"
)

func TestMain(m *testing.M) { suite.Main(m) }

// run is one row at work. What it starts ends with it, but for the brokers.
type run struct {
	*testing.B
	settings
	name    string
	data    corpus.Set
	program kproxy.Program
	table   *table
}

// BenchmarkRows runs each selected row once. Use -benchtime 1x.
func BenchmarkRows(b *testing.B) {
	s, sets := readSettings(b), corpus.Load(b)
	all := rows(sets)
	selected := slices.DeleteFunc(slices.Clone(all), func(r row) bool { return !s.rows.MatchString(r.name) })
	if len(selected) == 0 {
		for _, r := range all {
			fmt.Println(r.name)
		}
		b.Fatalf("%q matches none of these rows", s.rows)
	}
	program := kproxy.Program{Path: tools.GoBuild(b, "../../cmd/kproxy", "-trimpath"), Env: s.env}
	var results table
	for _, r := range selected {
		b.Run(r.name, func(b *testing.B) {
			r.measure(&run{B: b, settings: s, name: r.name, data: sets[0], program: program, table: &results})
		})
	}
	fmt.Printf("\nData: %s. Medians of %d rounds, with min-max; a turn is %v.\n\n%v\n", sets[0].Name, s.rounds, s.turn, &results)
}
