package compat

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
)

func TestTheDocumentedTableIsTheCodes(t *testing.T) {
	cell := func(first, last int16) string {
		switch {
		case last < first:
			return " "
		case last == first:
			return fmt.Sprintf(" %d ", first)
		default:
			return fmt.Sprintf(" %d-%d ", first, last)
		}
	}
	var want strings.Builder
	want.WriteString("| API | Raised | Lowered | Newest |\n|---|---|---|---|\n")
	for _, key := range slices.Sorted(maps.Keys(table)) {
		a := table[key]
		fmt.Fprintf(&want, "| %s |%s|%s|%s|\n", key.Name(), cell(0, a.kafka4-1), cell(a.lower.brokers.Min+1, a.lower.upTo), cell(max(a.newest, 1), a.newest))
	}
	doc, err := os.ReadFile("../../docs/compatibility.md")
	if err != nil {
		t.Fatal(err)
	}
	if !strings.Contains(string(doc), want.String()+"\n") {
		t.Errorf("docs/compatibility.md should have this table:\n%s", &want)
	}
}
