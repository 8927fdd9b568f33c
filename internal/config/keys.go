package config

import (
	"log/slog"
	"math"
	"slices"
	"strings"

	"kproxy/proxy"
)

// A key is one setting. Sections are implied by the dots in the paths.
type key struct {
	path string
	set  setter
}

// rulePath stands for any one rule in a key's path.
const rulePath = "rules[]"

// keys lists the settings outside rules, each bound to its field of c.
func (c *Config) keys() []key {
	routing, limits := &c.Proxy.Routing, &c.Proxy.Limits
	return []key{
		{"upstream.bootstrap", list(&c.Proxy.Bootstrap, parseBrokerAddress)},
		{"listen.address", scalar(&c.Proxy.Listen, parseBindAddress)},
		{"routing.mode", scalar(&routing.Mode, modes.parse)},
		{"routing.advertised_host", scalar(&routing.AdvertisedHost, parseAdvertisedHost)},
		{"routing.advertised_port", scalar(&routing.AdvertisedPort, integer(1, maxPort))},
		{"routing.first_port", scalar(&routing.FirstPort, integer(1, maxPort))},
		{"routing.first_node_id", scalar(&routing.FirstNodeID, integer[int32](0, math.MaxInt32))},
		{"admin.address", scalar(&c.AdminAddress, parseBindAddress)},
		{"rewrite.enabled", scalar(&c.Proxy.RequiredOnly, parseNegatedBool)},
		{"rewrite.translate", scalar(&c.Proxy.AlwaysTranslate, translateModes.parse)},
		{"rules", ruleList(&c.Proxy.Rules)},
		{"limits.memory", scalar(&limits.Memory, size[int64](1<<50))},
		{"limits.max_frame_bytes", scalar(&limits.MaxFrameBytes, size(math.MaxInt32))},
		{"limits.max_batch_bytes", scalar(&limits.MaxBatchBytes, size(math.MaxInt32))},
		{"limits.max_decompressed_bytes", scalar(&limits.MaxDecompressedBytes, size(math.MaxInt32))},
		{"limits.max_connections", scalar(&limits.MaxConnections, integer(1, math.MaxInt32))},
		{"limits.stall_timeout", scalar(&limits.StallTimeout, parsePositiveDuration)},
		{"limits.codec_cores", scalar(&limits.CodecCores, parseCores)},
		{"metrics.max_topics", scalar(&c.MaxTopics, integer(0, math.MaxInt32))},
		{"metrics.estimate", scalar(&c.Proxy.Estimate, booleans.parse)},
		{"shutdown.delay", scalar(&c.Shutdown.Delay, parseDuration)},
		{"shutdown.drain", scalar(&c.Shutdown.Drain, parseDuration)},
		{"log.level", scalar(&c.Log.Level, logLevels.parse)},
		{"log.format", scalar(&c.Log.JSON, logFormats.parse)},
	}
}

// keys lists the settings of a rule, each bound to its field of r.
func (r *rule) keys() []key {
	level := integer(math.MinInt32, math.MaxInt32) // the codec decides the range
	return []key{
		{"rules[].topics", list(&r.topics, parseTopicGlob)},
		{"rules[].client_ids", verbatimList(&r.clientIDs, parseGlob)},
		{"rules[].produce.codec", scalar(&r.produce.codec, targetCodecs.parse)},
		{"rules[].produce.level", scalar(&r.produce.level, level)},
		{"rules[].produce.format", scalar(&r.produce.format, formats.parse)},
		{"rules[].fetch.codec", scalar(&r.fetch.codec, targetCodecs.parse)},
		{"rules[].fetch.level", scalar(&r.fetch.level, level)},
		{"rules[].fetch.format", scalar(&r.fetch.format, formats.parse)},
		{"rules[].fetch.accept", list(&r.accept, codecs.parse)},
		{"rules[].fetch.merge", scalar(&r.fetch.merge, merges.parse)},
		{"rules[].fetch.min_bytes", scalar(&r.minBytes, size(math.MaxInt32))},
		{"rules[].fetch.max_wait", scalar(&r.maxWait, parsePositiveDuration)},
	}
}

var (
	modes = enum[proxy.Mode]{
		{"ports", proxy.Ports, nil},
		{"sidecar", proxy.Sidecar, nil},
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

// allPaths returns the path of every key, those of a rule last.
func allPaths() []string {
	var paths []string
	for _, k := range slices.Concat(new(Config).keys(), new(rule).keys()) {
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
		if inside && name != rulePath && !slices.Contains(names, name) {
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
