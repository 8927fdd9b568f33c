package config

import (
	"log/slog"
	"math"
	"slices"
	"strings"

	"kproxy/internal/address"
	"kproxy/internal/credentials"
	"kproxy/proxy"
)

// A key is one setting. Sections are implied by the dots in the paths.
type key struct {
	path    string
	applies moment
	field
}

// A moment is when a key's value is taken up.
type moment int

const (
	atStart moment = iota
	// onReload is for what proxy.Reload or the logger takes.
	onReload
)

// These stand for any one member of their list in a key's path.
const (
	rulePath     = "rules[]"
	identityPath = "upstream.tls.identities[]"
)

// keys lists the settings outside lists, each bound to its field of c.
func (c *Config) keys() []key {
	routing, limits, s := &c.Proxy.Routing, &c.Proxy.Limits, &c.security
	return []key{
		{"upstream.bootstrap", atStart, list(&c.Proxy.Bootstrap, address.ParseBroker)},
		{"upstream.cluster_id", atStart, optional(scalar(&c.Proxy.ClusterID, parseClusterID))},
		{"upstream.brokers", atStart, brokerMap(&c.Proxy.Brokers)},
		{"upstream.tls.enabled", atStart, scalar(&s.upstreamEnabled, booleans.parse)},
		{"upstream.tls.ca_file", onReload, file(&s.upstream.CAFile)},
		{"upstream.tls.cert_file", onReload, file(&s.upstream.CertFile)},
		{"upstream.tls.key_file", onReload, file(&s.upstream.KeyFile)},
		{"upstream.tls.server_name", onReload, optional(scalar(&s.upstream.ServerName, address.ParseServerName))},
		{"upstream.tls.identities", onReload, identityList(&s.upstream.Identities)},
		{"upstream.sasl.mechanism", atStart, optional(scalar(&s.sasl.Mechanism, parseMechanism))},
		{"upstream.sasl.username", atStart, optional(scalar(&s.sasl.Username, parseText))},
		{"upstream.sasl.password_file", onReload, file(&s.sasl.PasswordFile)},
		{"upstream.shared_identity", onReload, scalar(&s.shared, booleans.parse)}, // only a consent
		{"listen.address", atStart, scalar(&c.Proxy.Listen, address.ParseBind)},
		{"listen.proxy_protocol.trusted", atStart, list(&c.Proxy.ProxyProtocolFrom, parseNetwork)},
		{"listen.tls.enabled", atStart, scalar(&s.listenEnabled, booleans.parse)},
		{"listen.tls.cert_file", onReload, file(&s.listen.CertFile)},
		{"listen.tls.key_file", onReload, file(&s.listen.KeyFile)},
		{"listen.tls.client_ca_file", onReload, file(&s.listen.ClientCAFile)},
		{"routing.mode", atStart, scalar(&routing.Mode, modes.parse)},
		{"routing.advertised_host", atStart, scalar(&routing.AdvertisedHost, address.ParseAdvertisedHost)},
		{"routing.advertised_port", atStart, scalar(&routing.AdvertisedPort, parsePort)},
		{"routing.first_port", atStart, scalar(&routing.FirstPort, parsePort)},
		{"routing.first_node_id", atStart, scalar(&routing.FirstNodeID, parseNodeID)},
		{"routing.node_ports", atStart, nodePortMap(&c.Proxy.NodePorts)},
		{"routing.host_template", atStart, optional(scalar(&routing.HostTemplate, address.ParseHostTemplate))},
		{"admin.address", atStart, scalar(&c.AdminAddress, address.ParseBind)},
		{"admin.pprof", atStart, scalar(&c.Pprof, booleans.parse)},
		{"rewrite.enabled", onReload, scalar(&c.Proxy.RequiredOnly, parseNegatedBool)},
		{"rewrite.transcode", onReload, scalar(&c.Proxy.NoTranscode, parseNegatedBool)},
		{"rewrite.translate", onReload, scalar(&c.Proxy.AlwaysTranslate, translateModes.parse)},
		{"rules", onReload, ruleList(&c.Proxy.Rules)},
		{"limits.memory", atStart, scalar(&limits.Memory, size[int64](1<<50))},
		{"limits.max_frame_bytes", atStart, scalar(&limits.MaxFrameBytes, size(math.MaxInt32))},
		{"limits.max_batch_bytes", atStart, scalar(&limits.MaxBatchBytes, size(math.MaxInt32))},
		{"limits.max_decompressed_bytes", atStart, scalar(&limits.MaxDecompressedBytes, size(math.MaxInt32))},
		{"limits.max_connections", atStart, scalar(&limits.MaxConnections, integer(1, math.MaxInt32))},
		{"limits.stall_timeout", atStart, scalar(&limits.StallTimeout, parsePositiveDuration)},
		{"limits.codec_cores", atStart, scalar(&limits.CodecCores, parseCores)},
		{"metrics.max_topics", atStart, scalar(&c.MaxTopics, integer(0, math.MaxInt32))},
		{"metrics.max_clients", atStart, scalar(&c.MaxClients, integer(0, math.MaxInt32))},
		{"metrics.zones", onReload, zoneMap(&c.Zones)},
		{"metrics.estimate", atStart, scalar(&c.Proxy.Estimate, booleans.parse)},
		{"shutdown.delay", atStart, scalar(&c.Shutdown.Delay, parseDuration)},
		{"shutdown.drain", atStart, scalar(&c.Shutdown.Drain, parseDuration)},
		{"log.level", onReload, scalar(&c.Log.Level, logLevels.parse)},
		{"log.format", onReload, scalar(&c.Log.JSON, logFormats.parse)},
	}
}

