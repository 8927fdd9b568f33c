// Package api pins the exported Go API, in testdata/api.txt.
package api

import (
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	// With these, go test does not reuse a result from before a change to them.
	_ "kproxy/codec"
	_ "kproxy/metrics"
	_ "kproxy/proxy"
	_ "kproxy/rewrite"
)

const golden = "testdata/api.txt"

var (
	public = []string{"kproxy/codec", "kproxy/metrics", "kproxy/proxy", "kproxy/rewrite"}
	record = flag.Bool("record", false, "add what is new to "+golden)
)

func TestTheExportedAPIOnlyGrows(t *testing.T) {
	text, err := os.ReadFile(golden)
	if err != nil {
		t.Fatal(err)
	}
	pinned := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
	now := describe(load(t))
	if gone := without(pinned, now); len(gone) > 0 {
		t.Errorf("This breaks programs that import kproxy. These were removed or changed, and must be restored:\n%s", strings.Join(gone, "\n"))
	}
	added := without(now, pinned)
	if len(added) == 0 {
		return
	}
	if !*record || t.Failed() {
		t.Fatalf("These are new. To promise them for good, run go test ./internal/api -record\n%s", strings.Join(added, "\n"))
	}
	if err := os.WriteFile(golden, []byte(strings.Join(now, "\n")+"\n"), 0o644); err != nil {
		t.Fatal(err)
	}
}

func without(lines, others []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
}

// load reads the public packages as the compiler shows them to an importer.
func load(t *testing.T) (packages []*types.Package) {
	t.Helper()
	list := exec.Command("go", append([]string{"list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}"}, public...)...)
	list.Stderr = os.Stderr
	out, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	files := map[string]string{}
	for line := range strings.Lines(string(out)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		files[path] = file
	}
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(files[path]) })
	for _, path := range public {
		p, err := compiled.Import(path)
		if err != nil {
			t.Fatal(err)
		}
		packages = append(packages, p)
	}
	return packages
}

// A description has a line for each thing that a caller can rely on, so that a
// break takes a line away, and a compatible change only adds lines.
type description struct {
	lines map[string]bool
	// aliases name internal types as callers do, which leaves them free to move.
	aliases map[*types.Named]string
	seen    map[*types.Named]bool
}

func describe(packages []*types.Package) []string {
	d := description{map[string]bool{}, map[*types.Named]string{}, map[*types.Named]bool{}}
	var objects []types.Object
	for _, p := range packages {
		for _, name := range p.Scope().Names() {
			if o := p.Scope().Lookup(name); o.Exported() {
				objects = append(objects, o)
			}
		}
	}
	for _, o := range objects {
		if alias, ok := o.(*types.TypeName); ok && alias.IsAlias() {
			if named, ok := types.Unalias(o.Type()).(*types.Named); ok && isInternal(named) && d.aliases[named] == "" {
				d.aliases[named] = qualified(o)
			}
		}
	}
	for _, o := range objects {
		name, typ := qualified(o), d.spell(o.Type())
		switch o := o.(type) {
		case *types.Const:
			d.add("%s const %s = %s", name, typ, o.Val().ExactString())
		case *types.Var:
			d.add("%s var %s", name, typ)
		case *types.Func:
			d.add("%s %s", name, typ)
		case *types.TypeName:
			if typ != name {
				d.add("%s = %s", name, typ)
			}
		}
	}
	return slices.Sorted(maps.Keys(d.lines))
}

func (d description) add(format string, args ...any) { d.lines[fmt.Sprintf(format, args...)] = true }

func qualified(o types.Object) string { return o.Pkg().Name() + "." + o.Name() }

func isInternal(t *types.Named) bool {
	return t.Obj().Pkg() != nil && strings.HasPrefix(t.Obj().Pkg().Path(), "kproxy/internal/")
}

// spell leaves out the names of parameters. It also describes each of kproxy's types that it meets.
func (d description) spell(typ types.Type) string {
	switch t := types.Unalias(typ).(type) {
	case *types.Named:
		return d.spellNamed(t)
	case *types.Pointer:
		return "*" + d.spell(t.Elem())
	case *types.Slice:
		return "[]" + d.spell(t.Elem())
	case *types.Array:
		return fmt.Sprintf("[%d]%s", t.Len(), d.spell(t.Elem()))
	case *types.Map:
		return fmt.Sprintf("map[%s]%s", d.spell(t.Key()), d.spell(t.Elem()))
	case *types.Signature:
		params := d.spellAll(t.Params())
		if last := len(params) - 1; t.Variadic() {
			params[last] = "..." + strings.TrimPrefix(params[last], "[]")
		}
		return strings.TrimSuffix(fmt.Sprintf("func(%s) (%s)", strings.Join(params, ", "), strings.Join(d.spellAll(t.Results()), ", ")), " ()")
	case *types.Interface: // on one line, since a further method breaks those who implement it
		var methods []string
		for m := range t.Methods() {
			methods = append(methods, m.Name()+" "+d.spell(m.Type()))
		}
		return "interface{" + strings.Join(methods, "; ") + "}"
	default:
		return t.String()
	}
}

func (d description) spellAll(tuple *types.Tuple) (spelled []string) {
	for v := range tuple.Variables() {
		spelled = append(spelled, d.spell(v.Type()))
	}
	return spelled
}

func (d description) spellNamed(t *types.Named) string {
	if p := t.Obj().Pkg(); p == nil || !strings.HasPrefix(p.Path(), "kproxy/") {
		var arguments []string
		for argument := range t.TypeArgs().Types() {
			arguments = append(arguments, d.spell(argument))
		}
		name, _, _ := strings.Cut(t.String(), "[")
		return strings.TrimSuffix(name+"["+strings.Join(arguments, ", ")+"]", "[]")
	}
	name := qualified(t.Obj())
	if alias, ok := d.aliases[t]; ok {
		name = alias
	} else if isInternal(t) {
		name = "internal." + t.Obj().Name()
	}
	if !d.seen[t] {
		d.seen[t] = true
		d.addType(name, t)
	}
	return name
}

func (d description) addType(name string, t *types.Named) {
	if s, ok := t.Underlying().(*types.Struct); ok {
		d.add("%s struct", name)
		d.addFields(name, s)
		if types.Comparable(t) {
			d.add("%s is comparable", name)
		}
	} else {
		d.add("%s type %s", name, d.spell(t.Underlying()))
	}
	for receiver, methods := range map[string]*types.MethodSet{"value": types.NewMethodSet(t), "pointer": types.NewMethodSet(types.NewPointer(t))} {
		for m := range methods.Methods() {
			if m.Obj().Exported() && !types.IsInterface(t) {
				d.add("%s.%s method of a %s %s", name, m.Obj().Name(), receiver, d.spell(m.Type()))
			}
		}
	}
}

func (d description) addFields(name string, s *types.Struct) {
	for i := range s.NumFields() {
		f := s.Field(i)
		if f.Exported() {
			d.add("%s", strings.TrimSpace(fmt.Sprintf("%s.%s field %s %s", name, f.Name(), d.spell(f.Type()), s.Tag(i))))
		}
		if embedded, ok := f.Type().Underlying().(*types.Struct); ok && f.Embedded() {
			d.addFields(name+".(embedded)", embedded)
		}
	}
}
