package config

import (
	"fmt"
	"strings"

	"kproxy/codec"
	"kproxy/proxy"
	"kproxy/rewrite"
)

// Summary says in a few lines how the configuration was understood.
func (c *Config) Summary() string {
	var b strings.Builder
	line := func(label, text string) { fmt.Fprintf(&b, "  %-9s %s\n", label, text) }
	line("upstream", strings.Join(c.Proxy.Bootstrap, ", "))
	line("listen", fmt.Sprintf("%s, routing mode %s", c.Proxy.Listen, c.Proxy.Routing.Mode))
	line("admin", c.AdminAddress)
	for i, r := range c.Proxy.Rules {
		line(fmt.Sprint("rule ", i+1), describeRule(r))
	}
	if c.Proxy.RequiredOnly {
		line("rewrite", "disabled; only required rewrites are done")
	}
	line("memory", fmt.Sprintf("limit %s, worst-case peak %s with every limit reached at once", mebibytes(c.Proxy.Limits.Memory), mebibytes(c.Proxy.Limits.PeakMemory())))
	return b.String()
}

func describeRule(r proxy.Rule) string {
	var parts []string
	if len(r.Topics) > 0 {
		parts = append(parts, fmt.Sprintf("topics %q", r.Topics))
	}
	if len(r.ClientIDs) > 0 {
		parts = append(parts, fmt.Sprintf("clients %q", r.ClientIDs))
	}
	if r.Produce != nil {
		parts = append(parts, "produce "+describeTarget(*r.Produce))
	}
	if r.Fetch != nil {
		parts = append(parts, "fetch "+describeTarget(r.Fetch.Target))
		if r.Fetch.Accept != nil {
			parts = append(parts, "accept "+describeAccept(r.Fetch.Accept))
		}
	}
	return strings.Join(parts, ", ")
}

func describeTarget(t rewrite.Target) string {
	var words []string
	if t.Recompress {
		words = append(words, "as "+t.Codec.String())
	}
	if t.Level != 0 {
		words = append(words, fmt.Sprint("level ", t.Level))
	}
	if t.Format != rewrite.AnyFormat {
		words = append(words, "in format "+t.Format.String())
	}
	if len(words) == 0 {
		return "unchanged"
	}
	return strings.Join(words, " ")
}

func describeAccept(accept []codec.Codec) string {
	names := []string{codec.None.String()} // always accepted
	for _, c := range accept {
		if c != codec.None {
			names = append(names, c.String())
		}
	}
	return "[" + strings.Join(names, " ") + "]"
}

func mebibytes(n int64) string { return fmt.Sprintf("%.1fMiB", float64(n)/(1<<20)) }
