package config

import (
	"fmt"
	"net/netip"
	"strings"

	"kproxy/internal/metrics"
	"kproxy/internal/rules"
	"kproxy/proxy"
)

// sections are a rule's, each with the rule as it would be with that one alone, or false if it has none.
var sections = []struct {
	name string
	of   func(proxy.Rule) (proxy.Rule, bool)
}{
	{"produce", func(r proxy.Rule) (proxy.Rule, bool) { r.Fetch = nil; return r, r.Produce != nil }},
	{"fetch", func(r proxy.Rule) (proxy.Rule, bool) { r.Produce, r.ProduceMaxWait = nil, 0; return r, r.Fetch != nil }},
}

// Explain says which rule applies in each direction, and why the earlier ones do not.
func (c *Config) Explain(topic, clientID string, host netip.Addr) string {
	var b strings.Builder
	if c.Proxy.RequiredOnly {
		b.WriteString("rewrite.enabled is false, so of these rules only an accept list has any effect.\n")
	}
	client := rules.Client{ID: clientID, Host: host, Zone: metrics.ZoneOf(c.Zones, host)}
	for _, section := range sections {
		verdict, passed := "no rule applies", ""
		for i, whole := range c.Proxy.Rules {
			r, has := section.of(whole)
			why := rules.WhyNot(r, client, topic)
			if !has {
				why = "it has no " + section.name + " section"
			}
			if why == "" {
				verdict = fmt.Sprintf("rule %d applies: %s", i+1, describeRule(r))
				break
			}
			passed += fmt.Sprintf("  not rule %d: %s\n", i+1, why)
		}
		fmt.Fprintf(&b, "%s: %s\n%s", section.name, verdict, passed)
	}
	return b.String()
}
