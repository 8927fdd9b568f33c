package config

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"gopkg.in/yaml.v3"
)

// synonyms maps the words of Kafka and other tools, folded, to ours.
var synonyms = map[string]string{
	"brokers": "bootstrap", "servers": "bootstrap", "bootstrapservers": "bootstrap",
	"kafka": "upstream", "bind": "address", "port": "address", "logging": "log",
	"compression": "codec", "compressiontype": "codec", "compressionlevel": "level",
	"ssl": "tls", "user": "username", "pass": "password_file", "cert": "cert_file", "key": "key_file", "ca": "ca_file",
	"magic": "format", "consume": "fetch", "consumer": "fetch", "clients": "client_ids",
	"uncompressed": "none", "off": "none", "zstandard": "zstd", "gz": "gzip", "producer": "keep",
}

// explainUnknownKey returns the path that was probably meant, if any, and the error to show.
func explainUnknownKey(section, name string) (meant, message string) {
	if meant, message, ok := explainSecretKey(section, name); ok {
		return meant, message
	}
	message = fmt.Sprintf("unknown key %.60q %s; ", name, place(section))
	siblings := children(section)
	if before, after, ok := strings.Cut(name, ":"); ok && slices.Contains(siblings, before) {
		return join(section, before), message + fmt.Sprintf("did you mean %q, with a space?", before+": "+after)
	}
	if slices.Contains(allPaths(), join(section, name)) {
		return join(section, name), message + fmt.Sprintf("did you mean %q?", nested(name, "..."))
	}

	// The right name in the wrong section is likelier than a misspelling.
	homes := pathsNamed(name)
	if len(homes) == 0 {
		if sibling := nearest(name, siblings); sibling != "" {
			return join(section, sibling), message + fmt.Sprintf("did you mean %q?", sibling)
		}
		homes = pathsNamed(nearest(name, allNames()))
	}
	if len(homes) == 0 || len(siblings) == 1 {
		return "", message + "the keys there are " + strings.Join(siblings, ", ")
	}
	// A key that lost its indentation belongs further in.
	outside := func(path string) bool { return !strings.HasPrefix(path, join(section, "")) }
	if inside := slices.DeleteFunc(slices.Clone(homes), outside); len(inside) > 0 {
		homes = inside
	}
	return homes[0], message + "did you mean " + strings.Join(homes, " or ") + "?"
}

// explainNotSection says what to write in place of n, which should hold keys.
func explainNotSection(section string, n *yaml.Node) string {
	names := children(section)
	what := describe(n)
	if n.Kind == yaml.ScalarNode && inSASL(section) {
		what = hiddenValue
	}
	message := fmt.Sprintf("expected keys %s, but this is %s; ", place(section), what)
	switch {
	case section == "":
		return message + "the file is YAML and needs at least " + leastConfig
	case strings.HasSuffix(section, "[]") || what == hiddenValue || n.Kind != yaml.ScalarNode || strings.Contains(n.Value, " "):
		return message + "the keys there are " + strings.Join(names, ", ")
	}
	if before, after, ok := strings.Cut(n.Value, ":"); ok && slices.Contains(names, before) {
		return message + fmt.Sprintf("did you mean %q, with a space?", before+": "+after)
	}
	_, name := split(section)
	return message + fmt.Sprintf("did you mean %q?", nested(join(name, names[0]), n.Value))
}

func place(section string) string {
	switch section {
	case "":
		return "at the top level"
	case rulePath:
		return "in a rule"
	case identityPath:
		return "in an identity"
	default:
		return "in " + strings.TrimPrefix(section, rulePath+".")
	}
}

// nested writes "a.b" as "a: {b: value}".
func nested(path, value string) string {
	return strings.ReplaceAll(path, ".", ": {") + ": " + value + strings.Repeat("}", strings.Count(path, "."))
}

// pathsNamed returns the keys and sections, anywhere, that have this name.
func pathsNamed(name string) []string {
	var paths []string
	for _, path := range allPaths() {
		for path != "" {
			section, last := split(path)
			if last == name && !slices.Contains(paths, path) {
				paths = append(paths, path)
			}
			path = section
		}
	}
	return paths
}

func allNames() []string {
	paths := strings.ReplaceAll(strings.Join(allPaths(), "."), "[]", "")
	return strings.Split(paths, ".")
}

// nearest returns the candidate that word is probably a slip for, or "".
func nearest(word string, candidates []string) string {
	word = fold(word)
	if meant := synonyms[word]; slices.Contains(candidates, meant) {
		return meant
	}
	best, bestDistance, tied := "", max(1, len(word)/4)+1, false
	for _, candidate := range candidates {
		switch d := distance(word, fold(candidate)); {
		case d < bestDistance:
			best, bestDistance, tied = candidate, d, false
		case d == bestDistance && candidate != best:
			tied = true
		}
	}
	if best != "" && !tied {
		return best
	}
	for _, candidate := range candidates {
		if c := fold(candidate); min(len(c), len(word)) >= 4 && (strings.Contains(c, word) || strings.Contains(word, c)) {
			return candidate
		}
	}
	return ""
}

// fold makes maxTopics, max-topics and MAX_TOPICS the same.
func fold(word string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, word)
}

// distance counts the insertions, deletions, changes and swaps that turn a into b.
func distance(a, b string) int {
	older, previous, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := 1; i <= len(a); i++ {
		older, previous, row = previous, row, older
		row[0] = i
		for j := 1; j <= len(b); j++ {
			row[j] = 1 + min(previous[j], row[j-1], previous[j-1])
			if a[i-1] == b[j-1] {
				row[j] = min(row[j], previous[j-1])
			}
			if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				row[j] = min(row[j], older[j-2]+1)
			}
		}
	}
	return row[len(b)]
}
