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

// advice is a topic's rule, and what it makes of the sample.
type advice struct {
	topic string
	// produce and fetch are the keys of those sections, or empty.
	produce, fetch string
	// waits is true if it counts on waitRule too.
	waits bool
	// stored is what the brokers then hold, and fetched what a consumer gets that catches up.
	stored, fetched outcome
	// reasons explain each section, and brief is them all in a few words.
	reasons []string
	brief   string
}

func (a *advice) sections() (sections []string) {
	if a.produce != "" {
		sections = append(sections, "produce: {"+a.produce+"}")
	}
	if a.fetch != "" {
		sections = append(sections, "fetch: {"+a.fetch+"}")
	}
	return sections
}

// recommend sets the topic's advice, and the rule and the sentence that give it.
func (t *topic) recommend(named bool) {
	asItIs := outcome{Bytes: t.unruledBytes, DecompressCPUSeconds: t.Sample.DecompressCPUSeconds}
	t.advice, t.Recommendation = advice{topic: t.Name, stored: asItIs, fetched: asItIs}, leaveIt
	if slices.Contains(brokerTopics, t.Name) {
		t.notef("this is Kafka's own topic, which the brokers write without passing kproxy")
		return
	}
	t.adviseProduce()
	t.adviseFetch()
	a := &t.advice
	if a.reasons == nil {
		return
	}
	if !named {
		a.topic = unknownTopic
		t.notef("the folder is not named TOPIC-N, so put the topic's name for %s in the rule", unknownTopic)
	}
	t.Recommendation = strings.Join(a.reasons, ", and ")
	t.Rule = rule{[]string{a.topic}, a.sections()}.oneLine()
}

func (t *topic) adviseProduce() {
	a, codecAlone := &t.advice, pick(t.PerBatch).in(t.PerBatch)
	if t.forced != nil {
		codecAlone = a.stored // the brokers would undo it
	}
	switch w := t.MergedWrites; {
	case t.mergingPays(codecAlone.Bytes):
		a.stored = outcome{w.Codec, w.Level, w.Bytes, w.Ratio, w.CompressCPUSeconds, w.DecompressCPUSeconds}
		a.produce, a.brief = fmt.Sprintf("merge: %v, max_wait: %v", rewrite.MergeNonIdempotent, gatherWait), "merge writes"+w.into()
		if w.Codec != "" {
			a.produce = t.settings(a.stored) + ", " + a.produce
		}
	case smaller(codecAlone.Bytes, t.unruledBytes, worthARewrite):
		a.stored, a.produce, a.brief = codecAlone, t.settings(codecAlone), "store it as "+codecAlone.label()
	default:
		return
	}
	a.fetched, a.reasons = a.stored, append(a.reasons, fmt.Sprintf("%s (%.1fx)", a.brief, a.stored.Ratio))
}

// adviseFetch goes by what the produce section leaves.
func (t *topic) adviseFetch() {
	a, c := &t.advice, pick(t.CatchingUp)
	best := c.in(t.CatchingUp)
	if !smaller(best.Bytes, a.stored.Bytes, worthARewrite) {
		return
	}
	gains := fmt.Sprintf("%.1fx catching up", best.Ratio)
	// Without the wait, the fetch rule still compresses batch by batch.
	withoutWait := min(a.stored.Bytes, c.in(t.PerBatch).Bytes)
	if a.waits = t.Tailing != nil && smaller(c.in(t.Tailing).Bytes, withoutWait, worthARewrite); a.waits {
		gains += fmt.Sprintf(", %.1fx tailing", c.in(t.Tailing).Ratio)
	}
	a.fetched, a.fetch = best, t.settings(best)+", merge: all"
	a.reasons = append(a.reasons, fmt.Sprintf("merge fetches into %s (%s)", best.label(), gains))
	switch {
	case a.brief == "":
		a.brief = "merge fetches into " + best.label()
	case best.label() == a.stored.label():
		a.brief += ", merge fetches"
	default:
		a.brief += ", merge fetches into " + best.label()
	}
}

// mergingPays reports whether merging writes is worth its delay, given the bytes
// that a codec alone would leave.
func (t *topic) mergingPays(codecAlone int) bool {
	w, otherwise := t.MergedWrites, t.unruledBytes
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

// pick returns the affordable choice that is worth its CPU.
func pick(outcomes []outcome) choice {
	best := affordable[0]
	for _, c := range affordable[1:] {
		if smaller(c.in(outcomes).Bytes, best.in(outcomes).Bytes, worthMoreCPU) {
			best = c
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
