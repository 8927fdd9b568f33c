package config

import (
	"errors"
	"flag"
	"strings"

	"gopkg.in/yaml.v3"

	"kproxy/codec"
)

// flagKeys are the keys that can be set without a file.
var flagKeys = []struct{ name, path, usage string }{
	{"upstream", "upstream.bootstrap", "a broker's `ADDR`, or several with commas between them"},
	{"listen", "listen.address", "the `ADDR` that clients bootstrap from (default " + defaults().Proxy.Listen + ")"},
	{"admin", "admin.address", "the `ADDR` of /metrics, /livez and /readyz (default " + defaults().AdminAddress + ")"},
	{"advertised-host", "routing.advertised_host", "the `HOST` by which clients reach kproxy; needed off loopback"},
	{"produce-codec", "rules[].produce.codec", "store batches in this `CODEC`: " + codecNames() + " or auto"},
	{"produce-merge", "rules[].produce.merge", "merge small writes before they are stored, in this `MODE`: none or non_idempotent"},
	{"produce-max-wait", "rules[].produce.max_wait", "how long a write may wait for others to merge with: a `DURATION` up to 100ms (default 0)"},
	{"fetch-codec", "rules[].fetch.codec", "deliver batches in this `CODEC`"},
	{"fetch-merge", "rules[].fetch.merge", "merge fetched batches, in this `MODE`: none, same_producer or all"},
}

func codecNames() string {
	var names []string
	for _, c := range codec.All() {
		names = append(names, c.String())
	}
	return strings.Join(names, ", ")
}

// Flags is a configuration given on the command line. It builds the document
// that a file would hold, so that both go through the same checks.
type Flags struct {
	root  yaml.Node
	given []string
}

// NewFlags defines the flags in set.
func NewFlags(set *flag.FlagSet) *Flags {
	f := &Flags{root: yaml.Node{Kind: yaml.MappingNode}}
	for _, k := range flagKeys {
		set.Func(k.name, k.usage, func(value string) error {
			f.given = append(f.given, "--"+k.name)
			return f.set(k.path, value)
		})
	}
	return f
}

// Given returns the flags that were used, with their dashes.
func (f *Flags) Given() []string { return f.given }

// Config checks the parsed flags. Its error has a line for each thing that is wrong.
func (f *Flags) Config() (*Config, error) { return decode(new(report), &f.root) }

func (f *Flags) set(path, value string) error {
	n := &f.root
	// A lone rule needs no list around it.
	for name := range strings.SplitSeq(strings.Replace(path, rulePath, "rules", 1), ".") {
		n = child(n, name)
	}
	if n.Kind == yaml.ScalarNode {
		return errors.New("the flag is given twice")
	}
	n.SetString(value)
	return nil
}

// child returns a mapping's value for name, which starts as an empty mapping.
func child(mapping *yaml.Node, name string) *yaml.Node {
	for i := 0; i < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == name {
			return mapping.Content[i+1]
		}
	}
	value := &yaml.Node{Kind: yaml.MappingNode}
	mapping.Content = append(mapping.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: name}, value)
	return value
}
