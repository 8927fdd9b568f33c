package config

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"kproxy/internal/rules"
	"kproxy/proxy"
)

func parseGlob(text string) (string, error) { return text, rules.CheckGlob(text) }

func parseTopicGlob(text string) (string, error) { return text, rules.CheckTopicGlob(text) }

// warnUnreachable reports each section that an earlier rule always takes first.
func warnUnreachable(r *report, list []proxy.Rule, lines []int) {
	for _, section := range sections {
		for i, later := range list {
			first := slices.IndexFunc(list[:i], func(earlier proxy.Rule) bool {
				_, has := section.of(earlier)
				return has && covers(earlier.Topics, later.Topics) && covers(earlier.ClientIDs, later.ClientIDs) &&
					covers(earlier.Zones, later.Zones) && percentOf(earlier) >= percentOf(later)
			})
			if _, has := section.of(later); has && first >= 0 {
				r.warnAt(lines[i], fmt.Sprintf("this rule's %s section never applies, because the rule on line %d matches first; put the narrower rule first",
					section.name, lines[first]))
			}
		}
	}
}

func percentOf(r proxy.Rule) float64 {
	if r.Percent == nil {
		return 100
	}
	return *r.Percent
}

// covers reports whether wide surely matches every name that narrow does.
func covers(wide, narrow []string) bool {
	if len(wide) == 0 || slices.Contains(wide, "*") {
		return true
	}
	for _, n := range narrow {
		if !slices.ContainsFunc(wide, func(w string) bool { return globCovers(w, n) }) {
			return false
		}
	}
	return len(narrow) > 0
}

// globCovers matches one pattern against the other's text. That proves
// something if the text is a plain name, or if only a * can take its wildcards.
func globCovers(wide, narrow string) bool {
	plainName := !strings.ContainsAny(narrow, `*?[\`)
	onlyStars := !strings.ContainsAny(wide, `?[\`) && !strings.ContainsAny(narrow, `[\`)
	matched, err := path.Match(wide, narrow)
	return wide == narrow || err == nil && matched && (plainName || onlyStars)
}
