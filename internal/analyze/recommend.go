package analyze

import (
	"fmt"
	"slices"
	"strings"

	"kproxy/codec"
	"kproxy/rewrite"
)

const (
	// A rewrite, or a delay, must leave at most this share of the bytes.
	worthARewrite = 0.8
	// A dearer codec must leave at most this share of a cheaper one's bytes.
	worthMoreCPU = 0.9
	// A broker's CPU goes by batches, so merging also pays if it leaves at most this share of them.
	worthFewerBatches = 0.5

	leaveIt = "leave it as it is"
	// unknownTopic stands in a rule for the topic of a file that does not tell it.
	unknownTopic = "TOPIC"
)

// affordable are the choices that may be recommended, cheapest first. The order
// is fixed so that the same sample always gets the same advice.
var affordable = []choice{{codec.Snappy, 0}, {codec.LZ4, 0}, {codec.Zstd, 1}, {codec.Zstd, 3}}

// brokerTopics are written by the brokers themselves, and lie among the others
// in log.dirs.
var brokerTopics = []string{"__consumer_offsets", "__transaction_state", "__share_group_state", "__cluster_metadata"}

// waitRule covers whole requests, so it cannot name topics.
var waitRule = fmt.Sprintf("{fetch: {min_bytes: %dKiB, max_wait: %v}}", minBytes>>10, maxWait)

// recommend sets the topic's rule, and the sentence that explains it.
func (t *topic) recommend(named bool) {
	if slices.Contains(brokerTopics, t.Name) {
		t.notef("this is Kafka's own topic, which the brokers write without passing kproxy")
		t.Recommendation = leaveIt
		return
	}
	var sections, reasons []string
	bytes := t.Sample.Bytes // what is stored, once the rule applies

	if best := t.PerBatch[pick(t.PerBatch)]; t.mergingPays(best.Bytes) {
		w := t.MergedWrites
		bytes = w.Bytes
		keys := fmt.Sprintf("merge: %v, max_wait: %v", rewrite.MergeNonIdempotent, gatherWait)
		if w.Codec != "" {
			keys = t.settings(outcome{Codec: w.Codec, Level: w.Level}) + ", " + keys
		}
		sections = append(sections, "produce: {"+keys+"}")
		reasons = append(reasons, fmt.Sprintf("merge writes%s (%.1fx)", w.into(), w.Ratio))
	} else if smaller(best.Bytes, bytes, worthARewrite) {
		bytes = best.Bytes
		sections = append(sections, "produce: {"+t.settings(best)+"}")
		reasons = append(reasons, fmt.Sprintf("store it as %s (%.1fx)", best.label(), best.Ratio))
	}
	if i := pick(t.CatchingUp); smaller(t.CatchingUp[i].Bytes, bytes, worthARewrite) {
		best := t.CatchingUp[i]
		gains := fmt.Sprintf("%.1fx catching up", best.Ratio)
		// Without the wait, the fetch rule still compresses batch by batch.
		withoutWait := min(bytes, t.PerBatch[i].Bytes)
		t.wantsWait = t.Tailing != nil && smaller(t.Tailing[i].Bytes, withoutWait, worthARewrite)
		if t.wantsWait {
			gains += fmt.Sprintf(", %.1fx tailing", t.Tailing[i].Ratio)
		}
		sections = append(sections, "fetch: {"+t.settings(best)+", merge: all}")
		reasons = append(reasons, fmt.Sprintf("merge fetches into %s (%s)", best.label(), gains))
	}
	if len(sections) == 0 {
		t.Recommendation = leaveIt
		return
	}
	name := t.Name
	if !named {
		name = unknownTopic
		t.notef("the folder is not named TOPIC-N, so put the topic's name for %s in the rule", unknownTopic)
	}
	t.Recommendation = strings.Join(reasons, ", and ")
	t.Rule = fmt.Sprintf("{topics: [%q], %s}", name, strings.Join(sections, ", "))
}

// mergingPays reports whether merging writes is worth its delay, given the bytes
// that a codec alone would leave.
func (t *topic) mergingPays(codecAlone int) bool {
	w, otherwise := t.MergedWrites, t.Sample.Bytes
	if w == nil {
		return false
	}
	if smaller(codecAlone, otherwise, worthARewrite) {
		otherwise = codecAlone
	}
	return smaller(w.Bytes, min(otherwise, codecAlone), worthARewrite) ||
		w.Bytes <= otherwise && smaller(w.Batches, t.Sample.Batches, worthFewerBatches)
}

// caveats say what the figures for writes take for granted.
func caveats(topics []topic) (notes []string) {
	if slices.ContainsFunc(topics, func(t topic) bool { return t.MergedWrites != nil }) {
		notes = append(notes,
			"Merging writes may save less: the log does not show client ids, acks or logins.",
			"Writes share a batch only if all three are the same, and never with acks=0.",
			"A client with its own SASL login merges only with itself; upstream.sasl or upstream.tls.identities lifts that.")
	}
	if slices.ContainsFunc(topics, func(t topic) bool { return t.MergedWrites != nil || t.Linger.gathers() }) {
		notes = append(notes, "A producer that waits for each acknowledgement has no second write to add to its own.")
	}
	return notes
}

// pick returns the index of the affordable choice that is worth its CPU.
func pick(outcomes []outcome) int {
	best := slices.Index(choices, affordable[0])
	for _, c := range affordable[1:] {
		if i := slices.Index(choices, c); smaller(outcomes[i].Bytes, outcomes[best].Bytes, worthMoreCPU) {
			best = i
		}
	}
	return best
}

func smaller(bytes, than int, share float64) bool { return float64(bytes) <= share*float64(than) }

// settings are the keys of a rule's section that lead to o.
func (t *topic) settings(o outcome) string {
	keys := "codec: " + o.Codec
	if o.Level != 0 {
		keys += fmt.Sprintf(", level: %d", o.Level)
	}
	if t.hasLegacy() {
		keys += ", format: v2"
	}
	return keys
}

// rulesSection joins the topics' rules. The wait comes last, since it matches
// every topic and would hide any fetch section after it.
func rulesSection(topics []topic) string {
	var b strings.Builder
	wait := false
	for _, t := range topics {
		if t.Rule != "" {
			fmt.Fprintf(&b, "  - %s\n", t.Rule)
		}
		wait = wait || t.wantsWait
	}
	if wait {
		fmt.Fprintf(&b, "  # For tailing. It delays every consumer by up to %v; client_ids can narrow it.\n  - %s\n", maxWait, waitRule)
	}
	if b.Len() == 0 {
		return ""
	}
	return "rules:\n" + b.String()
}
