package rules

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"kproxy/codec"
	"kproxy/rewrite"
)

// Fault is one thing that is wrong with a rule.
type Fault struct {
	// Keys are the settings that it follows from, as the YAML file names them. The
	// first is the one to mend. A fault of the whole rule has none.
	Keys    []string
	Message string
}

type faults []Fault

func (f *faults) add(message string, keys ...string) { *f = append(*f, Fault{keys, message}) }

// Check returns all that is wrong with a rule, whether from a file or from Go.
func Check(r Rule) []Fault {
	var f faults
	for _, pattern := range r.Topics {
		// A file with "\." in it holds a regular expression, but Go code may mean a dot.
		if err := CheckTopicGlob(needlessEscape.ReplaceAllString(pattern, ".")); err != nil {
			f.add(err.Error(), "topics")
		}
	}
	for _, pattern := range r.ClientIDs {
		if err := CheckGlob(pattern); err != nil {
			f.add(err.Error(), "client_ids")
		}
	}
	if p := r.Percent; p != nil && !(*p >= 0 && *p <= 100) {
		f.add(fmt.Sprintf("%v is not from 0 to 100", *p), "percent")
	}
	if r.Produce != nil {
		f.checkTarget("produce.", *r.Produce)
	}
	f.checkMerging(r)
	if r.Fetch != nil {
		f.checkTarget("fetch.", r.Fetch.Target)
		if r.Fetch.Merge > rewrite.MergeAll {
			f.add(fmt.Sprintf("%d stands for none of none, same_producer, all", r.Fetch.Merge), "fetch.merge")
		}
		f.checkAccept(r.Fetch)
		f.checkGathering(r)
	}
	if r.Produce == nil && r.Fetch == nil {
		f.add("this rule does nothing; give it a produce or a fetch section")
	}
	return f
}

// CheckZones reports the first of a rule's zones that is not among the known ones.
func CheckZones(r Rule, known []string) error {
	for _, zone := range r.Zones {
		if !slices.Contains(known, zone) {
			return fmt.Errorf("%q is not in metrics.zones; the zones are %q", zone, known)
		}
	}
	return nil
}

func (f *faults) checkTarget(section string, t rewrite.Target) {
	codecKey, levelKey, formatKey := section+"codec", section+"level", section+"format"
	switch {
	case !t.Codec.Valid():
		f.add(notACodec(t.Codec), codecKey)
	case t.Level == AutoLevel:
		if !t.Recompress || t.Codec != codec.Zstd {
			f.add("the level auto needs codec zstd beside it", levelKey, codecKey)
		}
	case !t.Recompress && t.Level != 0:
		f.add(fmt.Sprintf("level %d needs a codec beside it, since each codec has its own scale", t.Level), levelKey, codecKey)
	default:
		if err := t.Codec.CheckLevel(t.Level); err != nil {
			f.add(err.Error(), levelKey, codecKey)
		}
	}
	switch {
	case t.Format > rewrite.V2:
		f.add(fmt.Sprintf("%d stands for none of keep, v0, v1, v2", t.Format), formatKey)
	case t.Recompress && t.Codec == codec.Zstd && (t.Format == rewrite.V0 || t.Format == rewrite.V1):
		f.add(fmt.Sprintf("%s cannot hold zstd; use format v2 or another codec", t.Format), formatKey, codecKey)
	}
}

func (f *faults) checkMerging(r Rule) {
	const mergeKey, waitKey, formatKey = "produce.merge", "produce.max_wait", "produce.format"
	t := cmp.Or(r.Produce, &rewrite.Target{})
	switch {
	case t.Merge == rewrite.MergeNone:
	case t.Merge != rewrite.MergeNonIdempotent:
		f.add("only fetched batches merge that way, since idempotence depends on the boundaries of produced ones; use non_idempotent", mergeKey)
	case t.Format == rewrite.V0 || t.Format == rewrite.V1:
		f.add(fmt.Sprintf("merged batches are in format v2, not %s; remove this, or merge", t.Format), formatKey, mergeKey)
	}
	switch wait := r.ProduceMaxWait; {
	case wait < 0:
		f.add(fmt.Sprintf("%v is negative", wait), waitKey)
	case wait > LongestProduceWait:
		f.add(fmt.Sprintf("%v is above the most, %v, since every acknowledgement may be that much later", wait, LongestProduceWait), waitKey)
	case wait > 0 && t.Merge == rewrite.MergeNone:
		f.add("needs merge: non_idempotent beside it, which says what to wait for", waitKey, mergeKey)
	}
}

func notACodec(c codec.Codec) string {
	var names []string
	for _, known := range codec.All() {
		names = append(names, known.String())
	}
	return fmt.Sprintf("%v is not one of %s", c, strings.Join(names, ", "))
}

func (f *faults) checkAccept(r *Fetch) {
	const codecKey, acceptKey = "fetch.codec", "fetch.accept"
	const mend = "not in this rule's accept list; add it there or choose a codec from it"
	for _, c := range r.Accept {
		if !c.Valid() {
			f.add(notACodec(c), acceptKey)
		}
	}
	switch {
	case !r.Recompress || r.Codec == codec.None || r.Accept == nil || slices.Contains(r.Accept, r.Codec):
	case r.Level == AutoLevel:
		f.add(`"auto" writes zstd, which is `+mend, codecKey, acceptKey)
	default:
		f.add(fmt.Sprintf("%q is %s", r.Codec, mend), codecKey, acceptKey)
	}
}

func (f *faults) checkGathering(r Rule) {
	const bytesKey, waitKey = "fetch.min_bytes", "fetch.max_wait"
	switch minBytes, maxWait := r.Fetch.MinBytes, r.Fetch.MaxWait; {
	case minBytes < 0:
		f.add(fmt.Sprintf("%d is negative", minBytes), bytesKey)
	case maxWait < 0:
		f.add(fmt.Sprintf("%v is negative", maxWait), waitKey)
	case minBytes > 0 && maxWait == 0:
		f.add("needs max_wait beside it, which bounds the delay", bytesKey, waitKey)
	case maxWait > 0 && minBytes == 0:
		f.add("needs min_bytes beside it, which says what to wait for", waitKey, bytesKey)
	case minBytes > 0 && len(r.Topics) > 0:
		f.add("covers a whole request, so it cannot be in a rule that names topics; choose consumers by client_ids", bytesKey)
	}
}

var (
	// topicGlob has the characters of a topic's name, and wildcards.
	topicGlob      = regexp.MustCompile(`^([\w.*?-]|\[\^?[\w.-]+\])+$`)
	needlessEscape = regexp.MustCompile(`\\[._-]`)
)

// CheckGlob reports a malformed pattern. Patterns have *, ? and [...].
func CheckGlob(pattern string) error {
	if _, err := path.Match(hideSlashes(pattern), ""); err != nil {
		return fmt.Errorf("%q is a malformed pattern; patterns have *, ? and [a-z]", pattern)
	}
	return nil
}

// CheckTopicGlob also reports a pattern with characters that no topic has.
func CheckTopicGlob(pattern string) error {
	if !topicGlob.MatchString(pattern) {
		return fmt.Errorf("%q can match no topic; patterns have *, ? and [a-z], and are not regular expressions", pattern)
	}
	return CheckGlob(pattern)
}