// keys lists the settings of a rule, each bound to its field of r.
func (r *rule) keys() []key {
	level := integer(proxy.AutoLevel+1, math.MaxInt32) // the codec decides the range
	return []key{
		{"rules[].topics", onReload, list(&r.topics, parseTopicGlob)},
		{"rules[].client_ids", onReload, verbatimList(&r.clientIDs, parseGlob)},
		{"rules[].zones", onReload, list(&r.zones, parseText)},
		{"rules[].percent", onReload, scalar(&r.percent, parsePercent)},
		{"rules[].produce.codec", onReload, scalar(&r.produce.codec, targetCodecs.parse)},
		{"rules[].produce.level", onReload, scalar(&r.produce.level, level)},
		{"rules[].produce.format", onReload, scalar(&r.produce.format, formats.parse)},
		{"rules[].produce.merge", onReload, scalar(&r.produce.merge, produceMerges.parse)},
		{"rules[].produce.max_wait", onReload, scalar(&r.produceMaxWait, parseDuration)},
		{"rules[].fetch.codec", onReload, scalar(&r.fetch.codec, targetCodecs.parse)},
		{"rules[].fetch.level", onReload, scalar(&r.fetch.level, level)},
		{"rules[].fetch.format", onReload, scalar(&r.fetch.format, formats.parse)},
		{"rules[].fetch.accept", onReload, list(&r.accept, codecs.parse)},
		{"rules[].fetch.merge", onReload, scalar(&r.fetch.merge, fetchMerges.parse)},
		{"rules[].fetch.min_bytes", onReload, scalar(&r.minBytes, size(math.MaxInt32))},
		{"rules[].fetch.max_wait", onReload, scalar(&r.maxWait, parsePositiveDuration)},
	}
}

// identityKeys lists the settings of an identity, each bound to its field of i.
func identityKeys(i *proxy.Identity) []key {
	return []key{
		{"upstream.tls.identities[].subject", onReload, scalar(&i.Subject, credentials.ParseSubject)},
		{"upstream.tls.identities[].cert_file", onReload, file(&i.CertFile)},
		{"upstream.tls.identities[].key_file", onReload, file(&i.KeyFile)},
	}
}

var (
	modes = enum[proxy.Mode]{
		{"ports", proxy.Ports, nil},
		{"sidecar", proxy.Sidecar, nil},
		{"sni", proxy.SNI, nil},
		{"direct", proxy.Direct, nil},
	}
	translateModes = enum[bool]{
		{"auto", false, nil},
		{"always", true, nil},
	}
	logLevels = enum[slog.Level]{
		{"debug", slog.LevelDebug, nil},
		{"info", slog.LevelInfo, nil},
		{"warn", slog.LevelWarn, []string{"warning"}},
		{"error", slog.LevelError, nil},
	}
	logFormats = enum[bool]{
		{"text", false, nil},
		{"json", true, nil},
	}
)

// allPaths returns the path of every key, those of a list's members last.
func allPaths() []string {
	var paths []string
	for _, k := range slices.Concat(new(Config).keys(), new(rule).keys(), identityKeys(new(proxy.Identity))) {
		paths = append(paths, k.path)
	}
	return paths
}

// children returns the names of a section's keys and subsections. The root is "".
func children(section string) []string {
	var names []string
	for _, path := range allPaths() {
		rest, inside := strings.CutPrefix(path, join(section, ""))
		name, _, _ := strings.Cut(rest, ".")
		if inside && !strings.HasSuffix(name, "[]") && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

func join(section, name string) string {
	if section == "" {
		return name
	}
	return section + "." + name
}

// split is the inverse of join.
func split(path string) (section, name string) {
	dot := strings.LastIndexByte(path, '.')
	return path[:max(dot, 0)], path[dot+1:]
}
