package config

import (
	"errors"
	"fmt"
	"reflect"
	"strings"

	"gopkg.in/yaml.v3"
)

// A setter stores a key's value, or tells d why it cannot.
type setter func(d *decoder, path string, n *yaml.Node)

// A field is where a key's value goes, and how it gets there.
type field struct {
	value reflect.Value
	set   setter
}

func bind[T any](dst *T, set setter) field { return field{reflect.ValueOf(dst).Elem(), set} }

// optional takes "" for a key that is not set. An empty variable stays an
// error: it must not switch off the check of client certificates.
func optional(f field) field {
	return field{f.value, func(d *decoder, path string, n *yaml.Node) {
		if n.ShortTag() == "!!str" && n.Value == "" {
			d.unset(path)
			return
		}
		f.set(d, path, n)
	}}
}

// A parser reads one value. Its errors quote that value.
type parser[T any] func(text string) (T, error)

func scalar[T any](dst *T, parse parser[T]) field {
	return bind(dst, func(d *decoder, path string, n *yaml.Node) {
		text, err := scalarText(n)
		if err != nil && inSASL(path) && !errors.Is(err, errEmpty) && !errors.Is(err, errNotSet) {
			err = errors.New("this is not one plain value (not shown, in case it is a secret)")
		}
		if err != nil {
			d.fail(path, err.Error())
			return
		}
		value, err := parse(text)
		if err != nil {
			d.fail(path, err.Error()+origin(n))
			return
		}
		*dst = value
	})
}

// list takes a YAML list, values with commas between them, or both at once.
// An empty list is stored as an empty slice, not as nil.
func list[T any](dst *[]T, parse parser[T]) field {
	return bind(dst, func(d *decoder, path string, n *yaml.Node) {
		*dst = parseList(d, path, n, parse, splitCommas)
	})
}

// verbatimList is list for values that may contain a comma: the members of a
// YAML list are not split.
func verbatimList[T any](dst *[]T, parse parser[T]) field {
	return bind(dst, func(d *decoder, path string, n *yaml.Node) {
		cut := splitCommas
		if n.Kind == yaml.SequenceNode {
			cut = func(text string) []string { return []string{text} }
		}
		*dst = parseList(d, path, n, parse, cut)
	})
}

func parseList[T any](d *decoder, path string, n *yaml.Node, parse parser[T], cut func(string) []string) []T {
	values := []T{}
	for _, item := range items(n) {
		text, err := scalarText(item)
		if err != nil {
			d.failAt(item.Line, path, err.Error())
			continue
		}
		for _, part := range cut(text) {
			value, err := parse(part)
			if err != nil {
				d.failAt(item.Line, path, err.Error()+origin(item))
				continue
			}
			values = append(values, value)
		}
	}
	return values
}

// splitCommas also splits at line ends, and passes over a trailing comma.
func splitCommas(text string) []string {
	var parts []string
	for part := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || r == '\n' }) {
		if part = strings.TrimSpace(part); part != "" {
			parts = append(parts, part)
		}
	}
	return parts
}

var errEmpty = errors.New("the value is empty")

// scalarText returns a single value, trimmed and with its variables expanded.
// YAML's own types are ignored, so "3" is as good as 3.
func scalarText(n *yaml.Node) (string, error) {
	if n.Kind != yaml.ScalarNode {
		return "", errors.New("expected a value, but this is " + describe(n))
	}
	if n.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(n.Tag, "!!") {
		return "", fmt.Errorf("%q is a YAML tag, and kproxy has none", n.Tag)
	}
	text, err := expand(n.Value)
	text = strings.TrimSpace(text)
	switch {
	case keyMaterial.MatchString(n.Value) || keyMaterial.MatchString(text):
		return "", errors.New("this is the content of a certificate or key; put it in a file, and give that file's path")
	case err != nil:
		return "", err
	case isNull(n) || len(splitCommas(text)) == 0:
		return "", fmt.Errorf("%w%s", errEmpty, origin(n))
	case strings.ContainsAny(text, "“”„‘’"):
		return "", fmt.Errorf("%s has curly quotes; use straight ones", text)
	case strings.ContainsRune(text, '\ufffd'):
		return "", fmt.Errorf("%q is not UTF-8; save the file as UTF-8", text)
	}
	return text, nil
}

// origin names the variables behind a value that is not to be seen in the file.
func origin(n *yaml.Node) string {
	if !reference.MatchString(n.Value) {
		return ""
	}
	return " (from " + n.Value + ")"
}
