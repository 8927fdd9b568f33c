// Package corpus gives benchmarks their record values.
package corpus

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// Set is the lines of one file.
type Set struct {
	Name   string
	Values [][]byte
}

// Load reads the JSON Lines file that KPROXY_BENCH_DATA names, or each *.jsonl
// of that folder, or else generates one set. The first set is the main one:
// earthquakes, if it is there.
func Load(t testing.TB) []Set {
	t.Helper()
	path := os.Getenv("KPROXY_BENCH_DATA")
	if path == "" {
		return []Set{generate()}
	}
	files, _ := filepath.Glob(filepath.Join(path, "*.jsonl"))
	if len(files) == 0 {
		files = []string{path}
	}
	var sets []Set
	for _, file := range files {
		data, err := os.ReadFile(file)
		if data = bytes.TrimSpace(data); err != nil || len(data) == 0 {
			t.Fatalf("KPROXY_BENCH_DATA: no JSON Lines in %s (error: %v)", file, err)
		}
		sets = append(sets, Set{strings.TrimSuffix(filepath.Base(file), ".jsonl"), bytes.Split(data, []byte("\n"))})
	}
	if i := slices.IndexFunc(sets, func(s Set) bool { return strings.HasPrefix(s.Name, "earthquakes") }); i > 0 {
		sets[0], sets[i] = sets[i], sets[0]
	}
	return sets
}

// generate returns the same events each time: fixed keys and random values, as in real JSON.
func generate() Set {
	rng := rand.New(rand.NewPCG(1, 2))
	states := []string{"created", "paid", "packed", "shipped", "delivered", "returned"}
	set := Set{Name: "generated"}
	for i := range 7500 {
		set.Values = append(set.Values, fmt.Appendf(nil,
			`{"type":"order","id":%d,"state":%q,"customer":{"id":"%08x","region":"region-%d","url":"https://shop.example.com/customers/%d"},`+
				`"total":%.2f,"currency":"EUR","items":%d,"gift":%t,"position":[%.4f,%.4f],"coupon":null}`,
			1_000_000+i, states[rng.IntN(len(states))], rng.Uint32(), rng.IntN(12), rng.IntN(5000),
			rng.Float64()*300, 1+rng.IntN(9), rng.IntN(10) == 0, rng.Float64()*90, rng.Float64()*180))
	}
	return set
}
