package analyze

import (
	"errors"
	"strings"
	"testing"

	"kproxy/codec"
	"kproxy/internal/analyze/sample"
)

func withSetting(source sample.Source, setting sample.Compression) sample.Source {
	return altered(source, func(s *sample.Sample) { s.Compression = setting })
}

func analyzedUnder(t *testing.T, setting string, log []byte) topic {
	t.Helper()
	return analyzedSource(t, withSetting(sourceOf("orders", log), sample.Compression{Type: setting}))
}

func TestNoCodecIsRecommendedThatTheBrokersWouldUndo(t *testing.T) {
	records := paced(2000, 2)
	for setting, c := range map[string]codec.Codec{"uncompressed": codec.None, "snappy": codec.Snappy, "lz4": codec.LZ4} {
		log := inBatches(c, 1000, records)
		if got := analyzedUnder(t, producersChoice, log); got.advice.produce == "" || hasNote(got, "compression.type") {
			t.Errorf("%v, as the producer chose:\n%s", c, topicText(&got))
		}
		got := analyzedUnder(t, setting, log)
		if got.advice.produce != "" || got.Saving.DiskBytes != 0 || got.CompressionType != setting || !hasNote(got, "compression.type is "+setting) {
			t.Errorf("%s:\n%s", setting, topicText(&got))
		}
		if got.advice.fetch == "" {
			t.Errorf("%s: no fetch rule, which the brokers cannot undo", setting)
		}
	}
}

func TestWritesAreMergedInTheTopicsOwnCodec(t *testing.T) {
	records := paced(100, 1)
	for setting, c := range map[string]codec.Codec{"uncompressed": codec.None, "lz4": codec.LZ4, "gzip": codec.Gzip, "zstd": codec.Zstd} {
		got := analyzedUnder(t, setting, singly(c, records))
		wantMerged(t, got, 5, len(inBatches(c, 20, records)))
		if want := "codec: " + c.String() + ", " + mergeKeys; got.advice.produce != want {
			t.Errorf("%s: the rule is %s, want %s", setting, got.Rule, want)
		}
	}
}

func TestTheRankingNamesAFetchCodecThatIsNotTheStoredOne(t *testing.T) {
	for setting, want := range map[string]string{
		producersChoice: "merge writes into zstd 1, merge fetches",
		"lz4":           "merge writes into lz4, merge fetches into zstd 1",
		"uncompressed":  "merge writes, merge fetches into zstd 1",
	} {
		if got := analyzedUnder(t, setting, singly(codec.None, paced(400, 2))).advice.brief; got != want {
			t.Errorf("%s: got %q, want %q", setting, got, want)
		}
	}
}

func TestMergingIsNotCreditedWithANewSettingsSaving(t *testing.T) {
	// The log is from before the setting, and only its first two batches would merge.
	records := paced(1000, 1)
	for i := range records[:200] {
		records[i].Timestamp = records[0].Timestamp
	}
	got := analyzedUnder(t, "zstd", inBatches(codec.None, 100, records))
	wantKinds(t, got, "2 mergeable, 8 alone")
	if got.advice.produce != "" || got.Saving.DiskBytes != 0 {
		t.Errorf("saves %d bytes:\n%s", got.Saving.DiskBytes, topicText(&got))
	}
}

func TestASettingThatIsNotKnownIsSaidToBe(t *testing.T) {
	for cause, setting := range map[string]sample.Compression{
		"forbidden":                    {Err: errors.New("forbidden")},
		`the broker calls it "\x1bxz"`: {Type: "\x1bxz"},
	} {
		got := analyzedSource(t, withSetting(sourceOf("orders", inBatches(codec.None, 1000, paced(1000, 2))), setting))
		if got.CompressionType != "" || !hasNote(got, "not known ("+cause+")") || !strings.Contains(got.Rule, "produce: {codec: zstd") {
			t.Error(topicText(&got))
		}
	}
}
