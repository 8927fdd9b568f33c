package usage

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

const (
	// unnamed is for the clients that give no id.
	unnamed = "(none)"
	maxName = 120
)

var (
	uuid = regexp.MustCompile(`(?i)[0-9a-f]{8}([-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}|[0-9a-f]{32,}`)
	word = regexp.MustCompile(`[0-9A-Za-z]+`)
	// hexID is such as a container's or a commit's.
	hexID = regexp.MustCompile(`^[0-9a-f]{8,}$`)
	// counter is a word's first or last digits, or those before a capital. Others, as in k8s, belong to it.
	counter = regexp.MustCompile(`[0-9]+([A-Z]|$)|^[0-9]+`)
)

// Name returns what a client id is counted as: short, printable, and with a * for each
// counter, UUID or long hexadecimal number. So it is also a pattern for a rule's client_ids.
func Name(clientID string) string {
	name := uuid.ReplaceAllLiteralString(clientID[:min(len(clientID), 4*maxName)], "*")
	name = word.ReplaceAllStringFunc(name, func(w string) string {
		if hexID.MatchString(w) {
			return "*"
		}
		return counter.ReplaceAllString(w, "*$1")
	})
	name = strings.Map(printable, name[:min(len(name), maxName)])
	switch name {
	case "":
		return unnamed
	case unnamed, Other:
		return strconv.Quote(name)
	default:
		return strings.Clone(name) // not to pin a longer id
	}
}

func printable(r rune) rune {
	if r == unicode.ReplacementChar || !unicode.IsPrint(r) {
		return '?'
	}
	return r
}
