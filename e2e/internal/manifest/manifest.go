// Package manifest reads the YAML that deployment tools render.
package manifest

import (
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"gopkg.in/yaml.v3"

	"kproxy/e2e/internal/proc"
	"kproxy/e2e/internal/tools"
)

// Node is any YAML value. What is absent is a Node too, so that lookups chain.
type Node struct{ Value any }

// Render runs a tool and returns the documents that it prints.
func Render(t testing.TB, tool string, args ...string) []Node {
	t.Helper()
	tools.Require(t, tool)
	text, err := proc.Output(exec.Command(tool, args...))
	if err != nil {
		t.Fatal(err)
	}
	return Parse(t, text)
}

// Parse returns the documents in text.
func Parse(t testing.TB, text string) []Node {
	t.Helper()
	var documents []Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var n Node
		if err := decoder.Decode(&n.Value); errors.Is(err, io.EOF) {
			return documents
		} else if err != nil {
			t.Fatalf("%v in:\n%s", err, text)
		}
		documents = append(documents, n)
	}
}

// Find returns the Kubernetes object of a kind and name.
func Find(t testing.TB, objects []Node, kind, name string) Node {
	t.Helper()
	i := slices.IndexFunc(objects, func(n Node) bool {
		return n.At("kind").String() == kind && n.At("metadata", "name").String() == name
	})
	if i < 0 {
		t.Fatalf("no %s named %s", kind, name)
	}
	return objects[i]
}

// At follows keys down. In a list, a key selects the item with that name.
func (n Node) At(keys ...string) Node {
	for _, key := range keys {
		next := n.Map()[key]
		for _, item := range n.Items() {
			if item.At("name").String() == key {
				next = item
			}
		}
		n = next
	}
	return n
}

// Items returns the members of a list.
func (n Node) Items() []Node {
	list, _ := n.Value.([]any)
	var items []Node
	for _, value := range list {
		items = append(items, Node{value})
	}
	return items
}

// Map returns the members of a mapping.
func (n Node) Map() map[string]Node {
	mapping, _ := n.Value.(map[string]any)
	members := map[string]Node{}
	for key, value := range mapping {
		members[key] = Node{value}
	}
	return members
}

// Each returns a key's value in every item of a list.
func (n Node) Each(key string) []string {
	var values []string
	for _, item := range n.Items() {
		values = append(values, item.At(key).String())
	}
	return values
}

// String is empty for what is absent, and the same for equal values.
func (n Node) String() string {
	if n.Value == nil {
		return ""
	}
	return fmt.Sprint(n.Value)
}
