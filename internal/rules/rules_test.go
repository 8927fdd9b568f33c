package rules_test

import (
	"reflect"
	"testing"

	"kproxy/codec"
	"kproxy/internal/rules"
	"kproxy/rewrite"
)

func to(c codec.Codec) rewrite.Target { return rewrite.Target{Recompress: true, Codec: c} }

var list = rules.List{
	{ClientIDs: []string{"old-*", "v[01]"}, Fetch: &rules.Fetch{Target: to(codec.Gzip), Accept: []codec.Codec{codec.Gzip}}},
	{Topics: []string{"raw.?"}, Produce: &rewrite.Target{}},
	{Topics: []string{"logs-*"}, Fetch: &rules.Fetch{Accept: []codec.Codec{codec.LZ4, codec.Snappy}}},
	{Produce: new(to(codec.Zstd)), Fetch: &rules.Fetch{Target: to(codec.Snappy), Accept: []codec.Codec{codec.Snappy, codec.Zstd}}},
	{Fetch: &rules.Fetch{Accept: []codec.Codec{}}},
}

func TestTheFirstMatchingRuleWithThatSectionApplies(t *testing.T) {
	for _, c := range []struct {
		client, topic string
		produce       rewrite.Target
		fetch         rules.Fetch
	}{
		{"old-app/1.0", "logs-a", to(codec.Zstd), *list[0].Fetch},
		{"v1", "raw.1", rewrite.Target{}, *list[0].Fetch},
		{"v2", "logs-a", to(codec.Zstd), *list[2].Fetch},
		{"", "raw.12", to(codec.Zstd), *list[3].Fetch},
		// A topic without a name gets only what every candidate requires.
		{"new", "", rewrite.Target{}, rules.Fetch{Accept: []codec.Codec{codec.Snappy}}},
		{"old-", "", rewrite.Target{}, *list[0].Fetch},
	} {
		own := rules.NewTable(list).ForClient(rules.Client{ID: c.client})
		if produce, fetch := own.Produce(c.topic), own.Fetch(c.topic); produce != c.produce || !reflect.DeepEqual(fetch, c.fetch) {
			t.Errorf("%q on %q: got %+v and %+v, want %+v and %+v", c.client, c.topic, produce, fetch, c.produce, c.fetch)
		}
	}
}

func TestRequiredOnlyKeepsJustTheAcceptLists(t *testing.T) {
	own := rules.NewTable(list.RequiredOnly()).ForClient(rules.Client{ID: "old-app"})
	if produce, fetch := own.Produce("t"), own.Fetch("t"); produce != (rewrite.Target{}) || !reflect.DeepEqual(fetch, rules.Fetch{Accept: []codec.Codec{codec.Gzip}}) {
		t.Errorf("got %+v and %+v", produce, fetch)
	}
}

func TestCheckGlob(t *testing.T) {
	if rules.CheckGlob("a/*[0-9]?") != nil || rules.CheckGlob("logs-*[") == nil {
		t.Error("a good pattern was refused, or a bad one taken")
	}
}
