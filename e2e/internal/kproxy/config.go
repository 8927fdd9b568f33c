package kproxy

import (
	"os"
	"testing"

	"gopkg.in/yaml.v3"
)

// Configure replaces the file in one step, with the rig's addresses added as
// for Start. It sends no signal, and waits for no reload.
func (p *Proxy) Configure(t testing.TB, text string) {
	t.Helper()
	file := map[string]any{}
	if err := yaml.Unmarshal([]byte(text), &file); err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	fill := func(name, key, value string) {
		section, ok := file[name].(map[string]any)
		if !ok {
			section = map[string]any{}
			file[name] = section
		}
		if section[key] == nil {
			section[key] = value
		}
	}
	fill("upstream", "bootstrap", p.upstream.String())
	fill("listen", "address", p.Addr.String())
	fill("admin", "address", p.Admin.String())

	data, err := yaml.Marshal(file)
	if err == nil {
		err = os.WriteFile(p.Config+".new", data, 0o600)
	}
	if err == nil {
		err = os.Rename(p.Config+".new", p.Config)
	}
	if err != nil {
		t.Fatal(err)
	}
}
