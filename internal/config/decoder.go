package config

import (
	"fmt"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"
)

// A decoder walks the file, or one rule of it, and hands each value to its key.
type decoder struct {
	*report
	keys []key
	// lines has each key and section that was given.
	lines map[string]int
	// failed has those that are already reported, so that one mistake is one error.
	failed map[string]bool
	// flattened has the entries of each mapping, so that no chain of merges is followed twice.
	flattened map[*yaml.Node][]entry
	// zonesLines has where each rule names its zones, which the file may define further down.
	zonesLines []int
}

// An entry is a key and its value in a YAML mapping.
type entry struct{ name, value *yaml.Node }

func newDecoder(r *report, keys []key) *decoder {
	return &decoder{
		report:    r,
		keys:      keys,
		lines:     make(map[string]int),
		failed:    make(map[string]bool),
		flattened: make(map[*yaml.Node][]entry),
	}
}

func (d *decoder) given(path string) bool {
	_, ok := d.lines[path]
	return ok
}

// unset takes back a key that was written with its empty default.
func (d *decoder) unset(path string) { delete(d.lines, path) }

// together fails unless all of these keys are given, or none.
func (d *decoder) together(paths ...string) {
	first := slices.IndexFunc(paths, d.given)
	if first < 0 || !d.sound(paths...) {
		return
	}
	var missing []string
	for _, path := range paths {
		if _, name := split(path); !d.given(path) {
			missing = append(missing, name)
		}
	}
	if len(missing) > 0 {
		d.fail(paths[first], "needs "+strings.Join(missing, " and ")+" beside it")
	}
}

// sound reports whether these keys hold what the user meant: neither they nor
// a section around them has an error.
func (d *decoder) sound(paths ...string) bool {
	for _, path := range paths {
		for ; path != ""; path, _ = split(path) {
			if d.failed[path] {
				return false
			}
		}
	}
	return !d.failed[""]
}

func (d *decoder) fail(path, message string) { d.failAt(d.lines[path], path, message) }

func (d *decoder) failAt(line int, path, message string) {
	d.failed[path] = true
	d.errorAt(line, d.name(path)+": "+message)
}

func (d *decoder) warn(path, message string) {
	d.warnAt(d.lines[path], d.name(path)+": "+message)
}

func (d *decoder) section(path string, n *yaml.Node) {
	if isNull(n) {
		return
	}
	if n.Kind != yaml.MappingNode {
		d.failed[path] = true
		d.errorAt(n.Line, explainNotSection(path, n))
		return
	}
	known := children(path)
	for _, e := range d.entries(n) {
		switch name := e.name.Value; {
		case slices.Contains(known, name):
			d.lines[join(path, name)] = e.name.Line
			d.value(join(path, name), unalias(e.value))
		case path == "" && strings.HasPrefix(name, "x-"):
			// A place to define anchors, as in Compose files.
		default:
			meant, message := explainUnknownKey(path, name)
			d.errorAt(e.name.Line, message)
			if meant != "" {
				d.failed[meant] = true
			}
		}
	}
}

func (d *decoder) value(path string, n *yaml.Node) {
	if i := slices.IndexFunc(d.keys, func(k key) bool { return k.path == path }); i >= 0 {
		d.keys[i].set(d, path, n)
		return
	}
	d.section(path, n)
}

// entries returns a mapping's own entries, then those that it gains by "<<".
func (d *decoder) entries(n *yaml.Node) []entry {
	if known, ok := d.flattened[n]; ok {
		return known
	}
	d.flattened[n] = nil // a mapping that merges itself gains nothing

	var all, merged []entry
	firstLine := make(map[string]int)
	for pair := range slices.Chunk(n.Content, 2) {
		e := entry{unalias(pair[0]), pair[1]}
		if e.name.ShortTag() == "!!merge" {
			merged = append(merged, d.merged(e.value)...)
		} else if line, repeated := firstLine[e.name.Value]; repeated {
			d.errorAt(pair[0].Line, fmt.Sprintf("%q is already set on line %d; keep one of the two", e.name.Value, line))
		} else {
			firstLine[e.name.Value] = pair[0].Line
			all = append(all, e)
		}
	}
	for _, e := range merged {
		if _, overridden := firstLine[e.name.Value]; !overridden {
			firstLine[e.name.Value] = e.name.Line
			all = append(all, e)
		}
	}
	d.flattened[n] = all
	return all
}

func (d *decoder) merged(n *yaml.Node) []entry {
	var all []entry
	for _, source := range items(unalias(n)) {
		if source.Kind != yaml.MappingNode {
			d.errorAt(n.Line, `"<<" merges sections, and this is `+describe(source))
			continue
		}
		all = append(all, d.entries(source)...)
	}
	return all
}

// items returns the members of a list. Anything else is a list of one.
func items(n *yaml.Node) []*yaml.Node {
	if n.Kind != yaml.SequenceNode {
		return []*yaml.Node{n}
	}
	members := make([]*yaml.Node, len(n.Content))
	for i, member := range n.Content {
		members[i] = unalias(member)
	}
	return members
}

func describe(n *yaml.Node) string {
	switch n.Kind {
	case yaml.MappingNode:
		return "a section"
	case yaml.SequenceNode:
		return "a list"
	}
	if mayHoldSecret(n.Value) {
		return hiddenValue
	}
	return fmt.Sprintf("%.60q", n.Value)
}
