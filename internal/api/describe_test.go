package api

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"strings"
	"testing"
)

const sample = `package inner
type Rule struct { Topics string; Next *Hidden; spare int }
type Hidden struct{ Depth int }
func (Rule) Match(topic string) bool { return true }
---
package outer
import "kproxy/internal/inner"
type Rule = inner.Rule
type Memory interface{ Alloc(int) }
const Level = 3
func Start(rules ...Rule) {}`

type oneImport struct{ *types.Package }

func (i oneImport) Import(string) (*types.Package, error) { return i.Package, nil }

func describeSource(t *testing.T, source string) []string {
	t.Helper()
	var last *types.Package
	files := token.NewFileSet()
	for i, text := range strings.Split(source, "---") {
		file, err := parser.ParseFile(files, "", text, 0)
		if err != nil {
			t.Fatal(err)
		}
		config := types.Config{Importer: oneImport{last}}
		if last, err = config.Check([]string{"kproxy/internal/inner", "kproxy/outer"}[i], files, []*ast.File{file}, nil); err != nil {
			t.Fatal(err)
		}
	}
	return describe([]*types.Package{last})
}

func TestOnlyABreakTakesALineAway(t *testing.T) {
	before := describeSource(t, sample)
	for _, c := range []struct {
		old, new string
		breaks   bool
	}{
		{"func Start", "func start", true},
		{"...Rule", "[]Rule", true},
		{"Level = 3", "Level = 4", true},
		{"Topics string", "Names string", true},
		{"Depth int", "Depth int64", true},
		{"spare int", "spare []int", true},
		{"func (Rule)", "func (*Rule)", true},
		{"Alloc(int)", "Alloc(int); Free()", true},
		{"spare int", "Added int", false},
		{"topic string", "name string", false},
		{"const Level", "var Added int; const Level", false},
	} {
		if gone := without(before, describeSource(t, strings.Replace(sample, c.old, c.new, 1))); len(gone) > 0 != c.breaks {
			t.Errorf("%q for %q takes away %q", c.new, c.old, gone)
		}
	}
}
