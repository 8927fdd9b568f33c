package analyze

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// listWidth is where a long list of topics wraps.
const listWidth = 100

// waitRule covers whole requests, so it cannot name topics.
var waitRule = fmt.Sprintf("{fetch: {min_bytes: %dKiB, max_wait: %v}}", minBytes>>10, maxWait)

// A rule is the topics that get the same sections.
type rule struct {
	topics, sections []string
}

// oneLine is the rule in YAML's flow style.
func (r rule) oneLine() string {
	return fmt.Sprintf("{topics: %s, %s}", yamlList(r.topics), strings.Join(r.sections, ", "))
}

// item is the rule as an entry of the rules section.
func (r rule) item() string {
	if len(r.topics) == 1 {
		return "  - " + r.oneLine() + "\n"
	}
	return fmt.Sprintf("  - %s\n    topics: %s\n", strings.Join(r.sections, "\n    "), yamlList(r.topics))
}

// yamlList quotes every name, since YAML takes such as true and 1.0 for no string.
func yamlList(names []string) string {
	var b strings.Builder
	width := 0
	for i, name := range names {
		switch name = strconv.Quote(name); {
		case i == 0:
		case width+len(name) > listWidth:
			b.WriteString(",\n      ")
			width = 0
		default:
			b.WriteString(", ")
		}
		b.WriteString(name)
		width += len(name) + len(", ")
	}
	return "[" + b.String() + "]"
}

// rulesSection joins the topics' rules, those that save most first. The wait comes
// last, since it matches every topic and would hide any fetch section after it.
func rulesSection(topics []topic) string {
	var rules []rule
	wait := false
	for _, t := range ranked(topics) {
		sections := t.advice.sections()
		if sections == nil {
			continue
		}
		i := slices.IndexFunc(rules, func(r rule) bool { return slices.Equal(r.sections, sections) })
		if i < 0 {
			i, rules = len(rules), append(rules, rule{sections: sections})
		}
		rules[i].topics = append(rules[i].topics, t.advice.topic)
		wait = wait || t.advice.waits
	}
	if rules == nil {
		return ""
	}
	var b strings.Builder
	b.WriteString(cautions(topics) + "rules:\n")
	for _, r := range rules {
		b.WriteString(r.item())
	}
	if wait {
		fmt.Fprintf(&b, "  # For tailing. It delays every consumer by up to %v; client_ids can narrow it.\n  - %s\n", maxWait, waitRule)
	}
	return b.String()
}

// cautions are comments, so that they are pasted along with the rules.
func cautions(topics []topic) (comments string) {
	var fragile []string
	merges := false
	for _, t := range ranked(topics) {
		if merges = merges || strings.Contains(t.advice.produce, "merge:"); t.compactedOrTransactional && strings.Contains(t.advice.produce, "codec:") {
			fragile = append(fragile, t.advice.topic)
		}
	}
	if merges {
		comments += "# A producer's writes are merged only if all of its topics have the same produce section.\n"
	}
	if fragile != nil {
		comments += "# Once compressed, a compacted topic can stall kafka-go, and librdkafka before 1.6 delivers aborted records.\n" +
			"# If they read these, leave out the produce codec: " + strings.ReplaceAll(yamlList(fragile), "\n", "\n#") + "\n"
	}
	return comments
}
