package config

import (
	"net/netip"
	"strings"
	"testing"
)

func TestTheDocsShowWhatExplainSays(t *testing.T) {
	example := documented(t, `(?s)### Rules by degrees\s+'''yaml\n(.*?)'''.*?--address 10.0.16.7\n(.*?)'''`)[0]
	expectEqual(t, mustParse(t, example[1]).Explain("clicks", "web", netip.MustParseAddr("10.0.16.7")), example[2])
}

func TestExplainGivesEachReason(t *testing.T) {
	c := mustParse(t, minimal+`
rewrite: {enabled: false}
rules:
  - {topics: [logs], produce: {codec: lz4}}
  - {client_ids: [old-*], produce: {codec: gzip}, fetch: {accept: [gzip]}}
  - {zones: far, produce: {codec: snappy}}
  - {zones: [(other)], percent: 50 %, produce: {codec: zstd}}
metrics: {zones: {far: 192.0.2.0/24}}
`)
	expectEqual(t, c.Warnings, nil)
	expectEqual(t, c.Explain("clicks", "web", netip.MustParseAddr("10.0.16.7")), `rewrite.enabled is false, so of these rules only an accept list has any effect.
produce: rule 4 applies: zones ["(other)"], 50% of clients, produce as zstd
  not rule 1: the topic is not in ["logs"]
  not rule 2: the client id is not in ["old-*"]
  not rule 3: the client's zone, (other), is not in ["far"]
fetch: no rule applies
  not rule 1: it has no fetch section
  not rule 2: the client id is not in ["old-*"]
  not rule 3: it has no fetch section
  not rule 4: it has no fetch section
`)
}

func TestMistakesInZonesAndPercent(t *testing.T) {
	for keys, want := range map[string]string{
		"zones: [nearby]": `:3: zones: "nearby" is not in metrics.zones; the zones are ["near" "(other)"]`,
		"zones: []":       "an empty list",
		"percent: 101":    "101 is not from 0 to 100",
		"percent: some":   "not a percentage",
		"percent: ":       "empty",
	} {
		_, err := Parse("k.yaml", []byte("upstream: {bootstrap: a:1}\nmetrics: {zones: {near: 10.0.0.0/8}}\nrules: [{produce: {codec: lz4}, "+keys+"}]"))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", keys, err)
		}
	}
}

func TestAShareHidesOnlyASmallerOne(t *testing.T) {
	for rules, warnings := range map[string]int{"5, 50": 0, "50, 5": 1} {
		first, second, _ := strings.Cut(rules, ", ")
		c := mustParse(t, minimal+"\nrules: [{percent: "+first+", produce: {codec: lz4}}, {percent: "+second+", produce: {codec: gzip}}]")
		expectEqual(t, len(c.Warnings), warnings)
	}
}
