package config

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"kproxy/codec"
	"kproxy/internal/credentials"
	"kproxy/internal/footprint"
	"kproxy/proxy"
	"kproxy/rewrite"
)

// Summary says in a few lines how the configuration was understood.
func (c *Config) Summary() string {
	var b strings.Builder
	line := func(label, text string) { fmt.Fprintf(&b, "  %-9s %s\n", label, text) }
	line("upstream", strings.Join(c.Proxy.Bootstrap, ", "))
	if c.Proxy.ClusterID != "" {
		line("cluster", c.Proxy.ClusterID)
	}
	for _, id := range c.nodeIDs() {
		line(fmt.Sprint("broker ", id), c.Proxy.Brokers[id])
	}
	line("listen", fmt.Sprintf("%s, routing mode %s", c.Proxy.Listen, c.Proxy.Routing.Mode))
	if c.Proxy.Routing.Mode == proxy.SNI {
		line("names", c.Proxy.Routing.HostTemplate)
	}
	if c.Proxy.Routing.Mode == proxy.Ports {
		for _, id := range slices.Sorted(maps.Keys(c.Proxy.NodePorts)) {
			line("port", c.describeNodePort(id))
		}
	}
	if len(c.Proxy.ProxyProtocolFrom) > 0 {
		line("balancers", fmt.Sprintf("%v must send the PROXY protocol", c.Proxy.ProxyProtocolFrom))
	}
	line("tls", c.describeTLS())
	line("principal", describePrincipal(c.Proxy.Security))
	line("admin", c.AdminAddress)
	for i, r := range c.Proxy.Rules {
		line(fmt.Sprint("rule ", i+1), describeRule(r))
	}
	if c.Proxy.RequiredOnly {
		line("rewrite", "disabled; only required rewrites are done")
	}
	if c.Proxy.NoTranscode {
		line("transcode", "off; the libraries do all of gzip to zstd")
	}
	if c.Proxy.AlwaysTranslate {
		line("translate", "always; every broker is treated as Kafka 4")
	}
	limits := c.Proxy.Limits
	covered := footprint.LargestFrame(limits.Memory)
	line("memory", fmt.Sprintf("limit %s; give the container %s", mebibytes(limits.Memory), mebibytes(footprint.Promised(limits.Memory, limits.MaxConnections))))
	line("", mebibytes(footprint.Promised(limits.Memory, 0))+" of that is for limits.memory, with its garbage")
	line("", fmt.Sprintf("%s is for limits.max_connections, %d of %dKiB", mebibytes(footprint.Connections(limits.MaxConnections)), limits.MaxConnections, footprint.ConnectionBytes>>10))
	if int64(max(limits.MaxFrameBytes, limits.MaxDecompressedBytes)) > covered {
		line("", fmt.Sprintf("if clients use frames or batches over %s, add up to %s, or lower limits.max_frame_bytes and limits.max_decompressed_bytes",
			mebibytes(covered), mebibytes(footprint.Overdraft(limits.MaxFrameBytes, limits.MaxDecompressedBytes))))
	}
	return b.String()
}

// DescribeRules returns each rule in the words of Summary.
func (c *Config) DescribeRules() []string {
	var rules []string
	for _, r := range c.Proxy.Rules {
		rules = append(rules, describeRule(r))
	}
	return rules
}

// Cautions are about what is meant but hard to undo. Unlike Warnings they are
// for whoever writes the file, not for the log of each start.
func (c *Config) Cautions() []string {
	var cautions []string
	for i, r := range c.Proxy.Rules {
		if r.Produce != nil && r.Produce.Recompress && r.Produce.Codec == codec.Zstd {
			cautions = append(cautions, fmt.Sprintf("rule %d stores zstd, which outlives kproxy: consumers that cannot read it "+
				"(Fetch before v10) will need kproxy until retention has removed those batches", i+1))
		}
	}
	return cautions
}

func (c *Config) describeTLS() string {
	clients, brokers := "off", "off"
	if c.verifiesClients() {
		clients = "on, and they must show a certificate"
	} else if c.Proxy.Security.Listen != nil {
		clients = "on"
	}
	if u := c.Proxy.Security.Upstream; u != nil {
		brokers = "on, trusting " + cmp.Or(u.CAFile, "the system's authorities")
	}
	return "clients " + clients + "; brokers " + brokers
}

// describePrincipal says whom brokers take a client for.
func describePrincipal(s proxy.Security) string {
	switch {
	case credentials.HasIdentities(s):
		var subjects []string
		for _, identity := range s.Upstream.Identities {
			subjects = append(subjects, identity.Subject)
		}
		return fmt.Sprintf("a certificate each for %q; other clients are refused", subjects)
	case s.SASL != nil:
		return fmt.Sprintf("every client is %q, by %s", s.SASL.Username, s.SASL.Mechanism)
	case s.Upstream != nil && s.Upstream.CertFile != "":
		return "every client shows the certificate " + s.Upstream.CertFile
	}
	return "each client's own SASL login, if it makes one"
}

func describeRule(r proxy.Rule) string {
	var parts []string
	if len(r.Topics) > 0 {
		parts = append(parts, fmt.Sprintf("topics %q", r.Topics))
	}
	if len(r.ClientIDs) > 0 {
		parts = append(parts, fmt.Sprintf("clients %q", r.ClientIDs))
	}
	if len(r.Zones) > 0 {
		parts = append(parts, fmt.Sprintf("zones %q", r.Zones))
	}
	if r.Percent != nil {
		parts = append(parts, fmt.Sprintf("%v%% of clients", *r.Percent))
	}
	if r.Produce != nil {
		parts = append(parts, "produce "+describeTarget(*r.Produce))
	}
	if r.ProduceMaxWait > 0 {
		parts = append(parts, fmt.Sprintf("waiting up to %v for other writes", r.ProduceMaxWait))
	}
	if r.Fetch != nil {
		parts = append(parts, "fetch "+describeTarget(r.Fetch.Target))
		if r.Fetch.Accept != nil {
			parts = append(parts, "accept "+describeAccept(r.Fetch.Accept))
		}
		if r.Fetch.MinBytes > 0 {
			parts = append(parts, fmt.Sprintf("waiting up to %v for %d bytes", r.Fetch.MaxWait, r.Fetch.MinBytes))
		}
	}
	return strings.Join(parts, ", ")
}

func describeTarget(t rewrite.Target) string {
	var words []string
	if t.Recompress {
		words = append(words, "as "+t.Codec.String())
	}
	if t.Level == proxy.AutoLevel {
		words = append(words, "at the level that CPU allows")
	} else if t.Level != 0 {
		words = append(words, fmt.Sprint("level ", t.Level))
	}
	if t.Format != rewrite.AnyFormat {
		words = append(words, "in format "+t.Format.String())
	}
	if t.Merge != rewrite.MergeNone {
		words = append(words, "merging "+t.Merge.String())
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
