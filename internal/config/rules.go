package config

import (
	"time"

	"gopkg.in/yaml.v3"

	"kproxy/codec"
	"kproxy/internal/rules"
	"kproxy/proxy"
	"kproxy/rewrite"
)

// A rule is a proxy.Rule as it is written.
type rule struct {
	topics, clientIDs, zones []string
	percent                  *float64
	produce, fetch           target
	accept                   []codec.Codec
	minBytes                 int
	maxWait                  time.Duration
	produceMaxWait           time.Duration
}

type target struct {
	codec  *codec.Codec // nil keeps each batch's own
	level  int
	format rewrite.Format
	merge  rewrite.Merge
}

var (
	codecs, targetCodecs = codecEnums()
	// autoCodec is told apart from plain zstd by its address.
	autoCodec = new(codec.Zstd)

	produceMerges = enum[rewrite.Merge]{
		{"none", rewrite.MergeNone, nil},
		{"non_idempotent", rewrite.MergeNonIdempotent, []string{"non-idempotent"}},
	}

	fetchMerges = enum[rewrite.Merge]{
		{"none", rewrite.MergeNone, nil},
		{"same_producer", rewrite.MergeSameProducer, []string{"same-producer"}},
		{"all", rewrite.MergeAll, nil},
	}

	formats = enum[rewrite.Format]{
		{"keep", rewrite.AnyFormat, nil},
		{"v0", rewrite.V0, []string{"0"}},
		{"v1", rewrite.V1, []string{"1"}},
		{"v2", rewrite.V2, []string{"2"}},
	}
)

func codecEnums() (named enum[codec.Codec], targets enum[*codec.Codec]) {
	targets = enum[*codec.Codec]{{name: "keep"}}
	for _, c := range codec.All() {
		named = append(named, choice[codec.Codec]{name: c.String(), value: c})
		targets = append(targets, choice[*codec.Codec]{name: c.String(), value: new(c)})
	}
	return named, append(targets, choice[*codec.Codec]{name: "auto", value: autoCodec})
}

func ruleList(dst *[]proxy.Rule) field {
	return bind(dst, func(d *decoder, _ string, n *yaml.Node) {
		if isNull(n) {
			return
		}
		var lines []int
		for _, item := range items(n) {
			r, zonesLine := decodeRule(d.report, item)
			*dst, lines, d.zonesLines = append(*dst, r), append(lines, item.Line), append(d.zonesLines, zonesLine)
		}
		warnUnreachable(d.report, *dst, lines)
	})
}

func decodeRule(report *report, n *yaml.Node) (_ proxy.Rule, zonesLine int) {
	var r rule
	d := newDecoder(report, r.keys())
	before := len(report.errors)
	d.section(rulePath, n)

	decoded := proxy.Rule{Topics: r.topics, ClientIDs: r.clientIDs, Zones: r.zones, Percent: r.percent, ProduceMaxWait: r.produceMaxWait}
	if d.given("rules[].produce") {
		decoded.Produce = new(r.produce.resolve(d, "rules[].produce"))
	}
	if d.given("rules[].fetch") {
		decoded.Fetch = &proxy.FetchRule{Target: r.fetch.resolve(d, "rules[].fetch"), Accept: r.accept, MinBytes: r.minBytes, MaxWait: r.maxWait}
		if t := decoded.Fetch; t.Recompress && t.Codec == codec.LZ4 && t.Format == rewrite.V0 {
			d.warn("rules[].fetch.codec", "clients disagree on lz4 in format v0, so they will get gzip instead")
		}
	}
	for _, fault := range rules.Check(decoded) {
		var paths []string
		for _, key := range fault.Keys {
			paths = append(paths, join(rulePath, key))
		}
		switch {
		case len(paths) > 0 && d.sound(paths...):
			d.errorAt(d.lines[paths[0]], d.name(paths[0])+": "+fault.Message)
		case len(paths) == 0 && len(report.errors) == before: // after another error, a section is probably misspelt
			d.errorAt(n.Line, fault.Message)
		}
	}
	refuseEmpty(d, "rules[].topics", r.topics)
	refuseEmpty(d, "rules[].client_ids", r.clientIDs)
	refuseEmpty(d, "rules[].zones", r.zones)
	return decoded, d.lines["rules[].zones"]
}

func refuseEmpty(d *decoder, path string, patterns []string) {
	if d.given(path) && d.sound(path) && len(patterns) == 0 {
		d.fail(path, "an empty list could mean all or none; remove the key to match all, or the rule to match none")
	}
}

// resolve returns what a section's keys ask for.
func (t target) resolve(d *decoder, section string) rewrite.Target {
	resolved := rewrite.Target{Level: t.level, Format: t.format, Merge: t.merge}
	if t.codec != nil {
		resolved.Recompress, resolved.Codec = true, *t.codec
	}
	if t.codec == autoCodec {
		resolved.Level = proxy.AutoLevel
		if path := join(section, "level"); d.given(path) && d.sound(path) {
			d.fail(path, "codec auto picks its own level; remove this, or name codec zstd")
		}
	}
	return resolved
}
