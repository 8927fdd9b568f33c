package config

import (
	"fmt"
	"slices"
	"strings"

	"kproxy/internal/address"
	"kproxy/internal/metrics"
	"kproxy/internal/rules"
	"kproxy/proxy"
)

// check looks at what no single key can tell. firstLine is where the settings begin.
func (c *Config) check(d *decoder, firstLine int) {
	c.checkUpstream(d, firstLine)
	c.checkListeners(d)
	c.checkRouting(d)
	c.checkBrokers(d)
	c.checkSecurity(d)
	c.checkLimits(d)
	c.checkZones(d)
}

func (c *Config) checkZones(d *decoder) {
	for i, r := range c.Proxy.Rules {
		if err := rules.CheckZones(r, metrics.ZoneNames(c.Zones)); err != nil && d.sound("metrics.zones") {
			d.errorAt(d.zonesLines[i], d.name("rules[].zones")+": "+err.Error())
		}
	}
}

func frontsCluster(mode proxy.Mode) bool { return mode == proxy.Ports || mode == proxy.SNI }

func (c *Config) checkUpstream(d *decoder, firstLine int) {
	const path = "upstream.bootstrap"
	if !d.sound(path) {
		return
	}
	switch count, mode := len(c.Proxy.Bootstrap), c.Proxy.Routing.Mode; {
	case count == 0:
		d.failAt(max(firstLine, d.lines["upstream"], d.lines[path]), path, "a broker's HOST:PORT is required")
	case count > 1 && !frontsCluster(mode):
		d.fail(path, fmt.Sprintf("routing mode %s takes exactly one address, not %d; mode ports fronts a whole cluster", mode, count))
	}
}

func (c *Config) checkListeners(d *decoder) {
	type setting struct{ path, address string }
	// clash blames the first setting, unless that one has its default.
	clash := func(a, b setting) {
		if !d.given(a.path) {
			a, b = b, a
		}
		d.fail(a.path, fmt.Sprintf("%q clashes with %s, %q; give one of them another port", a.address, d.name(b.path), b.address))
	}
	listen, admin := setting{"listen.address", c.Proxy.Listen}, setting{"admin.address", c.AdminAddress}
	if d.sound(listen.path, admin.path) && address.Collide(listen.address, admin.address) {
		clash(admin, listen)
	}
	for _, broker := range c.Proxy.Bootstrap {
		for _, own := range []setting{listen, admin} {
			if d.sound(own.path) && address.Reaches(broker, own.address) {
				clash(own, setting{"upstream.bootstrap", broker})
			}
		}
	}
}

// modeKeys are the routing keys that only some modes read.
var modeKeys = []struct {
	path  string
	modes []string
}{
	{"routing.advertised_host", []string{"ports"}},
	{"routing.advertised_port", []string{"sidecar", "sni"}},
	{"routing.first_port", []string{"ports"}},
	{"routing.first_node_id", []string{"ports"}},
	{nodePortsKey, []string{"ports"}},
	{"routing.host_template", []string{"sni"}},
}

func (c *Config) checkRouting(d *decoder) {
	if !d.sound("routing.mode", "listen.address") {
		return
	}
	routing := c.Proxy.Routing
	for _, k := range modeKeys {
		if d.given(k.path) && !slices.Contains(k.modes, string(routing.Mode)) {
			d.warn(k.path, fmt.Sprintf("has no effect in mode %s; it is for mode %s", routing.Mode, strings.Join(k.modes, " or ")))
		}
	}
	switch routing.Mode {
	case proxy.Ports:
		c.checkPorts(d)
		c.checkNodePorts(d)
	case proxy.SNI:
		c.checkSNI(d)
	}
}

func (c *Config) checkSNI(d *decoder) {
	if !d.given("routing.host_template") && d.sound("routing.host_template") {
		d.fail("routing.mode", `sni needs a host_template beside it, such as "b{id}.kafka.example.com"`)
	}
	if !c.security.listenEnabled && d.sound("listen.tls.enabled") {
		d.fail("routing.mode", "sni needs listen.tls enabled, since the name of the broker comes in the TLS handshake")
	}
}

func (c *Config) checkPorts(d *decoder) {
	routing := c.Proxy.Routing
	host, port := address.Split(c.Proxy.Listen)
	if !address.IsLoopback(host) && routing.AdvertisedHost == "" && d.sound("routing.advertised_host") {
		d.fail("listen.address", fmt.Sprintf("%q is not on loopback, so set %s to the name by which clients reach kproxy",
			c.Proxy.Listen, d.name("routing.advertised_host")))
	}
	if port == address.MaxPort && !d.given("routing.first_port") {
		d.fail("listen.address", fmt.Sprintf("%q leaves no ports above it for the brokers", c.Proxy.Listen))
	}
	// Only a warning, since the cluster may have no node with that id.
	if _, adminPort := address.Split(c.AdminAddress); routing.FirstPort != 0 && c.Proxy.NodePorts[routing.FirstNodeID] == 0 &&
		slices.Contains([]int{port, adminPort}, routing.FirstPort) {
		d.warn("routing.first_port", fmt.Sprintf("kproxy itself listens on port %d, so node %d cannot have it", routing.FirstPort, routing.FirstNodeID))
	}
}

// checkLimits catches "memory: 512", which is valid but was meant in megabytes.
func (c *Config) checkLimits(d *decoder) {
	const tiny = 1000
	limits := c.Proxy.Limits
	for _, limit := range []struct {
		path  string
		bytes int64
	}{
		{"limits.memory", limits.Memory},
		{"limits.max_frame_bytes", int64(limits.MaxFrameBytes)},
		{"limits.max_batch_bytes", int64(limits.MaxBatchBytes)},
		{"limits.max_decompressed_bytes", int64(limits.MaxDecompressedBytes)},
	} {
		if limit.bytes < tiny {
			d.warn(limit.path, fmt.Sprintf("this is %d bytes; did you mean %dMiB?", limit.bytes, limit.bytes))
		}
	}
}
