//go:build e2e

package bench

import (
	"crypto/tls"
	"fmt"
	"net/netip"

	"gopkg.in/yaml.v3"

	"kproxy/e2e/internal/haproxy"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/proc"
)

// route is a way to a broker, and the process that pays for it.
type route struct {
	addr    netip.AddrPort
	tls     *tls.Config
	process *proc.Process
	proxy   *kproxy.Proxy // if it is kproxy
}

func direct(cluster *kafka.Cluster, secure bool) route {
	broker := cluster.Broker(1)
	if secure {
		return route{addr: broker.At(kafka.TLS), tls: cluster.CA.Client(nil), process: broker.Process()}
	}
	return route{addr: broker.Addr, process: broker.Process()}
}

func (r *run) viaHAProxy(secure bool) route {
	cluster := latest(r)
	via := direct(cluster, secure)
	var files *haproxy.TLS
	if secure {
		files = &haproxy.TLS{Own: cluster.CA.Issue(r, "haproxy", "127.0.0.1"), BrokerCA: cluster.CA}
	}
	via.process, via.addr = haproxy.Start(r, via.addr, files)
	return via
}

// viaKproxy starts the build under test and, after it, the other one if there is one.
func (r *run) viaKproxy(secure bool, rules string) []route {
	return r.viaKproxyTo(latest(r), secure, rules)
}

func (r *run) viaKproxyTo(cluster *kafka.Cluster, secure bool, rules string) []route {
	layers := []string{rules}
	if secure {
		own := cluster.CA.Issue(r, "kproxy", "127.0.0.1")
		layers = append(layers, fmt.Sprintf("listen: {tls: {enabled: true, cert_file: %q, key_file: %q}}\nupstream: {tls: {enabled: true, ca_file: %q}}",
			own.File, own.KeyFile, cluster.CA.File))
	}
	start := func(program kproxy.Program, layers []string) route {
		via := direct(cluster, secure)
		via.proxy = program.Start(r, via.addr, r.mergeYAML(layers))
		via.addr, via.process = via.proxy.Addr, via.proxy.Process
		return via
	}
	extra := []string{r.yaml}
	if r.profiles != "" {
		extra = append(extra, "admin: {pprof: true}")
	}
	routes := []route{start(r.program, append(layers, extra...))}
	if r.other != "" {
		routes = append(routes, start(kproxy.Program{Path: r.other}, layers))
	}
	return routes
}

// mergeYAML lays each document over those before it.
func (r *run) mergeYAML(layers []string) string {
	merged := map[string]any{}
	for _, text := range layers {
		var layer map[string]any
		r.check(yaml.Unmarshal([]byte(text), &layer))
		overlay(merged, layer)
	}
	text, err := yaml.Marshal(merged)
	r.check(err)
	return string(text)
}

func overlay(base, layer map[string]any) {
	for key, value := range layer {
		below, isSection := base[key].(map[string]any)
		if above, ok := value.(map[string]any); ok && isSection {
			overlay(below, above)
		} else {
			base[key] = value
		}
	}
}

func (r *run) check(err error) {
	if err != nil {
		r.Helper()
		r.Fatal(err)
	}
}
