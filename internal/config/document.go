package config

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"regexp"
	"sort"
	"strings"
	"unicode/utf16"

	"gopkg.in/yaml.v3"

	"kproxy/internal/address"
)

// readDocument returns the root of a file's one YAML document, or reports why there is none.
func readDocument(r *report, data []byte) *yaml.Node {
	text := decodeText(data)
	if strings.ContainsRune(text, 0) {
		r.errorAt(1, "this is not a text file; save it as UTF-8")
		return nil
	}
	lines := splitLines(text)
	roots, err := parseYAML(lines)
	if err != nil {
		line := syntaxErrorLine(lines)
		r.errorAt(line, explainSyntax(err, lines[line-1], mayHoldSecret(text)))
		return nil
	}
	if len(roots) == 0 {
		r.errorAt(1, "the file has no settings; it needs at least "+leastConfig)
		return nil
	}
	for _, extra := range roots[1:] {
		r.errorAt(extra.Line, `a second YAML document starts here; remove the "---" above it`)
	}
	return roots[0]
}

const leastConfig = `"upstream: {bootstrap: HOST:PORT}"`

// decodeText honours a byte order mark. Bytes that are not UTF-8 become U+FFFD,
// which is harmless in a comment and refused in a value.
func decodeText(data []byte) string {
	var order binary.ByteOrder
	switch {
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}):
		order = binary.LittleEndian
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}):
		order = binary.BigEndian
	default:
		return strings.ToValidUTF8(strings.TrimLeft(string(data), "\ufeff"), "\ufffd")
	}
	var units []uint16
	for rest := data[2:]; len(rest) >= 2; rest = rest[2:] {
		units = append(units, order.Uint16(rest))
	}
	return string(utf16.Decode(units))
}

// splitLines also undoes two things that cannot be seen and trip the parser:
// no-break spaces pasted from a web page, and tabs on blank or comment lines.
func splitLines(text string) []string {
	lines := strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n", "\u00a0", " ").Replace(text), "\n")
	for i, line := range lines {
		if trimmed := strings.TrimSpace(line); trimmed == "" || trimmed[0] == '#' {
			lines[i] = trimmed
		}
	}
	return lines
}

// parseYAML returns the root of each document that is not empty.
func parseYAML(lines []string) ([]*yaml.Node, error) {
	var roots []*yaml.Node
	dec := yaml.NewDecoder(strings.NewReader(maskReferences(strings.Join(lines, "\n") + "\n")))
	for {
		var doc yaml.Node
		if err := dec.Decode(&doc); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, err
		}
		if root := doc.Content[0]; !isNull(root) {
			unmaskReferences(root)
			roots = append(roots, root)
		}
	}
}

// syntaxErrorLine finds the first line with which the file fails as it does
// whole. The parser's own number is often where the enclosing block began, and
// sometimes missing.
func syntaxErrorLine(lines []string) int {
	failure := func(n int) string {
		// The parser words an error on its first line differently, so keep that one blank.
		_, err := parseYAML(append([]string{""}, lines[:n]...))
		return fmt.Sprint(err)
	}
	whole := failure(len(lines))
	return 1 + sort.Search(len(lines)-1, func(i int) bool { return failure(i+1) == whole })
}

var (
	parserPrefix = regexp.MustCompile(`^yaml: (line \d+: )?`)
	tabIndent    = regexp.MustCompile(`^[ -]*\t`)
	bareStar     = regexp.MustCompile(`(^|[\s\[,])\*`)
	bareIPv6     = regexp.MustCompile(`\[[0-9a-fA-F:]*\]:\d`)
)

func explainSyntax(err error, line string, discreet bool) string {
	cause := parserPrefix.ReplaceAllString(err.Error(), "")
	hint := "check the indentation, colons, brackets and quotes here and just above"
	switch {
	case tabIndent.MatchString(line):
		return "this line is indented with a tab; YAML takes only spaces"
	case strings.HasPrefix(line, "```"):
		hint = "remove the Markdown fence around the settings"
	case bareStar.MatchString(line):
		hint = "a pattern that starts with * needs quotes"
	case bareIPv6.MatchString(line):
		hint = "an IPv6 address needs quotes"
	case strings.Contains(line, address.IDMark):
		hint = "a host template needs quotes"
	}
	if discreet { // the parser's cause can quote the line too
		return "this line is not valid YAML; " + hint
	}
	return fmt.Sprintf("%.80q is not valid YAML (%s); %s", strings.TrimSpace(line), cause, hint)
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

func unalias(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}
