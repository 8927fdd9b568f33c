package config

import (
	"fmt"
	"slices"
	"time"

	"gopkg.in/yaml.v3"

	"kproxy/codec"
	"kproxy/proxy"
	"kproxy/rewrite"
)

// A rule is a proxy.Rule as it is written.
type rule struct {
	topics, clientIDs []string
	produce, fetch    target
	accept            []codec.Codec
	minBytes          int
	maxWait           time.Duration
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

	merges = enum[rewrite.Merge]{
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
	for c := codec.None; c <= codec.Zstd; c++ {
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
			*dst = append(*dst, decodeRule(d.report, item))
			lines = append(lines, item.Line)
		}
		warnUnreachable(d.report, *dst, lines)
	})
}

func decodeRule(report *report, n *yaml.Node) proxy.Rule {
	var r rule
	d := newDecoder(report, r.keys())
	before := len(report.errors)
	d.section(rulePath, n)

	decoded := proxy.Rule{Topics: r.topics, ClientIDs: r.clientIDs}
	if d.given("rules[].produce") {
		decoded.Produce = new(r.produce.resolve(d, "rules[].produce"))
	}
	if d.given("rules[].fetch") {
		decoded.Fetch = &proxy.FetchRule{Target: r.fetch.resolve(d, "rules[].fetch"), Accept: r.accept, MinBytes: r.minBytes, MaxWait: r.maxWait}
		r.checkAccept(d)
		r.checkGathering(d)
		if t := decoded.Fetch; t.Recompress && t.Codec == codec.LZ4 && t.Format == rewrite.V0 {
			d.warn("rules[].fetch.codec", "clients disagree on lz4 in format v0, so they will get the stand-in codec, gzip")
		}
	}
	// After another error, the section is probably there and misspelt.
	if decoded.Produce == nil && decoded.Fetch == nil && len(report.errors) == before {
		d.errorAt(n.Line, "this rule does nothing; give it a produce or a fetch section")
	}
	refuseEmpty(d, "rules[].topics", r.topics)
	refuseEmpty(d, "rules[].client_ids", r.clientIDs)
	return decoded
}

func refuseEmpty(d *decoder, path string, patterns []string) {
	if d.given(path) && d.sound(path) && len(patterns) == 0 {
		d.fail(path, "an empty list could mean all or none; remove the key to match all, or the rule to match none")
	}
}

// resolve checks a section's keys against each other and returns what they ask for.
func (t target) resolve(d *decoder, section string) rewrite.Target {
	codecPath, levelPath, formatPath := join(section, "codec"), join(section, "level"), join(section, "format")
	hasLevel := d.given(levelPath) && d.sound(codecPath, levelPath)
	if t.codec == nil {
		if hasLevel {
			d.fail(levelPath, fmt.Sprintf("level %d needs a codec beside it, since each codec has its own scale", t.level))
		}
		return rewrite.Target{Format: t.format, Merge: t.merge}
	}
	if t.codec == autoCodec {
		if t.level = proxy.AutoLevel; hasLevel {
			d.fail(levelPath, "codec auto picks its own level; remove this, or name codec zstd")
		}
	} else if err := t.codec.CheckLevel(t.level); hasLevel && err != nil {
		d.fail(levelPath, err.Error())
	}
	if *t.codec == codec.Zstd && (t.format == rewrite.V0 || t.format == rewrite.V1) {
		d.fail(formatPath, fmt.Sprintf("%s cannot hold zstd; use format v2 or another codec", t.format))
	}
	return rewrite.Target{Recompress: true, Codec: *t.codec, Level: t.level, Format: t.format, Merge: t.merge}
}

func (r *rule) checkGathering(d *decoder) {
	const minBytes, maxWait = "rules[].fetch.min_bytes", "rules[].fetch.max_wait"
	switch {
	case d.given(minBytes) && !d.given(maxWait):
		d.fail(minBytes, "needs max_wait beside it, which bounds the delay")
	case d.given(maxWait) && !d.given(minBytes):
		d.fail(maxWait, "needs min_bytes beside it, which says what to wait for")
	case d.given(minBytes) && d.given("rules[].topics"):
		d.fail(minBytes, "covers a whole request, so it cannot be in a rule that names topics; choose consumers by client_ids")
	}
}

func (r *rule) checkAccept(d *decoder) {
	c := r.fetch.codec
	if c == nil || *c == codec.None || r.accept == nil || !d.sound("rules[].fetch.accept") {
		return
	}
	switch {
	case slices.Contains(r.accept, *c):
	case c == autoCodec:
		d.fail("rules[].fetch.codec", `"auto" writes zstd, which is not in this rule's accept list; add it there or choose a codec from it`)
	default:
		d.fail("rules[].fetch.codec", fmt.Sprintf("%q is not in this rule's accept list; add it there or choose a codec from it", *c))
	}
}
